"""Finding the series among a folder's files."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, uid

from petgate import hashing
from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.enhanced import Frame, frames_of
from petgate.imaging.dicom.file import COPY_AGAIN, Opened, open_dicom, parsing

MAX_FILES = 1_000_000
#: Tags that are read from one slice, and so must be the same in all.
_SHARED = (
    *("Units", "SUVType", "DecayCorrection", "CorrectedImage", "PatientWeight", "PatientSize", "PatientSex"),
    *("SeriesType", "NumberOfFrames", "DecayCorrectionDateTime"),
)
_SHARED_BY_TRACER = (
    *("RadionuclideTotalDose", "RadionuclideHalfLife"),
    *("RadiopharmaceuticalStartTime", "RadiopharmaceuticalStartDateTime"),
)
_SLICE_CLASSES = (uid.PositronEmissionTomographyImageStorage, uid.CTImageStorage)
_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless)
_WITHOUT_UMLAUTS = [str.maketrans({"ä": f"a{e}", "ö": f"o{e}", "ü": f"u{e}"}) for e in ("e", "")]


@dataclass(frozen=True, slots=True)
class Slice:
    """What differs from slice to slice. A whole header for each would not fit a large export in memory."""

    path: Path
    instance_uid: str
    frame: int | None  # from 0, in a multi-frame file
    shape: tuple[int, int]
    position_mm: tuple[float, ...]
    orientation: tuple[float, ...]
    spacing_mm: tuple[float, ...]  # between rows, between columns
    slope: float | None
    intercept: float | None
    index: int
    lossy: bool
    plain_pixels: tuple[int, int] | None  # offset and length in the file
    plain_type: str | None  # NumPy's name for the pixels, where every stored bit counts
    cut_short: bool
    acquired_s: float | None  # time of day
    referred_to_s: float | None  # the time of day that an enhanced frame gives as its reference
    frame_reference_ms: float | None
    frame_duration_ms: float | None
    decay_factor: float | None
    suv_factor: float | None  # the scanner's own, from the rescaled values to SUVbw
    philips_activity_factor: float | None
    fault: str | None  # why its values cannot be trusted


@dataclass(frozen=True, eq=False, repr=False)
class Series:
    header: Dataset  # of its first slice, in the classic form
    slices: tuple[Slice, ...]
    varying: frozenset[str]  # the shared tags that turned out to differ
    source: Path  # what messages call it

    @property
    def modality(self) -> str:
        return tags.code(self.header, "Modality").upper()

    @property
    def uid(self) -> str:
        return tags.code(self.header, "SeriesInstanceUID")

    @property
    def frame_uid(self) -> str:
        return tags.code(self.header, "FrameOfReferenceUID")

    @property
    def number(self) -> int | None:
        number = tags.number(self.header, "SeriesNumber")
        return None if number is None else int(number)

    @property
    def is_picture(self) -> bool:
        """A scout, projection or screenshot, which carries its scanner's modality but is no volume."""
        kinds = {*tags.codes(self.header, "ImageType"), *tags.codes(self.header, "SeriesType")}
        captured = tags.code(self.header, "SOPClassUID").startswith(uid.SecondaryCaptureImageStorage)
        return captured or "Rows" not in self.header or bool(kinds & {"LOCALIZER", "REPROJECTION", "MIP"})

    @property
    def description(self) -> str:
        return self.redact(tags.text(self.header, "SeriesDescription"))

    def redact(self, words: str) -> str:
        """Text fit to print: the patient's name and ID, long numbers and dates are starred out."""
        parts = [
            *re.split(r"[\^=,\s]+", tags.text(self.header, "PatientName")),
            tags.text(self.header, "PatientID"),
        ]
        parts += [part.casefold().translate(spelling) for part in parts for spelling in _WITHOUT_UMLAUTS]
        words = re.sub(r"\d{5,}|\d+[-./]\d+[-./]\d+", "***", words)
        for part in sorted((part for part in parts if len(part) > 1), key=len, reverse=True):
            pattern = re.escape(part) if len(part) > 3 else rf"(?<![^\W_]){re.escape(part)}(?![^\W_])"
            words = re.sub(pattern, "***", words, flags=re.IGNORECASE)
        return "".join(letter if letter.isprintable() else "*" for letter in words)


@dataclass(frozen=True)
class Contents:
    series: tuple[Series, ...]
    damaged: tuple[BadInput, ...]  # DICOM files that do not say which series they are of
    others: tuple[Path, ...]


def list_files(folder: Path) -> list[Path]:
    """The regular files below a folder, in order of name, less hidden ones and archivers' litter."""
    if folder.is_file():
        return [folder]
    files = []
    for path in hashing.files_below(folder, hidden=False):
        files.append(path)
        if len(files) > MAX_FILES:
            raise BadInput(folder, f"it holds more than the limit of {MAX_FILES:,} files", "Take it in parts")
    return files


