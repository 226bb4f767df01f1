"""Numbered masks as a DICOM Segmentation and as an RT Structure Set, on the PET that they were found in."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, uid
from pydicom.sr.coding import Code
from skimage import measure

import petgate
from petgate.errors import BadInput
from petgate.imaging.dicom.file import parsing
from petgate.imaging.dicom.folder import choose_pet, grid_of, redact_paths, series_in
from petgate.imaging.dicom.stack import LPS_TO_RAS, Stack, stack_slices
from petgate.imaging.labels import COLOURS, SUSPECT, Label
from petgate.imaging.volume import Volume

MAKER = "petgate"
_SERIES_NUMBERS = {"SEG": 9101, "RTSTRUCT": 9102}
#: The standard lets these be empty, and anonymisers remove them.
_PRESENT = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyID", "StudyDate", "StudyTime", "AccessionNumber"),
)
_ANATOMY, _ABNORMAL = (
    Code("123037004", "SCT", "Anatomical Structure"),
    Code("49755003", "SCT", "Morphologically Abnormal Structure"),
)
_TYPES = {
    **dict.fromkeys(SUSPECT, Code("52988006", "SCT", "Lesion")),
    Label.BRAIN: Code("12738006", "SCT", "Brain"),
    Label.HEART: Code("80891009", "SCT", "Heart"),
    Label.KIDNEY_LEFT: Code("18639004", "SCT", "Left kidney"),
    Label.KIDNEY_RIGHT: Code("9846003", "SCT", "Right kidney"),
    Label.BLADDER: Code("89837001", "SCT", "Bladder"),
    Label.NORMAL: Code("85756007", "SCT", "Tissue"),
}
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"


@dataclass(frozen=True)
class Segment:
    number: int  # in the map
    label: Label

    @property
    def name(self) -> str:
        return f"{self.number} {self.label.word}"


def export_masks(kind: str, masks: Volume, segments: Sequence[Segment], source: Path) -> Dataset:
    """A new series of the source's patient and study, with a segment for each focus.

    Args:
        kind: `SEG` or `RTSTRUCT`.
        masks: Each segment's number, on the grid of the corrected series in `source`. Its provenance's notes
            go into the description.
        segments: In the order in which they are to be listed.
        source: A folder of DICOM, or a multi-frame file.
    """
    if not segments:
        raise BadInput(
            kind, "the table has no focus, and it must hold one", "Lower --min-volume, or leave it out"
        )
    series = choose_pet(series_in(source), corrected=True)
    with redact_paths(source, [series]), parsing(source):
        stack = stack_slices(series)
        headers: list[Dataset] = [
            dcmread(path, stop_before_pixels=True, force=True)
            for path in dict.fromkeys(one.path for one in stack.slices)
        ]
        for header in headers:
            for name in _PRESENT:
                header.setdefault(name, None)
        voxels = grid_of(stack).with_array(masks.array).as_stored()[0]
        words = ["RESEARCH", MAKER, *["simulated"] * masks.provenance.simulated, *masks.provenance.marks]
        series_facts: dict[str, Any] = {
            "series_instance_uid": highdicom.UID(),
            "series_number": _SERIES_NUMBERS[kind],
            "sop_instance_uid": highdicom.UID(),
            "instance_number": 1,
            "manufacturer": MAKER,
            "software_versions": petgate.__version__,
            "series_description": " ".join(words)[:64],
        }
        make = _segmentation if kind == "SEG" else _structure_set
        return make(voxels, segments, stack, headers, series_facts, " ".join(masks.provenance.notes))


def _segmentation(
    voxels: NDArray[Any],
    segments: Sequence[Segment],
    stack: Stack,
    headers: list[Dataset],
    facts: dict[str, Any],
    made_by: str,
) -> Dataset:
    numbers = np.zeros(voxels.max() + 1, np.uint16)
    numbers[[segment.number for segment in segments]] = range(1, len(segments) + 1)
    in_file_order = (
        np.argsort([piece.frame or 0 for piece in stack.slices], kind="stable")
        if len(headers) == 1
        else slice(None)
    )
    algorithm = highdicom.AlgorithmIdentificationSequence(
        MAKER, Code("123110", "DCM", "Artificial Intelligence"), petgate.__version__, made_by[:64]
    )
    descriptions = [
        highdicom.seg.SegmentDescription(
            number,
            segment.name,
            _ABNORMAL if segment.label in SUSPECT else _ANATOMY,
            _TYPES[segment.label],
            "AUTOMATIC",
            algorithm,
            display_color=highdicom.color.CIELabColor.from_rgb(*COLOURS[segment.label]),
        )
        for number, segment in enumerate(segments, 1)
    ]
    frames = numbers[voxels].T[in_file_order]
    return highdicom.seg.Segmentation(
        headers,
        frames,
        "BINARY",
        descriptions,
        manufacturer_model_name=MAKER,
        device_serial_number="0",
        **facts,
    )


def _structure_set(
    voxels: NDArray[Any],
    segments: Sequence[Segment],
    stack: Stack,
    headers: list[Dataset],
    facts: dict[str, Any],
    made_by: str,
) -> Dataset:
    first, now = headers[0], datetime.now()
    dataset = highdicom.SOPClass(
        first.StudyInstanceUID, sop_class_uid=uid.RTStructureSetStorage, modality="RTSTRUCT", **facts
    )
    dataset.copy_patient_and_study_information(first)
    images = [
        _item(
            ReferencedSOPClassUID=first.SOPClassUID,
            ReferencedSOPInstanceUID=piece.instance_uid,
            **({} if piece.frame is None else {"ReferencedFrameNumber": piece.frame + 1}),
        )
        for piece in stack.slices
    ]
    study = _item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[_item(SeriesInstanceUID=stack.series.uid, ContourImageSequence=images)],
    )
    frame = stack.series.frame_uid
    dataset.update(
        _item(
            FrameOfReferenceUID=frame,
            PositionReferenceIndicator=None,
            OperatorsName=None,
            StructureSetLabel=MAKER,
            StructureSetDescription=f"For research only. {made_by}",
            StructureSetDate=f"{now:%Y%m%d}",
            StructureSetTime=f"{now:%H%M%S}",
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[
                _item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])
            ],
            StructureSetROISequence=[
                _item(
                    ROINumber=one.number,
                    ROIName=one.name,
                    ReferencedFrameOfReferenceUID=frame,
                    ROIGenerationAlgorithm="AUTOMATIC",
                )
                for one in segments
            ],
            RTROIObservationsSequence=[
                _item(
                    ObservationNumber=one.number,
                    ReferencedROINumber=one.number,
                    RTROIIdentificationCodeSequence=[highdicom.sr.CodedConcept.from_code(_TYPES[one.label])],
                    RTROIInterpretedType=None,
                    ROIInterpreter=None,
                )
                for one in segments
            ],
            ROIContourSequence=[
                _item(
                    ReferencedROINumber=one.number,
                    ROIDisplayColor=list(COLOURS[one.label]),
                    ContourSequence=_contours(voxels == one.number, stack, images),
                )
                for one in segments
            ],
        )
    )
    return dataset


def _contours(mask: NDArray[np.bool_], stack: Stack, images: list[Dataset]) -> list[Dataset]:
    """Halfway between the centres of the voxels inside and outside. A hole is a contour within another."""
    contours = []
    for z in np.flatnonzero(mask.any(axis=(0, 1))):
        for path in measure.find_contours(np.pad(mask[:, :, z], 1), 0.5):
            points_mm = apply_affine(LPS_TO_RAS @ stack.affine, np.c_[path[:-1] - 1, [z] * (len(path) - 1)])
            contour = _item(
                ContourImageSequence=[images[z]],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(points_mm),
                ContourData=[f"{mm:.3f}" for mm in points_mm.ravel()],
            )
            contours.append(contour)
    return contours


def _item(**elements: Any) -> Dataset:
    item = Dataset()
    for name, value in elements.items():
        setattr(item, name, value)
    return item
