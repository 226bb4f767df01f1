"""A corrected image as a derived PET series, beside the uncorrected one that it was made from."""

import io
import math
import textwrap
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

import petgate
from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.decay import find_decay, rough_uptake_min, timeline_of
from petgate.imaging.dicom.enhanced import ONLY_ENHANCED, frames_of
from petgate.imaging.dicom.file import parsing, read_dataset
from petgate.imaging.dicom.folder import choose_pet, grid_of, plan_pet, redact_paths, series_in
from petgate.imaging.dicom.provenance import DERIVED_BY_PETGATE
from petgate.imaging.dicom.series import Series, Slice, tracer_item
from petgate.imaging.dicom.stack import stack_slices
from petgate.imaging.dicom.suv import from_header
from petgate.imaging.dicom.timeline import Timeline
from petgate.imaging.units import Units
from petgate.imaging.volume import Provenance, Volume
from petgate.outputs import EMPTY_FOLDER, writing

_LARGEST_STORED = 32_767
_SERIES_NUMBER_OFFSET = 9_000
#: These describe the source's pixels, and would be false of the new ones.
_STALE = (
    *("SmallestImagePixelValue", "LargestImagePixelValue", "SmallestPixelValueInSeries"),
    *("LargestPixelValueInSeries", "PixelPaddingValue", "WindowCenter", "WindowWidth", "RescaleType"),
    *("WindowCenterWidthExplanation", "VOILUTSequence", "RealWorldValueMappingSequence", "IconImageSequence"),
    *("ExtendedOffsetTable", "ExtendedOffsetTableLengths", "InstanceCreatorUID", "DerivationCodeSequence"),
    *("DigitalSignaturesSequence", "MACParametersSequence", "PixelData", "SUVType"),
)
#: What classic PET requires and an enhanced image does not have. None is present but empty.
_CLASSIC_DEFAULTS = {
    "CountsSource": "EMISSION",
    **dict.fromkeys(
        ("CollimatorType", "PatientOrientationCodeSequence", "PatientGantryRelationshipCodeSequence")
    ),
    **dict.fromkeys(("ActualFrameDuration", "SliceThickness")),
}
_WRITE_SUV = "Leave out --units, to write the series as SUV"


@dataclass(frozen=True)
class _Timing:
    """The exam restated in the one form that every viewer reads alike: corrected to its first frame."""

    line: Timeline
    uptake_s: float

    @property
    def dose_left(self) -> float:
        return math.exp(-self.line.rate * self.uptake_s)


def write_derived_series(volume: Volume, source: Path, out: Path, units: Units = Units.SUVBW) -> None:
    """Write a new classic PET series of the same patient and study.

    Args:
        volume: SUVbw, on the grid of the uncorrected series in `source`.
        source: A folder of DICOM, or a multi-frame file.
        out: A new or empty folder.
        units: SUVbw (`GML`), for which no reader has to work out the decay again; or Bq/mL, which most
            viewers need to show SUV.
    """
    if units is Units.SUL:
        raise BadInput("--units", "a derived series is not written in SUL", "Give suvbw or bqml")
    series = choose_pet(series_in(source), corrected=False)
    with redact_paths(source, [series]):
        stack = stack_slices(series)
        grid = grid_of(stack)
        if not volume.same_grid(grid):
            cause = f"its grid ({grid.describe_grid()}) is not the image's ({volume.describe_grid()})"
            raise BadInput(source, cause, "Name the series that the image was made from")
        if not np.isfinite(volume.array).all():
            raise BadInput(out, "the image holds values that are not finite", "Check the model and its input")
        timing = _timing(series)
        voxels = grid.with_array(volume.array).as_stored()[0].T
        scale = _bqml_per_suv(series, timing) if units is Units.BQML else 1.0
        slopes = _slopes(np.abs(voxels).max(axis=(1, 2)).astype(np.float64) * scale)
        series_uid, now = uid.generate_uid(prefix=None), datetime.now()
        headers_of = lru_cache(1)(_headers)
        with writing(out.resolve(), EMPTY_FOLDER) as partial:
            partial.mkdir()
            for index, piece in enumerate(stack.slices):
                with parsing(piece.path):
                    dataset = headers_of(piece.path)[piece.frame]
                    _make_new_instance(dataset, series, piece, series_uid, now)
                    _describe(dataset, volume.provenance, units)
                    _restate_exam(dataset, series, piece, timing)
                    dataset.SeriesNumber = _SERIES_NUMBER_OFFSET + (series.number or 0) % 1_000_000
                    dataset.NumberOfSlices = len(stack.slices)
                    dataset.InstanceNumber = dataset.ImageIndex = index + 1
                    _store(dataset, voxels[index].astype(np.float64) * scale, slopes[index])
                    encoded = _encode(dataset)
                (partial / f"{index + 1:04d}.dcm").write_bytes(encoded)
            if units is Units.BQML:  # what petgate cannot take back to SUV, no viewer is to be trusted with
                _require_readable(partial, source)


