"""An exam's folder in `data/`: its images, and the record that tells a later import what is whose."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import ValidationError

from petgate import hashing
from petgate.cohort.importing.key import Key
from petgate.cohort.importing.masks import draw_masks
from petgate.cohort.importing.source import Exam, ExamFacts
from petgate.cohort.manifest import IMAGES
from petgate.errors import BadInput
from petgate.imaging.body import outline
from petgate.imaging.masks.structure import NameMap
from petgate.imaging.nifti import read_nifti, write_nifti
from petgate.imaging.volume import Provenance, Volume
from petgate.outputs import INTERNAL, writing
from petgate.settings import Record

RECORD_NAME = "exam.json"


class ExamRecord(Record):
    format: Literal[1] = 1
    sources: str  # sealed by the key, as are the masks
    masks: tuple[str, ...]
    columns: tuple[str, ...]
    facts: ExamFacts
    notes: tuple[str, ...]
    outline_only: bool  # its organ map is no more than the PET's outline
    lesion_values: tuple[int, ...]
    lesion_parts: int
    lesions_matched: bool = False
    files: Mapping[str, str] = {}  # by column, the hash of each as an import wrote it

    @classmethod
    def read(cls, folder: Path) -> "ExamRecord | None":
        """Less the files that have been deleted since. None if the record or the AC is missing."""
        try:
            record = cls.model_validate_json((folder / RECORD_NAME).read_bytes())
        except (OSError, ValidationError):
            return None
        columns = tuple(column for column in record.columns if image_path(folder, column).is_file())
        if columns != record.columns:
            record = record.model_copy(update={"columns": columns, "sources": ""})
        return record if "ac" in columns else None

    def is_untouched(self, folder: Path, column: str) -> bool:
        """Whether that file is known to be as an import wrote it. Any other is the user's."""
        path = image_path(folder, column)
        return path.is_file() and self.files.get(column) == hashing.of_path(path)

    def write(self, folder: Path, volumes: Mapping[str, Volume]) -> None:
        """Write these images, by column, and the record with their hashes. Other files stay as they are."""
        is_new = not folder.exists()
        with writing(folder if is_new else folder / RECORD_NAME, INTERNAL) as staged:
            place = staged if is_new else staged.parent
            for column, volume in volumes.items():
                write_nifti(volume, image_path(place, column))
            files = {
                **self.files,
                **{column: hashing.of_path(image_path(place, column)) for column in volumes},
            }
            (place / RECORD_NAME).write_text(
                self.model_copy(update={"files": files}).model_dump_json(indent=1) + "\n"
            )


@dataclass(frozen=True, eq=False)
class Prepared:
    """An exam that has been read and checked, and what its folder lacks."""

    record: ExamRecord
    earlier: ExamRecord | None
    volumes: dict[str, Volume]  # by column
    notes: tuple[str, ...] = ()  # beyond the record's

    def write(self, folder: Path) -> None:
        self.record.write(folder, self.volumes)
        for column in set(IMAGES) - set(self.record.columns):  # none of these is the user's
            image_path(folder, column).unlink(missing_ok=True)


def image_path(folder: Path, column: str) -> Path:
    return folder / f"{column}.nii.gz"


def prepare(exam: Exam, folder: Path, names: NameMap, key: Key) -> Prepared:
    """Read and check an exam. What this source lacks is kept, and so is each file that the user changed."""
    with _refusing("masks"):
        masks = tuple(key.seal(hashing.of_path(mask.path)) for mask in exam.masks)
    images = sorted((column, image.digest) for column, image in exam.images.items())
    sources = key.seal(repr((images, masks, exam.facts, names if masks else None)))
    old = ExamRecord.read(folder)
    if old and old.sources == sources:
        edited = [
            column for column in old.files if column in old.columns and not old.is_untouched(folder, column)
        ]
        return Prepared(old, old, {}, _kept_note(edited))
    volumes, notes = _images(exam, folder, old)
    ac = volumes["ac"]
    adding = old is not None and not set(old.masks) <= set(masks)
    has_organs = old and adding and "organs" in old.columns and not old.outline_only
    earlier = read_nifti(image_path(folder, "organs")).array if has_organs else None
    with _refusing("masks"):
        drawing = draw_masks(exam.masks, ac, volumes.get("ct"), names, earlier)
    mask_grid = replace(ac, provenance=Provenance(simulated=ac.provenance.simulated))
    volumes |= {column: mask_grid.with_array(array) for column, array in drawing.maps.items()}
    lesion_values = drawing.lesion_values
    lesion_parts = int(np.count_nonzero(np.unique(drawing.maps.get("lesions", 0))))
    if old and adding:
        kept = set(old.columns) - {"ac", "nac", "ct", *volumes} - ({"organs"} if old.outline_only else set())
        volumes |= {column: read_nifti(image_path(folder, column)) for column in kept}
        if "lesions" in kept:
            lesion_values, lesion_parts = old.lesion_values, old.lesion_parts
        masks = tuple(dict.fromkeys((*masks, *old.masks))) if kept or has_organs else masks
    outline_only = "organs" not in volumes and "ct" not in volumes
    if outline_only:
        volumes["organs"] = mask_grid.with_array(outline(ac, None))
        notes.append("With no CT or organ mask, its only organ is the body, outlined on the PET.")
    users = [column for column in IMAGES if _is_users(folder, column, old, volumes.get(column))]
    replaced = [
        f"Its {column} map is replaced."
        for column in ("lesions", "regions")
        if old and adding and column in old.columns and column in drawing.maps and column not in users
    ]
    record = ExamRecord(
        sources=sources,
        masks=masks,
        columns=tuple(column for column in IMAGES if column in volumes or column in users),
        facts=exam.facts.filled_from(ExamFacts.of(ac)),
        notes=tuple(notes),
        outline_only=outline_only and "organs" not in users,
        lesion_values=lesion_values,
        lesion_parts=lesion_parts,
        files=old.files if old else {},
    )
    volumes = {column: volume for column, volume in volumes.items() if column not in users}
    return Prepared(record, old, volumes, (*drawing.notes, *replaced, *_kept_note(users)))


