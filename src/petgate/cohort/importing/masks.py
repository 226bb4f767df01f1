"""An exam's mask files as the cohort's maps."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from petgate.cohort.importing.source import MaskFile
from petgate.errors import BadInput
from petgate.imaging.body import outline
from petgate.imaging.masks import label_maps
from petgate.imaging.masks.anatomy import require_anatomy
from petgate.imaging.masks.rtstruct import read_rtstruct
from petgate.imaging.masks.structure import MaskCanvas, NameMap, Structure, parts_of
from petgate.imaging.volume import Volume

_NAMES_SHOWN = 12
#: Parts of one named lesion that are closer than this are one lesion with a ragged edge.
_ONE_LESION_MM = 10.0


@dataclass(frozen=True, eq=False)
class Drawing:
    maps: dict[str, NDArray[Any]]  # by column, on the AC's grid
    #: The numbers in the source's lesion map, which may hold across visits. Named structures have none.
    lesion_values: tuple[int, ...]
    notes: tuple[str, ...]  # they quote structures' names, which are free text: show them, never store them


@dataclass
class _Tally:
    used: Counter[str] = field(default_factory=Counter)
    unknown: list[str] = field(default_factory=list)
    unnamed: int = 0
    outside: int = 0
    lesions_named: list[str] = field(default_factory=list)
    interpolated: list[str] = field(default_factory=list)
    coded_otherwise: list[str] = field(default_factory=list)


def draw_masks(
    masks: Sequence[MaskFile],
    ac: Volume,
    ct: Volume | None,
    names: NameMap,
    earlier: NDArray[Any] | None = None,
) -> Drawing:
    """`earlier` is the exam's organ map so far; it keeps each organ that these masks do not draw anew."""
    canvas, tally = MaskCanvas(ac), _Tally()
    maps: dict[str, NDArray[Any]] = {}
    lesion_values: tuple[int, ...] = ()
    for mask in sorted(masks, key=lambda mask: mask.kind != "lesions"):  # given numbers first
        if mask.kind == "lesions":
            lesion_values = _draw_lesion_map(mask, canvas, tally)
            maps["lesions"] = canvas.lesions  # an empty map says that there are none
        elif mask.kind == "regions":
            regions = MaskCanvas(ac)
            for number, patch in label_maps.numbered(mask.path).items():
                regions.add_lesion(patch, number)
            maps["regions"] = regions.lesions
        else:
            for structure, role in _structures(mask, ac, ct, names):
                _draw_structure(structure, role, mask, canvas, tally)
    if tally.outside and not tally.used:
        raise BadInput("masks", "they lie wholly outside the PET", "Check that they are this exam's")
    if tally.used["lesion"]:
        maps["lesions"] = canvas.lesions
    notes = _notes(tally, canvas)
    if canvas.organs.any():
        if earlier is not None:
            canvas.keep_organs(earlier)
        maps["organs"] = _with_body(canvas, ct)
        if not canvas.has_body:
            notes.append(f"The body outline is from the {'CT' if ct else 'PET'}.")
    return Drawing(maps, () if tally.lesions_named else lesion_values, tuple(notes))


def _structures(
    mask: MaskFile, ac: Volume, ct: Volume | None, names: NameMap
) -> Sequence[tuple[Structure, str | None]]:
    if mask.kind == "organs":
        return label_maps.organ_map(mask.path, names, ac)
    if mask.kind == "SEG":
        from petgate.imaging.masks.seg import read_seg  # highdicom is slow to import

        found = read_seg(mask.path, mask.drawn_on, ac, ct)
    elif mask.kind == "RTSTRUCT":
        found = read_rtstruct(mask.path, ac, mask.drawn_on, ct)
    else:
        found = [label_maps.named_file(mask.path)]
    return [(structure, names.role_of(structure.name) or structure.coded_role) for structure in found]


def _draw_lesion_map(mask: MaskFile, canvas: MaskCanvas, tally: _Tally) -> tuple[int, ...]:
    """A map of one value is kept in parts until the patient's other visits show what the value means."""
    patches = label_maps.numbered(mask.path)
    parts = dict(enumerate(parts_of(patches[min(patches)]), 1)) if len(patches) == 1 else patches
    for number, patch in parts.items():
        _count("lesion", canvas.add_lesion(patch, number), tally)
    return tuple(patches)


def _draw_structure(
    structure: Structure, role: str | None, mask: MaskFile, canvas: MaskCanvas, tally: _Tally
) -> None:
    # A file's name may be the patient's, in any spelling; a header says whose name to take out.
    name = f"'{mask.printable(structure.name)}'" if mask.printable else None
    if role is None:
        tally.unknown += [name] if name else []
        tally.unnamed += not name
    elif role != "ignore" and (patch := structure.draw()):
        if name and patch.interpolated:
            tally.interpolated.append(name)
        if name and structure.coded_role not in (None, role):
            tally.coded_otherwise.append(name)
        if role == "lesion":
            tally.lesions_named.append(name or "a NIfTI file")
            for part in parts_of(patch, _ONE_LESION_MM):
                _count(role, canvas.add_lesion(part), tally)
        else:
            _count(role, canvas.add_organ(role, patch), tally)


def _count(role: str, placed: bool, tally: _Tally) -> None:
    if placed:
        tally.used[role] += 1
    else:
        tally.outside += 1


def _with_body(canvas: MaskCanvas, ct: Volume | None) -> NDArray[np.uint8]:
    organs = canvas.organs
    if not canvas.has_body:
        return np.where(organs, organs, np.minimum(outline(canvas.grid, ct), 1))
    # Named organs need no proof of what they are, but what is called the body may be a part of it.
    require_anatomy(np.minimum(organs, 1), canvas.grid, "masks")
    return organs


def _notes(tally: _Tally, canvas: MaskCanvas) -> list[str]:
    notes = []
    if tally.lesions_named:
        notes.append(f"Taken as lesions: {_listed(tally.lesions_named)}.")
    if organs := sorted(set(+tally.used) - {"lesion"}):
        notes.append(f"Organs: {', '.join(organs)}.")
    if tally.interpolated:
        notes.append(f"Filled in between contours that skip slices: {_listed(tally.interpolated)}.")
    if tally.coded_otherwise:
        notes.append(f"Taken by name, though coded as something else: {_listed(tally.coded_otherwise)}.")
    if tally.unknown:
        notes.append(f"Not used, as their names are unknown: {_listed(tally.unknown)}. See --names.")
    if tally.unnamed:
        notes.append(f"NIfTI structures not used, as their names are unknown: {tally.unnamed}. See --names.")
    if tally.outside:
        notes.append(f"Structures outside the PET's field of view: {tally.outside}.")
    if canvas.merged:
        notes.append(f"Structures joined to a lesion that they overlap: {canvas.merged}.")
    return notes


def _listed(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