def _headers(path: Path) -> dict[int | None, Dataset]:
    return {frame.number: frame.header for frame in frames_of(read_dataset(path))}


def _timing(series: Series) -> _Timing | None:
    try:
        uptake_min = find_decay(series, series.slices).uptake_min
    except BadInput:
        uptake_min = rough_uptake_min(series)
    return None if uptake_min is None else _Timing(timeline_of(series), 60 * uptake_min)


def _bqml_per_suv(series: Series, timing: _Timing | None) -> float:
    weight, dose = (from_header(series, field) for field in ("weight_kg", "dose_mbq"))
    if weight is None or dose is None or timing is None:
        cause = "Bq/mL takes the weight, the dose and the time of injection, and it lacks one of them"
        raise BadInput(series.source, cause, _WRITE_SUV)
    return 1e6 * dose.value * timing.dose_left / (1000 * weight.value)


def _require_readable(folder: Path, source: Path) -> None:
    try:
        plan_pet(series_in(folder)[0])
    except BadInput as error:
        raise BadInput(source, f"in Bq/mL its SUV would be in doubt: {error.cause}", _WRITE_SUV) from None


def _slopes(largest: NDArray[np.float64]) -> list[str]:
    """ITK reads a whole series as integers if its first slope is one, so none is, even an empty slice's."""
    slopes = np.where(largest > 0, largest, min(largest[largest > 0], default=1.0)) / _LARGEST_STORED
    whole = np.isclose(slopes, np.rint(slopes), rtol=1e-6, atol=0)
    return [f"{slope:.8e}" for slope in np.where(whole, slopes * 1.0001, slopes)]


def _make_new_instance(
    dataset: Dataset, series: Series, piece: Slice, series_uid: str, now: datetime
) -> None:
    dataset.remove_private_tags()  # vendors keep scale factors there
    for name in _STALE:
        dataset.pop(name, None)
    reference = Dataset()
    reference.ReferencedSOPClassUID = tags.code(series.header, "SOPClassUID")
    reference.ReferencedSOPInstanceUID = piece.instance_uid
    if piece.frame is not None:
        reference.ReferencedFrameNumber = piece.frame + 1
        for name in ONLY_ENHANCED:
            dataset.pop(name, None)
        for name, value in _CLASSIC_DEFAULTS.items():
            dataset.setdefault(name, value)
    dataset.SourceImageSequence = [reference]
    dataset.SOPClassUID = uid.PositronEmissionTomographyImageStorage
    dataset.SOPInstanceUID, dataset.SeriesInstanceUID = uid.generate_uid(prefix=None), series_uid
    dataset.InstanceCreationDate = dataset.ContentDate = f"{now:%Y%m%d}"
    dataset.InstanceCreationTime = dataset.ContentTime = f"{now:%H%M%S}"


