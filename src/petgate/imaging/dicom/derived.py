"""A corrected image as a derived PET series, beside the uncorrected one that it was made from."""

import io
import textwrap
from datetime import datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

import petgate
from petgate.errors import BadInput
from petgate.imaging.dicom import tags
from petgate.imaging.dicom.file import parsing, read_dataset
from petgate.imaging.dicom.folder import choose_pet, grid_of, redact_paths, series_in
from petgate.imaging.dicom.provenance import DERIVED_BY_PETGATE
from petgate.imaging.dicom.stack import stack_slices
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
    *("DigitalSignaturesSequence", "MACParametersSequence", "PixelData"),
)


def write_derived_series(volume: Volume, source: Path, out: Path) -> None:
    """Write SUVbw on the grid of the series in `source`, as a new series of the same patient and study.

    The values are stored as SUV (units GML), so no reader has to work out the decay again.
    """
    series = choose_pet(series_in(source), corrected=False)
    with redact_paths(source, [series]):
        stack = stack_slices(series)
        grid = grid_of(stack)
        if not volume.same_grid(grid):
            cause = f"its grid ({grid.describe_grid()}) is not the image's ({volume.describe_grid()})"
            raise BadInput(source, cause, "Name the series that the image was made from")
        if not np.isfinite(volume.array).all():
            raise BadInput(out, "the image holds values that are not finite", "Check the model and its input")
        voxels = grid.with_array(volume.array).as_stored()[0].T
        series_uid, now = uid.generate_uid(prefix=None), datetime.now()
        with writing(out.resolve(), EMPTY_FOLDER) as partial:
            partial.mkdir()
            for index, piece in enumerate(stack.slices):
                dataset = read_dataset(piece.path)
                with parsing(piece.path):
                    _make_new_instance(dataset, series_uid, now)
                    _describe(dataset, volume.provenance)
                    dataset.SeriesNumber = _SERIES_NUMBER_OFFSET + (series.number or 0) % 1_000_000
                    dataset.NumberOfSlices = len(stack.slices)
                    dataset.InstanceNumber = dataset.ImageIndex = index + 1
                    _store(dataset, voxels[index])
                    encoded = _encode(dataset)
                (partial / f"{index + 1:04d}.dcm").write_bytes(encoded)


def _make_new_instance(dataset: Dataset, series_uid: str, now: datetime) -> None:
    dataset.remove_private_tags()  # vendors keep scale factors there
    for name in _STALE:
        dataset.pop(name, None)
    reference = Dataset()
    reference.ReferencedSOPClassUID = dataset.get("SOPClassUID")
    reference.ReferencedSOPInstanceUID = dataset.get("SOPInstanceUID")
    dataset.SourceImageSequence = [reference]
    dataset.SOPClassUID = uid.PositronEmissionTomographyImageStorage
    dataset.SOPInstanceUID, dataset.SeriesInstanceUID = uid.generate_uid(prefix=None), series_uid
    dataset.InstanceCreationDate = dataset.ContentDate = f"{now:%Y%m%d}"
    dataset.InstanceCreationTime = dataset.ContentTime = f"{now:%H%M%S}"


def _describe(dataset: Dataset, provenance: Provenance) -> None:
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
    dataset.Units, dataset.SUVType = "GML", "BW"


def _store(dataset: Dataset, suv: NDArray[np.float32]) -> None:
    slope = f"{float(np.abs(suv).max()) / _LARGEST_STORED or 1:.8e}"
    dataset.RescaleSlope, dataset.RescaleIntercept = slope, "0"
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 16, 16, 15, 1
    stored = np.rint(suv.astype(np.float64) / float(slope)).astype("<i2")
    dataset.add_new("PixelData", "OW", stored.tobytes())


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
