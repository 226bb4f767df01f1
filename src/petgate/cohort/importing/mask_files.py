"""Telling what kind of mask a file is, and which images it was drawn on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from petgate.cohort.importing.exam import MaskFile
from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.file import parsing
from petgate.imaging.dicom.series import Series
from petgate.imaging.dicom.stack import stack_slices
from petgate.imaging.masks.label_maps import stem_of
from petgate.imaging.masks.names import NameMap
from petgate.imaging.nifti import SUFFIXES

MASK_MODALITIES = ("RTSTRUCT", "SEG")


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def nifti_masks(files: Sequence[Path], names: NameMap) -> list[MaskFile]:
    """By file name. A lone lesion file may number its lesions; several files hold one kind each."""
    lesions = [file for file in files if names.role_of(stem_of(file)) == "lesion"]
    masks = []
    for file in files:
        if stem_of(file).casefold() == "organs":
            masks.append(MaskFile(file, "organs"))
        else:
            masks.append(MaskFile(file, "lesions" if lesions == [file] else "named"))
    return masks


def dicom_masks(series: Series, images: Sequence[Series]) -> list[MaskFile]:
    every_mm = None
    for image in images:
        if image.uid in referenced_series(series) and image.modality in ("PT", "CT", "MR"):
            try:
                every_mm = float(np.linalg.norm(stack_slices(image).affine[:3, 2]))
            except BadInput:
                continue
    files = {piece.instance_uid: piece.path for piece in series.slices}  # a copy counts once
    return [
        MaskFile(path, "SEG" if series.modality == "SEG" else "RTSTRUCT", series.without_identity, every_mm)
        for path in files.values()
    ]


def referenced_frames(series: Series) -> set[str]:
    with parsing(series.source):
        rois = series.header.get("StructureSetROISequence") or []
        return {tags.code(roi, "ReferencedFrameOfReferenceUID") for roi in rois} or {series.frame_uid}


def referenced_series(series: Series) -> set[str]:
    with parsing(series.source):
        items = list(series.header.get("ReferencedSeriesSequence") or [])
        for frame in series.header.get("ReferencedFrameOfReferenceSequence") or []:
            for study in frame.get("RTReferencedStudySequence") or []:
                items += study.get("RTReferencedSeriesSequence") or []
        return {tags.code(item, "SeriesInstanceUID") for item in items}
