"""Whether a CT caught the diaphragm where its PET did.

If not, the scanner has corrected a layer of the abdomen as if it were lung, or the reverse, and the corrected
image is wrong there. That image cannot show by how much: without time of flight, the liver's edge in it
follows the CT's. The uncorrected image owes nothing to the CT.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petgate.imaging.body import AIR_HU
from petgate.quantify.outline import Spacing

#: From here on, the reference is wrong about the dome by more than the gate allows a model to be.
MISMATCH_MM = 9.0
_SHORTEST_COLUMN_MM, _RIM_MM, _LEAST_AREA_CM2 = 50.0, 10.0, 40.0
#: Denser than any lung.
_SOLID_HU = -150.0
#: An edge is a step up in one patch and down in another, by what lies under the lung.
_PATCH_MM = 35.0
_HEIGHTS_MM, _EDGE_MM, _FURTHEST_MM = np.arange(-48.0, 49.0), 4.0, 36.0
#: No patch counts for more than one with a step of this share, so that a tumour's edge has no say.
_LARGEST_STEP = 0.12


def dome_heights(lungs: NDArray[np.bool_], spacing_mm: Spacing) -> NDArray[np.float64]:
    """(x, y): the slice on which each column of an (x, y, z) mask stands; NaN where it is short, or cut."""
    lowest = lungs.argmax(axis=2)
    stands = (lungs.sum(axis=2) * spacing_mm[2] >= _SHORTEST_COLUMN_MM) & (lowest > 0)
    return np.where(stands, lowest - 0.5, np.nan)


def diaphragm_offset_mm(
    nac: NDArray[Any], ct_hu: NDArray[Any], lungs: NDArray[np.bool_], spacing_mm: Spacing
) -> float:
    """How far the lungs' base lies lower in the CT than in the PET, as after a deep breath.

    Args:
        nac: (x, y, z), not corrected for attenuation, on any scale.
        ct_hu: On the same grid.
        lungs: Likewise, as the CT shows them.
        spacing_mm: Along those axes.

    Returns:
        Millimetres, or NaN if the scan shows too little of the diaphragm.
    """
    domes, rim = dome_heights(lungs, spacing_mm), round(_RIM_MM / spacing_mm[0]) or 1
    inner = ndimage.binary_erosion(np.isfinite(domes), iterations=rim)
    x, y = np.nonzero(inner)
    z = domes[x, y][:, None] + _HEIGHTS_MM / spacing_mm[2]
    seen = (z[:, 0] >= 0) & (z[:, -1] <= nac.shape[2] - 1)
    # A mass or the heart just above the dome has a far steeper edge than the diaphragm, and spills sideways.
    above = np.rint(z[:, _HEIGHTS_MM > _RIM_MM]).astype(int).clip(0, nac.shape[2] - 1)
    blocked = np.zeros(inner.shape, bool)
    blocked[x, y] = (ct_hu[x[:, None], y[:, None], above] > _SOLID_HU).any(axis=1)
    seen &= ~ndimage.binary_dilation(blocked, iterations=rim)[x, y]
    if seen.sum() * spacing_mm[0] * spacing_mm[1] / 100 < _LEAST_AREA_CM2:
        return math.nan
    x, y, z = x[seen], y[seen], z[seen]
    points = np.broadcast_arrays(x[:, None], y[:, None], z)
    patches = np.unique(np.c_[x, y] * spacing_mm[:2] // _PATCH_MM, axis=0, return_inverse=True)[1].ravel()
    members = patches == np.arange(patches.max() + 1)[:, None]
    sizes = members.sum(axis=1)

    def edge_mm(image: NDArray[Any], air: float) -> float:
        columns = ndimage.map_coordinates(image, points, np.float64, order=1).clip(min=air) - air
        return _steepest_mm(members @ columns / sizes[:, None], sizes)

    return edge_mm(nac, 0) - edge_mm(ct_hu, AIR_HU)


def _steepest_mm(profiles: NDArray[np.float64], weights: NDArray[Any]) -> float:
    """The height at which profiles of (patch, height) rise or fall most."""
    slopes = ndimage.gaussian_filter1d(profiles, _EDGE_MM, order=1, mode="nearest")
    levels = np.median(profiles, axis=1) + np.median(profiles) + 1e-9
    squares = 2 * math.pi * (slopes.T * _EDGE_MM / levels) ** 2
    energy = squares / np.maximum(squares.max(axis=0), _LARGEST_STEP**2) @ weights
    return float(_HEIGHTS_MM[np.where(np.abs(_HEIGHTS_MM) <= _FURTHEST_MM, energy, 0).argmax()])
