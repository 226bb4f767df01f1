"""The exams of a PET-BIDS data set."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field

from petgate import hashing
from petgate.cohort.importing.source import Exam, ExamFacts, MaskFile, Person, SourceImage, nifti_image
from petgate.cohort.manifest import OLDEST_AGE, parse_cell
from petgate.cohort.table import read_table
from petgate.errors import BadInput
from petgate.imaging.read import read_pet, require_suv
from petgate.imaging.sidecar import with_settings
from petgate.imaging.volume import Volume, tracer_name
from petgate.settings import MAX_SETTINGS_BYTES, validate

_NAME = re.compile(r"((?:[a-z]+-[a-zA-Z0-9+]+_)*)([a-zA-Z]+)\.(nii|nii\.gz|json)")
_HALF_LIVES_S = {"F18": 6586.2, "C11": 1221.8, "Ga68": 4062.6, "Cu64": 45_724.0, "Zr89": 282_280.0}
_BQ = {"bq": 1.0, "kbq": 1e3, "mbq": 1e6, "gbq": 1e9, "uci": 3.7e4, "mci": 3.7e7}
_SUV_UNITS = ("suv", "suvbw", "g/ml")
_COLUMNS = {"sex": "sex", "age": "age", "weight": "weight_kg", "height": "height_cm"}
_SYNONYMS = {"weight_kg": "weight", "body_weight": "weight", "bodyweight": "weight", "height_cm": "height"}
_MEND = "Mend its sidecar"


class _PetSidecar(BaseModel):
    """What gives the SUV. Times are in seconds from the scan's `TimeZero`."""

    units: str = Field(validation_alias="Units")
    tracer: str = Field("", validation_alias="TracerName")
    nuclide: str = Field("", validation_alias="TracerRadionuclide")
    dose: float | Literal["n/a"] = Field("n/a", validation_alias="InjectedRadioactivity")
    dose_units: str = Field("", validation_alias="InjectedRadioactivityUnits")
    injection_s: float | None = Field(None, validation_alias="InjectionStart")
    scan_s: float | None = Field(None, validation_alias="ScanStart")
    decay_corrected: bool = Field(False, validation_alias="ImageDecayCorrected")
    corrected_to_s: float | None = Field(None, validation_alias="ImageDecayCorrectionTime")
    attenuation: str = Field("", validation_alias="AttenuationCorrection")
    weight_kg: float | None = Field(None, validation_alias=AliasChoices("BodyWeight", "PatientWeight"))

    @property
    def dose_mbq(self) -> float | None:
        factor = _BQ.get(self.dose_units.casefold())
        return None if factor is None or self.dose == "n/a" else self.dose * factor / 1e6

    def suv_factor(self, weight_kg: float | None) -> float:
        """From the image's values to SUVbw."""
        if self.units.casefold() in _SUV_UNITS:
            return 1.0
        activity, _, volume = self.units.casefold().partition("/")
        nuclide = "".join(re.findall("[a-z]+", self.nuclide, re.I) + re.findall(r"\d+", self.nuclide)).title()
        needs = {
            "Units such as Bq/mL": activity in _BQ and volume in ("ml", "cc", "cm3"),
            "InjectedRadioactivity with its units": self.dose_mbq,
            f"a TracerRadionuclide among {', '.join(_HALF_LIVES_S)}": nuclide in _HALF_LIVES_S,
            "InjectionStart": self.injection_s is not None,
            "ImageDecayCorrected, with its time": self.decay_corrected and self.corrected_to_s is not None,
            "the weight, in participants.tsv or the patient's sessions": weight_kg,
        }
        if lacking := [name for name, known in needs.items() if not known]:
            raise BadInput("", f"SUV needs {'; '.join(lacking)}", "Add what is missing")
        half_lives = ((self.corrected_to_s or 0) - (self.injection_s or 0)) / _HALF_LIVES_S[nuclide]
        if not -0.01 <= half_lives <= 10:
            raise BadInput("", "ImageDecayCorrectionTime is before the injection, or long after it", _MEND)
        return _BQ[activity] * 1000 * (weight_kg or 0) / (1e6 * (self.dose_mbq or 0) * 2**-half_lives)


def bids_exams(files: Sequence[Path], prefer: Sequence[str]) -> list[Exam]:
    """An exam for each subject, session, tracer and run. `prefer` chooses among reconstructions by name."""
    by_session: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for file in files:
        if (entities := _entities(file)).get("sub") and file.suffix != ".json":
            by_session[entities["sub"], entities.get("ses", "")].append(file)
    exams = []
    for (subject, session), own in by_session.items():
        runs: dict[str, list[Path]] = defaultdict(list)
        for file in own:
            if _entities(file)["suffix"] == "pet" and "derivatives" not in _from_root(file).parts:
                runs[" ".join(_entities(file).get(key, "") for key in ("ses", "trc", "run"))].append(file)
        for run, pets in runs.items():
            exam = Exam(Person(subject), f"visit {run.casefold()}", pets[0], label=session or "1")
            try:
                exams.append(_filled(exam, pets, [f for f in own if _belongs(f, pets[0])], prefer))
            except BadInput as error:
                exams.append(replace(exam, fault=f"its PET is refused: {error.cause}. {error.remedy}."))
    return exams


