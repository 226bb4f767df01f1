"""One reader for each kind of image, whether it is a NIfTI file or a DICOM folder."""

from pathlib import Path

import numpy as np

from petgate.errors import BadInput
from petgate.imaging.nifti import read_nifti
from petgate.imaging.units import Units
from petgate.imaging.volume import Volume

#: Reconstructed labels are whole numbers to this tolerance; anything further off was interpolated.
_LABEL_TOLERANCE = 0.01
MAX_LABEL = 65_535


def read_pet(path: Path, corrected: bool | None = None) -> Volume:
    """A PET image in SUVbw, as float32.

    `corrected` only chooses among a folder's several PET series; what was read is in the provenance.
    """
    if path.is_dir():
        from petgate.imaging.dicom.images import read_pet_folder

        return read_pet_folder(path, corrected)
    volume = read_nifti(path)
    for units in Units:
        if set(units.notes) & set(volume.provenance.notes):
            raise BadInput(path, f"it is in {units.name}, not SUVbw", "Convert it again with --units suvbw")
    return volume.with_array(volume.array.astype(np.float32, copy=False))


def read_ct(path: Path) -> Volume:
    """A CT image in Hounsfield units."""
    if path.is_dir():
        from petgate.imaging.dicom.images import read_ct_folder

        return read_ct_folder(path)
    return read_nifti(path)


def read_labels(path: Path) -> Volume:
    """A NIfTI label map as uint16, also where it was stored as floats."""
    return as_labels(read_nifti(path), path)


def as_labels(volume: Volume, path: Path) -> Volume:
    labels = volume.array
    if labels.dtype.kind == "f":
        labels = np.rint(labels)
        if not np.abs(volume.array - labels).max() <= _LABEL_TOLERANCE:
            raise BadInput(
                path,
                "it holds values that are not whole numbers, so it is no label map",
                "Resample masks by nearest neighbour, or threshold a probability map",
            )
    if labels.min() < 0 or labels.max() > MAX_LABEL:
        raise BadInput(path, f"it holds labels outside 0 to {MAX_LABEL}", "Renumber them, with 0 for none")
    return volume.with_array(labels.astype(np.uint16))