def find_series(files: Sequence[Path], source: Path, advance: Callable[[], None] = lambda: None) -> Contents:
    headers: dict[tuple[str, ...], tuple[Dataset, dict[str, str | float]]] = {}
    slices: dict[tuple[str, ...], list[Slice]] = {}
    varying: dict[tuple[str, ...], set[str]] = {}
    damaged, others = [], []
    for path in files:
        advance()
        try:
            opened = open_dicom(path)
            with parsing(path):
                if opened is None or not (key := _series_key(opened.dataset, path)):
                    others.append(path)
                    continue
                frames = list(frames_of(opened.dataset))
                found = [
                    (_shared_values(one.header), _slice(one, len(frames), opened, path)) for one in frames
                ]
                if key not in headers:
                    _decode_text(frames[0].header)
        except BadInput as error:
            damaged.append(error)
            continue
        _, first = headers.setdefault(key, (frames[0].header, found[0][0]))
        for shared, piece in found:
            slices.setdefault(key, []).append(piece)
            varying.setdefault(key, set()).update(name for name in shared if shared[name] != first[name])
    series = [Series(headers[key][0], tuple(slices[key]), frozenset(varying[key]), source) for key in headers]
    return Contents(tuple(series), tuple(damaged), tuple(others))


def tracer_item(dataset: Dataset) -> Dataset:
    return (dataset.get("RadiopharmaceuticalInformationSequence") or [Dataset()])[0]


def _series_key(dataset: Dataset, path: Path) -> tuple[str, ...] | None:
    kind = dataset.file_meta.get("MediaStorageSOPClassUID")
    if kind == uid.MediaStorageDirectoryStorage:
        return None
    if not tags.code(dataset, "SeriesInstanceUID") or (kind in _SLICE_CLASSES and "Rows" not in dataset):
        raise BadInput(path, "its header is damaged or cut short", COPY_AGAIN)
    # Some CT scanners file the scout with the slices.
    scout = str("LOCALIZER" in tags.code(dataset, "ImageType"))
    names = ("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "Modality", "SOPClassUID")
    return (*(tags.code(dataset, name) for name in names), scout)


def _shared_values(dataset: Dataset) -> dict[str, str | float]:
    tracer = tracer_item(dataset)
    written = {name: tags.code(dataset, name) for name in _SHARED}
    written |= {name: tags.code(tracer, name) for name in _SHARED_BY_TRACER}
    return {name: tags.to_number(value) or value for name, value in written.items()}


def _decode_text(dataset: Dataset) -> None:
    """pydicom decodes on first use; do that here, where its warnings are muted."""
    for name in ("PatientName", "PatientID", "IssuerOfPatientID", "SeriesDescription"):
        dataset.get(name)


def _slice(frame: Frame, frames: int, opened: Opened, path: Path) -> Slice:
    dataset, plain_pixels = frame.header, opened.plain_pixels
    if plain_pixels and frame.number is not None:
        length = plain_pixels[1] // frames
        plain_pixels = (plain_pixels[0] + frame.number * length, length)
    acquired_s = tags.to_clock_s(tags.code(dataset, "AcquisitionTime"))
    if acquired_s is None and (acquired := tags.local_moment(dataset, "AcquisitionDateTime")):
        acquired_s = acquired.clock_s
    referred_to = None if frame.number is None else tags.local_moment(dataset, "FrameReferenceDateTime")
    plain = [tags.unsigned(dataset, name) for name in ("BitsAllocated", "BitsStored", "SamplesPerPixel")]
    signed = tags.unsigned(dataset, "PixelRepresentation")
    philips = "RescaleSlope" in dataset and tags.code(dataset, "Units") == "CNTS"
    factors = [
        tags.to_number(tags.private(dataset, tag)) if philips else None
        for tag in (tags.PHILIPS_SUV_FACTOR, tags.PHILIPS_ACTIVITY_FACTOR)
    ]
    return Slice(
        path=path,
        instance_uid=tags.code(dataset, "SOPInstanceUID"),
        frame=frame.number,
        shape=(tags.unsigned(dataset, "Rows"), tags.unsigned(dataset, "Columns")),
        position_mm=tags.numbers(dataset, "ImagePositionPatient"),
        orientation=tags.numbers(dataset, "ImageOrientationPatient"),
        spacing_mm=tags.numbers(dataset, "PixelSpacing"),
        slope=tags.number(dataset, "RescaleSlope"),
        intercept=tags.to_number(tags.code(dataset, "RescaleIntercept") or "0"),
        index=tags.unsigned(dataset, "ImageIndex"),
        lossy=tags.code(dataset, "LossyImageCompression") == "01"
        or dataset.file_meta.TransferSyntaxUID in _LOSSY,
        plain_pixels=plain_pixels,
        plain_type=("<i2" if signed else "<u2") if plain == [16, 16, 1] else None,
        cut_short=opened.cut_short,
        acquired_s=acquired_s,
        referred_to_s=referred_to.clock_s if referred_to and "FrameReferenceTime" not in dataset else None,
        frame_reference_ms=tags.number(dataset, "FrameReferenceTime"),
        frame_duration_ms=tags.number(dataset, "ActualFrameDuration"),
        decay_factor=tags.number(dataset, "DecayFactor"),
        suv_factor=frame.suv_factor or factors[0],
        philips_activity_factor=factors[1],
        fault=frame.fault,
    )
