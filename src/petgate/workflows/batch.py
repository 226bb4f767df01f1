"""A model over a folder of exams: a result for each, and one table of outcomes from which a run resumes."""

import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from petgate import hashing
from petgate.cohort.table import read_table
from petgate.errors import BadInput, Refused
from petgate.evaluation.tables import write_tables
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.series import Series, find_series, list_files
from petgate.imaging.nifti import SUFFIXES, beside
from petgate.imaging.units import Units
from petgate.models.apply import Deployed, Result, apply
from petgate.outputs import (
    OutputKind,
    header_pattern,
    require_replaceable,
    scratch_folder,
    sole_writer,
    starts_like,
    writing,
)
from petgate.workers import OnProgress
from petgate.workflows.labels import LabelSummary
from petgate.workflows.results import require_result_place, write_result

TABLE = "outcomes.csv"
DONE, REFUSED, BAD_INPUT = "done", "refused", "bad input"
#: The word in a NIfTI file's name that says what it is. One without any is the PET that the task takes.
_ROLES = {
    **dict.fromkeys(("nac", "nacstat"), "nac"),
    **dict.fromkeys(("ac", "ctac", "acstat"), "ac"),
    **dict.fromkeys(("ct", "ctres"), "ct"),
    **dict.fromkeys(("organs", "lesions", "regions", "labels", "seg", "mask", "mu"), "other"),
}


@dataclass(frozen=True)
class ExamRow:
    """A row of the table, as text."""

    exam: str  # its place in the input
    outcome: str = ""
    output: str = ""
    model: str = ""
    marks: str = ""
    tumour_volume_ml: str = ""
    tumour_tlg: str = ""
    detail: str = ""
    sha256: str = ""  # of the exam's files, the model's standing and the options


_COLUMNS = [one.name for one in fields(ExamRow)]
_TABLE = OutputKind(
    "an earlier table of outcomes", partial(starts_like, patterns={TABLE: header_pattern(_COLUMNS)})
)


@dataclass(frozen=True)
class _BatchExam:
    name: Path  # within the input, and so within the output
    images: Mapping[str, Path] = field(default_factory=dict)  # NIfTI, by role
    series: Sequence[Series] = ()  # or DICOM
    fault: str = ""

    @property
    def files(self) -> list[Path]:
        sidecars = (file for image in self.images.values() if (file := beside(image, ".json")).exists())
        return [
            *self.images.values(),
            *sidecars,
            *{one.path: 0 for series in self.series for one in series.slices},
        ]