def _is_users(folder: Path, column: str, old: ExamRecord | None, new: Volume | None) -> bool:
    """Whether replacing or deleting that file could lose the user's work."""
    path = image_path(folder, column)
    if not path.exists() or (old and old.is_untouched(folder, column)):
        return False
    try:
        present = read_nifti(path)
    except BadInput:
        return True
    changed = bool(old and column in old.files)
    return changed or new is None or not (present.same_grid(new) and np.array_equal(present.array, new.array))


def _kept_note(columns: list[str]) -> tuple[str, ...]:
    names = ", ".join(image_path(Path(), column).name for column in columns)
    return (
        f"Kept as you changed it: {names}. For the source's instead, delete it and import again.",
    ) * bool(names)


@contextmanager
def _refusing(what: str) -> Iterator[None]:
    """Say which image is at fault, since its path may name the patient."""
    verb = "are" if what == "masks" else "is"
    try:
        yield
    except BadInput as error:
        raise BadInput(error.source, f"its {what} {verb} refused: {error.cause}", error.remedy) from None
    except OSError as error:
        raise BadInput(what, f"its {what} cannot be read ({error.strerror})", "Check the source") from None


def _images(exam: Exam, folder: Path, old: ExamRecord | None) -> tuple[dict[str, Volume], list[str]]:
    volumes: dict[str, Volume] = {}
    notes = []
    for column in ("ac", "nac", "ct"):
        with _refusing(column.upper()):
            if column in exam.images:
                volume = exam.images[column].load()
                volumes[column] = _as_ct(volume) if column == "ct" else _as_pet(volume, column == "ac")
            elif old and column in old.columns:
                volumes[column] = read_nifti(image_path(folder, column))
    ac = volumes["ac"]
    if old:
        before = read_nifti(image_path(folder, "ac"))
        if not (before.same_grid(ac) and np.array_equal(before.array, ac.array)):
            remedy = (
                "Of two reconstructions, pick the one that you have with --prefer TEXT; "
                f"or to replace it, delete {Path(*folder.parts[-3:])} and import again"
            )
            raise BadInput(folder, "this patient and exam were imported before with another AC", remedy)
    if nac := volumes.get("nac"):
        if not nac.same_grid(ac):
            cause = f"its NAC ({nac.describe_grid()}) is not on the grid of its AC ({ac.describe_grid()})"
            raise BadInput(folder, cause, "Name two reconstructions of one scan, of the same size")
        if nac.provenance.calibrated is False:
            notes.append("Its NAC is not dose-calibrated, so its scale is arbitrary.")
    return volumes, notes


def _as_pet(volume: Volume, corrected: bool) -> Volume:
    provenance = volume.provenance
    if provenance.corrected is (not corrected):
        cause = f"its header says that it is {'not ' if corrected else ''}corrected for attenuation"
        raise BadInput("", cause, "Check whether nac and ac are swapped")
    if provenance.made_by:
        raise BadInput("", "it is a model's output", "Name the scanner's own reconstruction")
    if not np.isfinite(volume.array).all():
        raise BadInput("", "it holds values that are not finite", "Export it again")
    return replace(volume, provenance=replace(provenance, corrected=corrected))


def _as_ct(volume: Volume) -> Volume:
    """Whole Hounsfield units, as nearly all are, take half the space."""
    with np.errstate(invalid="ignore"):
        whole = volume.array.astype(np.int16)
    return volume.with_array(whole) if np.array_equal(whole, volume.array) else volume
