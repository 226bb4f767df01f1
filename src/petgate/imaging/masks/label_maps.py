"""NIfTI masks: one structure a file, or many as numbers."""

import re
from functools import partial
from pathlib import Path

import nibabel as nib

from petgate.errors import BadInput
from petgate.imaging.labels import Organ
from petgate.imaging.masks.anatomy import require_anatomy
from petgate.imaging.masks.structure import (
    ORGAN_OF_ROLE,
    CroppedMask,
    MaskCanvas,
    NameMap,
    Structure,
    patch_of,
    patches_of,
)
from petgate.imaging.read import read_labels
from petgate.imaging.volume import Volume

_ROLE_OF_NUMBER = {int(organ): role for role, organ in ORGAN_OF_ROLE.items()}


def stem_of(path: Path) -> str:
    return re.sub(r"\.nii(\.gz)?$", "", path.name, flags=re.IGNORECASE)


def named_file(path: Path) -> Structure:
    """One structure, called after its file, as in TotalSegmentator's output folder."""
    return Structure(stem_of(path), partial(_non_zero, path))


def numbered(path: Path) -> dict[int, CroppedMask]:
    labels = read_labels(path)
    return patches_of(labels.array, labels.affine)


def organ_map(path: Path, names: NameMap, ac: Volume) -> list[tuple[Structure, str | None]]:
    """Each label with its role: by the table in the file, else by the site's numbers, else by petgate's.

    Numbers are believed only if the anatomy, on the corrected PET `ac`, fits them.
    """
    patches = numbered(path)
    table = _label_table(path)
    if table:
        roles: dict[int, str | None] = {number: names.role_of(name) for number, name in table.items()}
    elif names.organ_labels:
        roles = dict(names.organ_labels)
    elif max(patches, default=0) <= max(Organ):
        roles = dict(_ROLE_OF_NUMBER)
    else:
        cause = f"it holds labels up to {max(patches)}, and petgate's organs are 1 to {max(Organ)}"
        raise BadInput(path, cause, "Say what its numbers mean under organ_labels in a --names file")
    if not table:
        canvas = MaskCanvas(ac)
        for number, patch in patches.items():
            if (role := roles.get(number)) and role in ORGAN_OF_ROLE:
                canvas.add_organ(role, patch)
        require_anatomy(canvas.organs, ac, path, declared=bool(names.organ_labels))
    return [
        (Structure(table.get(number, f"label {number}"), partial(patches.get, number)), roles.get(number))
        for number in patches
    ]


def _non_zero(path: Path) -> CroppedMask | None:
    labels = read_labels(path)
    return patch_of(labels.array > 0, labels.affine)


def _label_table(path: Path) -> dict[int, str]:
    """TotalSegmentator's single-file output names its labels in a header extension."""
    header = nib.load(path).header
    xml = b"".join(extension.content for extension in getattr(header, "extensions", []))
    entries = re.findall(r'<Label Key="(\d{1,5})"[^<>]*><!\[CDATA\[([^\]<]*)\]\]>', xml.decode("latin-1"))
    return {int(number): name for number, name in entries}