@dataclass(frozen=True)
class Batch:
    task: str
    source: Path
    out: Path
    options: Mapping[str, Any]  # of `apply`
    dicom_units: Units | None = None  # if given, DICOM is corrected into a derived series

    def run(self, deployed: Callable[[], Deployed], report: OnProgress) -> tuple[list[ExamRow], int]:
        """The table's rows, and how many an earlier run had done. `deployed` is asked at each exam."""
        exams = self._exams()
        with sole_writer(self.out / ".batch.lock", self.out, "another batch is writing here"):
            table, reused, due = self._earlier(), 0, 0.0
            try:
                for number, exam in enumerate(exams, 1):
                    before = table.get(name := _as_cell(exam.name))
                    row = self._row(exam, deployed(), before)
                    if row.outcome != DONE and (self.out / self._output(exam)).exists():
                        row = replace(
                            row, detail=f"{row.detail} What lies in its place is not from this run."
                        )
                    table[name], reused = row, reused + (row is before)
                    if row is not before and (self.dicom_units or time.monotonic() > due):
                        due = self._save(table)
                    report(number, len(exams))
            finally:
                self._save(table)
        return [table[_as_cell(exam.name)] for exam in exams], reused

    def _earlier(self) -> dict[str, ExamRow]:
        require_replaceable(_TABLE, self.out / TABLE)
        rows = read_table(self.out / TABLE, _COLUMNS, "exam", {}) if (self.out / TABLE).exists() else []
        return {row.cells["exam"]: ExamRow(**row.cells) for row in rows if "exam" in row.cells}

    def _save(self, table: Mapping[str, ExamRow]) -> float:
        """Gives the time from which saving again is worth it: a long table must not outweigh the exams."""
        start = time.monotonic()
        if table:
            with writing(self.out / TABLE, _TABLE) as staged:
                write_tables({staged.stem: pd.DataFrame(map(vars, table.values()))}, staged.parent)
        return start + 30 * (time.monotonic() - start)

    def _output(self, exam: _BatchExam) -> str:
        return exam.name.as_posix() + ("" if exam.series and self.dicom_units else ".nii.gz")

    def _row(self, exam: _BatchExam, deployed: Deployed, before: ExamRow | None) -> ExamRow:
        units, output = self.dicom_units if exam.series else None, self._output(exam)
        row = ExamRow(_as_cell(exam.name), model=deployed.standing.name)
        try:
            if exam.fault:
                raise BadInput(exam.name, exam.fault, "Mend or remove it")
            given = [str(deployed.standing), deployed.marks(), repr(self.options), units]
            sha256 = hashing.of_record([given, [hashing.of_path(file) for file in exam.files]])
            if before and before.sha256 == sha256 and (self.out / output).exists():
                return before
            result = self._apply(exam, deployed, self.out / output, units or Units.SUVBW)
        except BadInput as error:
            return replace(row, outcome=BAD_INPUT, detail=_as_cell(f"{error.cause}. {error.remedy}."))
        except Refused as refusal:
            return replace(row, outcome=REFUSED, detail=_as_cell(refusal))
        except MemoryError:
            return replace(row, outcome=BAD_INPUT, detail="It needs more memory than is free.")
        if result.labelling:
            summary = LabelSummary.of(result)
            row = replace(
                row,
                tumour_volume_ml=f"{summary.tumour_volume_ml:.5g}",
                tumour_tlg=f"{summary.tumour_tlg:.5g}",
            )
        marks = ["simulated"] * result.image.provenance.simulated + [*result.image.provenance.marks]
        return replace(
            row,
            outcome=DONE,
            output=_as_cell(output),
            marks=" ".join(marks),
            detail=" ".join(result.notes),
            sha256=sha256,
        )

    def _apply(self, exam: _BatchExam, deployed: Deployed, out: Path, units: Units) -> Result:
        with _as_folder(exam.series) if exam.series else nullcontext(exam.images["pet"]) as pet:
            with_ct = any(one.modality == "CT" and not one.is_picture for one in exam.series)
            ct = None if self.task == "attenuation" else pet if with_ct else exam.images.get("ct")
            require_result_place(self.task, out, pet, ct, units=units)
            try:
                result = apply(deployed, pet, ct, reference=exam.images.get("ac"), **self.options)
            except Refused as refusal:
                raise Refused(str(refusal).replace(str(pet), "It", 1)) from None
            write_result(result, out, pet, units)
        return result

    def _exams(self) -> list[_BatchExam]:
        if not self.source.is_dir():
            raise BadInput(self.source, "it is no folder", "With --batch, name a folder of exams")
        if self.source.resolve().is_relative_to(out := self.out.resolve()):
            raise BadInput(self.out, "it is the input's folder, or holds it", "Name a folder of its own")
        files = [file for file in list_files(self.source) if not file.resolve().is_relative_to(out)]
        nifti = {file for file in files if file.name.lower().endswith(SUFFIXES)}
        exams = [*self._nifti_exams(sorted(nifti)), *self._dicom_exams([f for f in files if f not in nifti])]
        broken = (path for path in self.source.rglob("[!.]*") if not path.exists())
        exams += [_BatchExam(path.relative_to(self.source), fault="it is a broken link") for path in broken]
        if not exams:
            raise BadInput(
                self.source, "it holds no PET, as NIfTI or as DICOM", "Name the folder of the exams"
            )
        taken = Counter(exam.name.as_posix().casefold() for exam in exams)
        twice = "another exam's result would have the same name"
        return [
            replace(exam, fault=twice) if taken[exam.name.as_posix().casefold()] > 1 else exam
            for exam in sorted(exams, key=lambda exam: exam.name)
        ]

    def _nifti_exams(self, files: Sequence[Path]) -> Iterator[_BatchExam]:
        """Files of one folder are one exam's if their names differ only in the word for their role."""
        wanted, groups = (
            "nac" if self.task == "attenuation" else "ac",
            defaultdict[object, dict[str, list[Path]]](dict),
        )
        for file in files:
            name = re.sub(r"(?<![a-z])(non?|un)[\W_]*(ac|corrected)", "nac", beside(file, "").name.lower())
            words = re.findall(r"\d+|[^\W\d_]+", re.sub(r"pet[\W_]*ct(?!ac)|(rec|desc)-|pet", "_", name))
            role = next((_ROLES[word] for word in reversed(words) if word in _ROLES), "pet")
            groups[file.parent, *(word for word in words if word not in (*_ROLES, "suv"))].setdefault(
                role, []
            ).append(file)
        for roles in groups.values():
            for role, word in (("pet", "suv"), ("ct", "ctres")):  # autoPET has each twice
                if preferred := [file for file in roles.get(role, ()) if word in file.name.lower()]:
                    roles[role] = preferred
            partners = {
                role: roles[role][0] for role in {"ac", "ct"} - {wanted} if len(roles.get(role, ())) == 1
            }
            pets = roles.get(wanted) or roles.get("pet")
            for file in pets or next(iter(roles.values()))[:1]:
                fault = "" if pets else f"by its name it is no {wanted.upper()}, and none lies beside it"
                fault = "several CTs lie beside it" if wanted == "ac" and roles.get("ct", [])[1:] else fault
                yield _BatchExam(
                    beside(file, "").relative_to(self.source), partners | {"pet": file}, fault=fault
                )

    def _dicom_exams(self, files: Sequence[Path]) -> Iterator[_BatchExam]:
        """An exam is a study with PET. It is named after the folder that holds it."""
        contents, studies = find_series(files, self.source), defaultdict(list)
        for series in contents.series:
            studies[
                tags.code(series.header, "PatientID"), tags.code(series.header, "StudyInstanceUID")
            ].append(series)
        exams = {
            key: _BatchExam(Path(), series=own)
            for key, own in studies.items()
            if any(s.modality == "PT" for s in own)
        }
        places = {
            key: Path(os.path.commonpath([file.parent for file in exam.files])) for key, exam in exams.items()
        }
        shared, damaged = Counter(places.values()), {Path(error.source): error for error in contents.damaged}
        for key, exam in exams.items():
            name = places[key].relative_to(self.source)
            if shared[places[key]] > 1 or not name.name:  # its first file tells a user which study it is
                name = min(exam.files).relative_to(self.source)
                name = name.with_name(name.name.replace(".", "_"))
            # A damaged file may be the last slice of any series in its folder.
            hurt = {file.parent for file in exam.files} & {file.parent for file in damaged}
            yield replace(exam, name=name, fault="a DICOM file in its folder is damaged" * bool(hurt))
        used = {file.parent for exam in exams.values() for file in exam.files}
        for file in (file for file in damaged if file.parent not in used):
            yield _BatchExam(file.relative_to(self.source), fault=damaged[file].cause)
        for file in (file for file in contents.others if file.suffix.lower() == ".zip"):
            yield _BatchExam(file.relative_to(self.source), fault="it is a zip, which must be unpacked first")


def _as_cell(name: object) -> str:
    """A file's name need not be text, and a table's reader strips spaces."""
    text = os.fsencode(str(name)).decode(errors="backslashreplace")
    return re.sub(r"^\s|\s$|[\r\n]", lambda space: f"\\x{ord(space[0]):02x}", text)


@contextmanager
def _as_folder(series: Sequence[Series]) -> Iterator[Path]:
    """One study alone, as links: an export may hold many in one folder."""
    with scratch_folder() as folder:
        for number, file in enumerate(dict.fromkeys(one.path for each in series for one in each.slices)):
            (folder / f"{number:06}.dcm").symlink_to(file.absolute())
        yield folder