def _describe(dataset: Dataset, provenance: Provenance, units: Units) -> None:
    words = ["simulated"] * provenance.simulated + list(provenance.notes)
    unknown = [f"unknown={','.join(provenance.unknown)}"] * bool(provenance.unknown)
    dataset.ImageType = ["DERIVED", "PRIMARY"]  # the PET module allows no SECONDARY
    dataset.DerivationDescription = " ".join([DERIVED_BY_PETGATE, *words, *unknown])
    dataset.ImageComments = " ".join(["For research only. Not for diagnosis.", *words, *unknown])
    # A viewer shows 64 characters at most: the warnings go before the model's name.
    warnings_first = sorted(words, key=lambda word: "/" in word)
    dataset.SeriesDescription = textwrap.shorten(
        " ".join(["RESEARCH petgate AC", *warnings_first]), 64, placeholder=""
    )
    dataset.AttenuationCorrectionMethod = f"petgate {petgate.__version__}, from the emission image"
    dataset.CorrectedImage = list(dict.fromkeys([*tags.codes(dataset, "CorrectedImage"), "ATTN", "SCAT"]))
    dataset.Units = "BQML" if units is Units.BQML else "GML"
    if units is not Units.BQML:
        dataset.SUVType = "BW"


def _restate_exam(dataset: Dataset, series: Series, piece: Slice, timing: _Timing | None) -> None:
    """Viewers know no private tags, time zones or mistaken units: they decay the dose to the series time."""
    tracer = tracer_item(dataset)
    if weight := from_header(series, "weight_kg"):
        dataset.PatientWeight = f"{weight.value:.10g}"
    if height := from_header(series, "height_cm"):
        dataset.PatientSize = f"{height.value / 100:.10g}"
    if dose := from_header(series, "dose_mbq"):
        tracer.RadionuclideTotalDose = f"{dose.value * 1e6:.10g}"
    if timing is None:
        return
    line = timing.line
    start = line.zero.after(line.first_frame_s).to_datetime()
    delay_s = line.start_s(piece) - line.first_frame_s if line.has_frames else 0.0
    for name, after_s in (("Series", 0.0), ("Acquisition", delay_s)):
        moment = start + timedelta(seconds=after_s)
        setattr(dataset, f"{name}Date", _date(moment))
        setattr(dataset, f"{name}Time", f"{moment:%H%M%S.%f}")
    injected = start - timedelta(seconds=timing.uptake_s)
    tracer.RadiopharmaceuticalStartTime = f"{injected:%H%M%S.%f}"
    tracer.RadiopharmaceuticalStartDateTime = f"{_date(injected)}{injected:%H%M%S.%f}"
    for name in ("RadiopharmaceuticalStopTime", "RadiopharmaceuticalStopDateTime"):
        tracer.pop(name, None)
    for name in ("AcquisitionDateTime", "DecayCorrectionDateTime"):
        dataset.pop(name, None)
    mean_s = line.mean_decay_time_s(piece)
    to_frame_start = tags.made_by(dataset, tags.GE_SCAN_TIME)
    dataset.FrameReferenceTime = f"{1000 * (delay_s + (0 if to_frame_start else mean_s)):.10g}"
    dataset.DecayCorrection, dataset.DecayFactor = "START", f"{math.exp(line.rate * (delay_s + mean_s)):.9g}"
    dataset.CorrectedImage = list(dict.fromkeys([*tags.codes(dataset, "CorrectedImage"), "DECY"]))


def _date(moment: datetime) -> str:
    return moment.date().isoformat().replace("-", "")  # strftime does not pad an anonymiser's year 1


def _store(dataset: Dataset, values: NDArray[np.float64], slope: str) -> None:
    dataset.RescaleSlope, dataset.RescaleIntercept = slope, "0"
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 16, 16, 15, 1
    dataset.add_new("PixelData", "OW", np.rint(values / float(slope)).astype("<i2").tobytes())


def _encode(dataset: Dataset) -> bytes:
    """Plain little-endian under a fresh file header, however the source was stored."""
    fresh = Dataset()
    for element in dataset:
        fresh.add(element)
    fresh.file_meta = FileMetaDataset()
    fresh.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    encoded = io.BytesIO()
    fresh.save_as(encoded, enforce_file_format=True)
    return encoded.getvalue()