def _filled(exam: Exam, pets: list[Path], others: list[Path], prefer: Sequence[str]) -> Exam:
    facts, day = _participant(pets[0])
    sidecars = {pet: _sidecar(pet) for pet in pets}
    images = {}
    for column in ("nac", "ac"):
        own = [pet for pet in pets if _is_corrected(pet, sidecars[pet]) == (column == "ac")]
        if pet := _the_one(own, prefer, column):
            sidecar = validate(sidecars[pet], _PetSidecar, pet)
            given = {"weight_kg": facts.weight_kg or sidecar.weight_kg, "dose_mbq": sidecar.dose_mbq}
            if sidecar.scan_s is not None and sidecar.injection_s is not None:
                given["uptake_min"] = (sidecar.scan_s - sidecar.injection_s) / 60
            cells = {
                name: parse_cell(name, f"{value:.2f}", pet)
                for name, value in given.items()
                if value is not None
            }
            facts = facts.model_copy(update={**cells, "tracer": tracer_name(sidecar.tracer)})
            factor = sidecar.suv_factor(facts.weight_kg)
            digest = hashing.of_record([hashing.of_path(pet), factor])
            images[column] = SourceImage(partial(_in_suv, pet, factor, sidecars[pet]), digest)
    if ct := _the_one([file for file in others if _entities(file)["suffix"] == "ct"], prefer, "ct"):
        images["ct"] = nifti_image(ct, "ct")
    masks = [
        file for file in others if re.search("label-(lesion|tumou?r).*_(mask|dseg|seg)\\.", file.name, re.I)
    ]
    lesions = _the_one(masks, prefer, "lesion mask")
    return replace(
        exam, images=images, masks=(MaskFile(lesions, "lesions"),) if lesions else (), facts=facts, day=day
    )


def _in_suv(path: Path, factor: float, sidecar: dict[str, Any]) -> Volume:
    pet = read_pet(path)
    header = with_settings(pet.provenance, json.dumps(sidecar), path)
    return require_suv(replace(pet, array=factor * pet.array, provenance=header), path)


def _entities(file: Path) -> dict[str, str]:
    """Of a name such as sub-01_rec-acstat_pet.nii.gz, with its `suffix`. Empty for any other name."""
    if not (named := _NAME.fullmatch(file.name)):
        return {}
    return {**dict(re.findall("([a-z]+)-([^_]+)_", named[1])), "suffix": named[2].casefold()}


def _belongs(file: Path, pet: Path) -> bool:
    return all(_entities(file).get(key) in (None, _entities(pet).get(key)) for key in ("trc", "run"))


def _folders(file: Path) -> list[Path]:
    """From the data set's root, which holds the subjects, down to the file's own."""
    folders = list(file.absolute().parents)
    subject = next((n for n, folder in enumerate(folders) if folder.name.startswith("sub-")), -1)
    return folders[subject + 1 :: -1]


def _from_root(file: Path) -> Path:
    """With the two folders above the root, in which a pipeline's results are called derivatives."""
    return Path(*file.absolute().parts[max(len(_folders(file)[0].parts) - 2, 0) :])


def _sidecar(pet: Path) -> dict[str, Any]:
    """By BIDS's inheritance: a file nearer to the image overrides one above it."""
    merged: dict[str, Any] = {}
    for folder in _folders(pet):
        for file in sorted(folder.glob("*pet.json"), key=lambda file: len(file.name)):
            if _entities(file) and _entities(file).items() <= _entities(pet).items():
                try:
                    with file.open(encoding="utf-8-sig") as stream:
                        merged |= json.loads(stream.read(MAX_SETTINGS_BYTES))
                except (OSError, ValueError, TypeError):
                    raise BadInput(file, "a sidecar is no JSON object in UTF-8", _MEND) from None
    return merged


def _is_corrected(pet: Path, sidecar: dict[str, Any]) -> bool:
    """BIDS reserves rec-acstat and rec-nacstat."""
    method = str(sidecar.get("AttenuationCorrection", "")).strip().casefold()
    uncorrected = re.match(r"(none|no|false|nac|uncorrected|not)\b", method)
    return not (_entities(pet).get("rec", "").casefold().startswith("nac") or uncorrected)


def _the_one(files: list[Path], prefer: Sequence[str], what: str) -> Path | None:
    for text in prefer:
        files = [file for file in files if text.casefold() in file.name.casefold()] or files
    if len(files) > 1:
        names = ", ".join(re.sub("(sub|ses)-[^_]+_", "", file.name) for file in files)
        raise BadInput("", f"it has {len(files)} files as its {what} ({names})", "Pick with --prefer TEXT")
    return next(iter(files), None)


def _participant(pet: Path) -> tuple[ExamFacts, float | None]:
    """From participants.tsv and then the subject's sessions; and the day of the session."""
    entities, root = _entities(pet), _folders(pet)[0]
    subject, cells = f"sub-{entities['sub']}", dict[str, str]()
    for table, key, name in (
        (root / "participants.tsv", "participant_id", subject),
        (root / subject / f"{subject}_sessions.tsv", "session_id", f"ses-{entities.get('ses')}"),
    ):
        for row in read_table(table, [key, "acq_time", *_COLUMNS], key, _SYNONYMS) if table.is_file() else ():
            cells |= {
                column: text
                for column, text in row.cells.items()
                if row.cells.get(key) == name and text != "n/a"
            }
    if re.fullmatch(r"[012][.,]\d+", cells.get("height", "")):  # in metres
        cells["height"] = f"{100 * float(cells['height'].replace(',', '.')):g}"
    known: dict[str, Any] = {
        to: parse_cell(to, cells[column], pet) for column, to in _COLUMNS.items() if column in cells
    }
    known["age"] = known.get("age") and min(known["age"], OLDEST_AGE)
    try:
        return ExamFacts(**known), date.fromisoformat(cells["acq_time"][:10]).toordinal()
    except (KeyError, ValueError):
        return ExamFacts(**known), None
