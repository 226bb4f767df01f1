"""NIfTI files in and out."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import apply_read_scaling
from nibabel.wrapstruct import WrapStructError
from numpy.typing import NDArray
from pydantic import BaseModel

from petgate.errors import BadInput
from petgate.imaging.volume import Provenance, Volume, require_within_limit

SUFFIXES = (".nii", ".nii.gz")
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres and microns; anything else is taken as millimetres
#: A quaternion in float32 loses about this much of a direction; forms that differ by more are at odds.
_FORM_TOLERANCE_MM = 0.05
_UNREADABLE = (
    ImageFileError,
    HeaderDataError,
    WrapStructError,
    OSError,
    EOFError,
    ValueError,
    zlib.error,
    cast(type[Exception], isal_zlib.error),  # which its stubs call an instance
)
_CHUNK_BYTES = 1 << 22
_DESCRIPTION_BYTES = 79
#: `descrip` is too short for all of a provenance. The rest is JSON in a comment extension that starts so.
_EXTENSION_START, _COMMENT = b'{"petgate":', 6


class _Extension(BaseModel):
    petgate: int = 1  # its format
    corrected: bool | None = None
    calibrated: bool | None = None
    tracer: str | None = None
    notes: tuple[str, ...] = ()
    scanner: str | None = None
    reconstruction: str | None = None
    tof: bool | None = None
    unknown: tuple[str, ...] = ()
    written_by: str | None = None  # the command, where a user named the file
    crc32: int | None = None  # of the voxels as that command wrote them


def read_nifti(path: Path) -> Volume:
    """Read one 3D image, in any orientation, with its scaling applied."""
    try:
        image = nib.load(path)
        if not isinstance(image, nib.Nifti1Image):
            raise ImageFileError("another format")
        _require_one_volume(image, path)
        array = _voxels(image, path)
        affine, provenance = _affine(image.header, path), _parse(image.header)
    except FileNotFoundError:
        raise BadInput(path, "no such file", "Check the path") from None
    except _UNREADABLE as error:
        raise BadInput(
            path,
            "it is damaged, cut short or not a NIfTI image",
            "Copy or export it again as .nii or .nii.gz",
        ) from error
    return Volume.from_stored(array.reshape(array.shape[:3]), affine, provenance, path)


def write_nifti(volume: Volume, path: Path, written_by: str | None = None) -> None:
    """Encode a volume in the axis order that it was read in, under a fresh header in its own data type.

    Args:
        volume: Its provenance goes into the header.
        path: A `.nii` or `.nii.gz` in a folder of `outputs.writing` or `outputs.scratch_folder`.
        written_by: The command's name, by which `is_output_of` knows the file again.
    """
    require_nifti_name(path)
    array, affine = volume.as_stored()
    image = nib.Nifti1Image(array, affine, dtype=array.dtype)
    image.set_sform(affine, code="scanner")
    image.set_qform(affine, code="scanner")
    if not np.allclose(image.get_qform(), affine, rtol=0, atol=_FORM_TOLERANCE_MM):
        image.set_qform(None)  # a quaternion cannot hold a sheared grid
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = _describe(volume.provenance).encode("ascii")
    in_descrip = asdict(_parse(image.header))
    facts = {name: value for name, value in asdict(volume.provenance).items() if value != in_descrip[name]}
    extension = _Extension(**facts, written_by=written_by, crc32=_crc32(volume) if written_by else None)
    if extension != _Extension():
        content = extension.model_dump_json(exclude_none=True).encode()
        image.header.extensions.append(nib.nifti1.Nifti1Extension(_COMMENT, content))
    path.parent.mkdir(parents=True, exist_ok=True)
    with _opened(path, "wb") as stream:
        image.to_stream(stream)


def read_provenance(path: Path) -> Provenance | None:
    """By the header alone; None for anything that is not a NIfTI file."""
    try:
        return _parse(nib.Nifti1Image.from_filename(path).header)
    except _UNREADABLE:
        return None


def is_output_of(command: str, path: Path, unsigned: Callable[[Provenance], bool]) -> bool:
    """Whether a file is as that command wrote it. One whose voxels a user has edited is the user's.

    Args:
        command: As given to `write_nifti`.
        path: Any file or folder.
        unsigned: Decides for an image of petgate's whose header names no command.
    """
    try:
        header = nib.Nifti1Image.from_filename(path).header
        extension = _extension(header)
        if extension.written_by is None:
            return _words(header) is not None and unsigned(_parse(header))
        return (extension.written_by, extension.crc32) == (command, _crc32(read_nifti(path)))
    except (*_UNREADABLE, BadInput):
        return False


def beside(path: Path, suffix: str) -> Path:
    """The file that goes with a NIfTI file, such as `pet.json` with `pet.nii.gz`."""
    require_nifti_name(path)
    return path.with_name(path.name[: path.name.lower().rindex(".nii")] + suffix)


def require_nifti_name(path: Path) -> None:
    if not path.name.lower().endswith(SUFFIXES):
        raise BadInput(path, "this is not the name of a NIfTI file", "End it in .nii.gz or .nii")


def _require_one_volume(image: nib.Nifti1Image, path: Path) -> None:
    require_within_limit(image.shape, path)
    if len(image.shape) < 3 or min(image.shape) < 1 or math.prod(image.shape[3:]) > 1:
        raise BadInput(path, f"its shape is {image.shape}, not one 3D volume", "Export one static frame")
    if image.get_data_dtype().kind not in "iuf":
        raise BadInput(path, "its voxels are colours or complex numbers", "Export the measured values")


def _voxels(image: Any, path: Path) -> NDArray[Any]:
    # nibabel would fill what the header claims and stop short of gzip's checksum. Reading to the end spends
    # memory only on data that exists, and notices a flipped bit.
    proxy = image.dataobj
    stored = np.empty(image.shape, proxy.dtype, order="F")
    raw = stored.reshape(-1, order="F").view(np.uint8).data
    with _opened(path, "rb") as stream:
        stream.seek(proxy.offset)
        for first in range(0, len(raw), _CHUNK_BYTES):
            if stream.readinto(chunk := raw[first : first + _CHUNK_BYTES]) < len(chunk):
                raise EOFError
        stream.read(_CHUNK_BYTES)
    return apply_read_scaling(stored, proxy.slope, proxy.inter)


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[Any]:
    """ISA-L's gzip is several times as fast as zlib's. The file holds neither its name nor the time."""
    with path.open(mode) as stream:
        packed = path.name.lower().endswith(".gz")
        with igzip.IGzipFile("", mode, 1, stream, mtime=0) if packed else nullcontext(stream) as opened:
            yield opened


def _affine(header: Any, path: Path) -> NDArray[np.float64]:
    forms = [form for form, code in (header.get_sform(coded=True), header.get_qform(coded=True)) if code]
    if not forms:
        raise BadInput(
            path,
            "it has neither a qform nor an sform, so left and right are unknown",
            "Convert it again from DICOM, keeping the orientation",
        )
    if not np.allclose(forms[0], forms[-1], equal_nan=True, rtol=0, atol=_FORM_TOLERANCE_MM):
        raise BadInput(
            path,
            "its qform and sform place the image differently",
            "Keep the right one and set the other's code to 0, or convert it again from DICOM",
        )
    scale = _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    return np.diag([scale, scale, scale, 1.0]) @ forms[0]


def _describe(provenance: Provenance) -> str:
    words = [
        "petgate",
        "simulated" if provenance.simulated else "",
        *provenance.notes,
        {True: "AC", False: "NAC", None: ""}[provenance.corrected],
        {True: "DCAL", False: "noDCAL", None: ""}[provenance.calibrated],
        f"tracer={provenance.tracer}" if provenance.tracer else "",
        f"unknown={','.join(provenance.unknown)}" if provenance.unknown else "",
    ]
    words = [word for word in words if word]
    while len(" ".join(words)) > _DESCRIPTION_BYTES:  # half a word would be read back as another word
        words.pop()
    return " ".join(words)


def _words(header: Any) -> list[str] | None:
    first, *words = header["descrip"].item().decode("ascii", "replace").split() or [""]
    return words if first == "petgate" else None


def _parse(header: Any) -> Provenance:
    if (words := _words(header)) is None:
        return Provenance()
    extension = _extension(header)
    tracers = [word.removeprefix("tracer=") for word in words if word.startswith("tracer=")]
    notes = [
        word for word in words if word not in ("simulated", "AC", "NAC", "DCAL", "noDCAL") and "=" not in word
    ]
    return Provenance(
        simulated="simulated" in words,
        corrected=True if "AC" in words else False if "NAC" in words else extension.corrected,
        calibrated=True if "DCAL" in words else False if "noDCAL" in words else extension.calibrated,
        tracer=tracers[0] if tracers else extension.tracer,
        notes=tuple(dict.fromkeys((*notes, *extension.notes))),
        scanner=extension.scanner,
        reconstruction=extension.reconstruction,
        tof=extension.tof,
        unknown=extension.unknown,
    )


def _extension(header: Any) -> _Extension:
    ours = [one.content for one in header.extensions if one.content.startswith(_EXTENSION_START)]
    return _Extension.model_validate_json(ours[0]) if ours else _Extension()


def _crc32(volume: Volume) -> int:
    crc32 = 0
    for first in range(0, len(volume.array), 16):  # in parts, since each is copied
        crc32 = isal_zlib.crc32(np.ascontiguousarray(volume.array[first : first + 16]).data, crc32)
    return crc32
