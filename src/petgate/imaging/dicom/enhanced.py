"""Each frame of an Enhanced or Legacy Converted Enhanced image as the header of a classic slice.

All else in this package then reads one kind of header.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset, uid
from pydicom.tag import Tag

from petgate.imaging.dicom import tags

#: No static volume has more. Each frame costs a header, whatever little the file holds for it.
MAX_FRAMES = 10_000
_PET_CLASSES = (uid.EnhancedPETImageStorage, uid.LegacyConvertedEnhancedPETImageStorage)
_CT_CLASSES = (uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
#: The functional groups whose attributes a classic slice has at its top level.
_GROUPS = (
    *("PixelMeasuresSequence", "PlanePositionSequence", "PlaneOrientationSequence", "FrameContentSequence"),
    *("PixelValueTransformationSequence", "PETFrameCorrectionFactorsSequence", "PETReconstructionSequence"),
    "RadiopharmaceuticalUsageSequence",
)
#: Where a converter keeps the classic attributes that have no other place.
_UNASSIGNED = ("UnassignedSharedConvertedAttributesSequence", "UnassignedPerFrameConvertedAttributesSequence")
#: Among those, these describe the files that it converted, and not its own.
_OWN = {
    Tag(name)
    for name in (
        *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription"),
        *("StudyInstanceUID", "FrameOfReferenceUID", "PatientID", "PatientName", "SpecificCharacterSet"),
        *("Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
    )
}
_OF_THE_WHOLE = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence", "NumberOfFrames")
_CORRECTION_FLAGS = {
    **{"DecayCorrected": "DECY", "AttenuationCorrected": "ATTN", "ScatterCorrected": "SCAT"},
    **{"DeadTimeCorrected": "DTIM", "GantryMotionCorrected": "MOTN", "PatientMotionCorrected": "PMOT"},
    **{"CountLossNormalizationCorrected": "CLN", "RandomsCorrected": "RAN", "SensitivityCalibrated": "DCAL"},
    **{"NonUniformRadialSamplingCorrected": "RADL", "DetectorNormalizationCorrection": "NORM"},
}
#: What a frame's header still holds that has no place in a classic PET file.
ONLY_ENHANCED = (
    *_CORRECTION_FLAGS,
    *("DimensionOrganizationSequence", "DimensionIndexSequence", "DimensionOrganizationType", "StackID"),
    *("DimensionIndexValues", "InStackPositionNumber", "TemporalPositionIndex", "FrameAcquisitionNumber"),
    *("FrameAcquisitionDateTime", "FrameAcquisitionDuration", "FrameReferenceDateTime", "ConcatenationUID"),
    *("ConcatenationFrameOffsetNumber", "InConcatenationNumber", "InConcatenationTotalNumber"),
    *("SOPInstanceUIDOfConcatenationSource", "PixelPresentation", "VolumetricProperties"),
    *("VolumeBasedCalculationTechnique", "RadiopharmaceuticalAgentNumber", "ReferencedSeriesSequence"),
)
#: UCUM codes (PS3.16 CID 84 and 85) as Units and SUV Type. Of several mappings, the first here is taken.
_UNITS = {
    "bq/ml": ("BQML", None),
    "g/ml{suvbw}": ("GML", "BW"),
    "g/ml": ("GML", None),
    "g/ml{suvlbm}": ("GML", "LBM"),
    "g/ml{suvlbm(james128)}": ("GML", "LBMJAMES128"),
    "g/ml{suvlbm(janma)}": ("GML", "LBMJANMA"),
    "g/ml{suvibw}": ("GML", "IBW"),
    "cm2/ml{suvbsa}": ("CM2ML", "BSA"),
    "cm2/ml": ("CM2ML", None),
    "{counts}": ("CNTS", None),
    "{counts}/s": ("CPS", None),
    "{propcounts}": ("PROPCNTS", None),
    "{propcounts}/s": ("PROPCPS", None),
}
#: Enhanced PET gives the dose in MBq. Some write Bq, as in classic PET, and no dose in MBq is this large.
_MOST_MBQ = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    header: Dataset
    number: int | None = None  # from 0, in a multi-frame file
    suv_factor: float | None = None  # from its Bq/mL to SUVbw, where the file maps its values to both
    fault: str | None = None  # why its values cannot be trusted


def frames_of(dataset: Dataset) -> Iterator[Frame]:
    """One for each frame of an enhanced PET or CT image. Any other object is its own only frame."""
    kind = tags.code(dataset, "SOPClassUID")
    count = (tags.number(dataset, "NumberOfFrames") or 0) if kind in _PET_CLASSES + _CT_CLASSES else 0
    groups = dataset.get("PerFrameFunctionalGroupsSequence") if 0 < count <= MAX_FRAMES else None
    if not groups or len(groups) != count:
        yield Frame(dataset)
        return
    shared = _item(dataset, "SharedFunctionalGroupsSequence")
    common = _elements(dataset) | _flattened(shared, dataset)
    for name in (*_OF_THE_WHOLE, "PixelData"):
        common.pop(Tag(name), None)
    for number, own in enumerate(groups):
        header = _encoded_like(dataset, common | _flattened(own, dataset))
        header.file_meta = dataset.file_meta
        _add_times(header, dataset)
        if kind in _CT_CLASSES:
            yield Frame(header, number)
            continue
        if kind == uid.EnhancedPETImageStorage:
            _add_isotope(header)
        _add_series_attributes(header)
        mappings = (one.get("RealWorldValueMappingSequence") for one in (own, shared, dataset))
        yield Frame(header, number, *_add_units(header, next(filter(None, mappings), [])))


def _item(dataset: Dataset, name: str) -> Dataset:
    return (dataset.get(name) or [Dataset()])[0]


def _elements(dataset: Dataset) -> dict[Any, Any]:
    """Unparsed where they still are, but for the one sequence that every frame needs."""
    dataset.get("RadiopharmaceuticalInformationSequence")
    return dict(dataset.items())


def _encoded_like(source: Dataset, elements: dict[Any, Any]) -> Dataset:
    dataset, (implicit, little_endian) = Dataset(elements), source.original_encoding
    dataset.set_original_encoding(implicit, little_endian, source.original_character_set)
    return dataset


def _flattened(groups: Dataset, whole: Dataset) -> dict[Any, Any]:
    elements: dict[Any, Any] = {}
    for name in _UNASSIGNED:
        found = _elements(_item(groups, name))
        elements |= {tag: found[tag] for tag in found if tag not in _OWN or tag not in whole}
    for name in _GROUPS:
        if name in groups:
            elements |= _elements(_item(groups, name))
    return elements


def _put(header: Dataset, name: str, value: Any) -> None:
    """As a new element: the one that is there is shared with the other frames."""
    header.pop(name, None)
    if value is not None:
        setattr(header, name, value)


def _add_times(header: Dataset, whole: Dataset) -> None:
    written = tags.code(header, "FrameAcquisitionDateTime")
    if tags.to_moment(written):
        # A converter that joins a classic date and time loses the zone that the image as a whole keeps.
        whole_written = tags.code(whole, "AcquisitionDateTime")
        if tags.to_zone_s(written) is None and not tags.code(header, "TimezoneOffsetFromUTC"):
            written += whole_written[-5:] * (tags.to_zone_s(whole_written) is not None)
        if "AcquisitionTime" not in header or "AcquisitionDateTime" not in header:
            _put(header, "AcquisitionDateTime", written)
    moment = tags.local_moment(header, "AcquisitionDateTime")
    if moment and moment.day and not tags.code(header, "AcquisitionTime"):
        _put(header, "AcquisitionDate", f"{moment.to_datetime():%Y%m%d}")
        _put(header, "AcquisitionTime", f"{moment.to_datetime():%H%M%S.%f}")
        if not tags.to_moment(written):  # the start of the whole scan says nothing of this frame's
            _put(header, "FrameAcquisitionDuration", None)
    duration_ms = header.get("FrameAcquisitionDuration")
    if isinstance(duration_ms, float) and 0 < duration_ms < 2**31 and "ActualFrameDuration" not in header:
        _put(header, "ActualFrameDuration", round(duration_ms))


def _add_isotope(header: Dataset) -> None:
    items = list(header.get("RadiopharmaceuticalInformationSequence") or [])
    agent = header.get("RadiopharmaceuticalAgentNumber")
    items = [item for item in items if item.get("RadiopharmaceuticalAgentNumber") == agent] or items
    for index, item in enumerate(items):
        if 0 < (dose := tags.number(item, "RadionuclideTotalDose") or 0) < _MOST_MBQ:
            items[index] = _encoded_like(item, _elements(item))
            _put(items[index], "RadionuclideTotalDose", f"{dose * 1e6:.10g}")
    _put(header, "RadiopharmaceuticalInformationSequence", items)


def _add_series_attributes(header: Dataset) -> None:
    if "CorrectedImage" not in header:
        applied = [word for flag, word in _CORRECTION_FLAGS.items() if tags.code(header, flag) == "YES"]
        _put(header, "CorrectedImage", applied)
    decayed = tags.code(header, "DecayCorrected")
    if decayed == "NO" and "DecayCorrection" not in header:
        _put(header, "DecayCorrection", "NONE")
    elif decayed != "NO" and tags.code(header, "DecayCorrectionDateTime") and "DecayCorrection" not in header:
        _put(header, "DecayCorrection", "START")
    if "SeriesType" not in header:
        flavour = "".join(tags.codes(header, "ImageType")[2:3])
        kinds = {"DYNAMIC": "DYNAMIC", "GATED": "GATED", "WHOLE_BODY": "WHOLE BODY"}
        _put(
            header,
            "SeriesType",
            [next((kinds[word] for word in kinds if word in flavour), "STATIC"), "IMAGE"],
        )
    if "ReconstructionMethod" not in header:
        counts = [
            (tags.unsigned(header, f"NumberOf{name}"), name[0].lower()) for name in ("Iterations", "Subsets")
        ]
        words = [tags.code(header, name) for name in ("ReconstructionType", "ReconstructionAlgorithm")]
        words += [f"{count}{unit}" for count, unit in counts if count]
        _put(header, "ReconstructionMethod", " ".join(filter(None, words)) or None)


def _add_units(header: Dataset, mappings: list[Dataset]) -> tuple[float | None, str | None]:
    """Units, slope and intercept from the Real World Value Mapping. Returns a `Frame`'s last two fields."""
    if tags.code(header, "Units"):
        return None, None
    name: str | None
    by_unit: dict[str, set[tuple[Any, Any]]] = {}
    for mapping in mappings:
        unit = _item(mapping, "MeasurementUnitsCodeSequence")
        name = (tags.code(unit, "CodeValue") or tags.code(unit, "LongCodeValue")).lower()
        name = re.sub(r"^({.+})(.+)", r"\2\1", name)  # earlier editions write {SUVbw}g/ml
        line = (mapping.get("RealWorldValueSlope"), mapping.get("RealWorldValueIntercept") or 0.0)
        by_unit.setdefault(name, set()).add(line)
    name = next((name for name in _UNITS if name in by_unit), None)
    if name is None:  # some name the unit as the type of the rescale, and have no mapping
        stated = tags.code(header, "RescaleType")
        units, kind = _UNITS.get(
            stated.lower(), (stated if stated != "US" else next(iter(by_unit), ""), None)
        )
        _put(header, "Units", units.upper()[:16] or None)
        _put(header, "SUVType", kind or tags.code(header, "SUVType") or None)
        return None, None
    (slope, intercept), *others = by_unit[name]
    if others or not isinstance(slope, float) or not math.isfinite(slope + intercept):
        return None, "its Real World Value Mapping is a table or in pieces, and not one slope"
    if (slope, intercept) == (1, 0) and tags.number(header, "RescaleSlope") not in (1, None):
        # The standard maps the stored values. A writer that meant the rescaled ones gives just this.
        return (
            None,
            "its Real World Value Mapping has a slope of 1, and its rescale another: either may be meant",
        )
    units, kind = _UNITS[name]
    _put(header, "Units", units)
    _put(header, "SUVType", kind or tags.code(header, "SUVType") or None)
    _put(header, "RescaleSlope", f"{slope:.10g}")
    _put(header, "RescaleIntercept", f"{intercept:.9g}")
    (suv_slope, _), *others = by_unit.get("g/ml{suvbw}", {(None, None)})
    has_both = units == "BQML" and slope > 0 and isinstance(suv_slope, float) and not (others or intercept)
    return (suv_slope / slope if has_both else None), None
