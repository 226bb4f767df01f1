"""How closely a prediction follows its reference inside one volume of interest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Agreement:
    me: float  # per cent; positive when the prediction reads low
    nmse: float  # per cent
    psnr: float  # dB against the reference's own peak in the VOI; +inf for identical values
    ncc: float  # Pearson; NaN where either image is flat


def agreement(reference: NDArray[Any], prediction: NDArray[Any]) -> Agreement:
    """Compare two images, in float64.

    Args:
        reference, prediction: (n,) values of the same voxels, in one unit such as SUV.
    """
    r, p = np.asarray(reference, np.float64), np.asarray(prediction, np.float64)
    error = r - p
    total_error, squared_error = error.sum(), error @ error
    r_centred, p_centred = r - r.mean(), np.subtract(p, p.mean(), out=error)
    with np.errstate(divide="ignore", invalid="ignore"):
        return Agreement(
            me=float(100 * total_error / r.sum()),
            nmse=float(100 * squared_error / (r @ r)),
            psnr=float(10 * np.log10(r.max() ** 2 / (squared_error / r.size))),
            ncc=float(r_centred @ p_centred / np.sqrt((r_centred @ r_centred) * (p_centred @ p_centred))),
        )
