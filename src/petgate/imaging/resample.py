"""Moving an image onto another grid, in patient coordinates."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from petgate.imaging.volume import Volume


def resample(volume: Volume, onto: Volume, outside: float = 0.0) -> Volume:
    """Interpolate linearly, averaging first where the target's voxels are the larger."""
    array = volume.array.astype(np.float32)
    if not volume.same_grid(onto):
        to_source = np.linalg.inv(volume.affine) @ onto.affine
        widths = np.maximum(np.rint(np.linalg.norm(to_source[:3, :3], axis=1)).astype(int), 1)
        array = ndimage.uniform_filter(array, list(widths), mode="nearest")
        covered = ndimage.affine_transform(
            np.ones(array.shape, np.uint8),
            to_source,
            output_shape=onto.array.shape,
            order=0,
            mode="grid-constant",
        )
        to_source[:3, 3] += np.where(widths % 2, 0.0, 0.5)  # a box of even width is half a voxel off centre
        array = ndimage.affine_transform(
            array, to_source, output_shape=onto.array.shape, order=1, mode="nearest"
        )
        array[covered == 0] = outside
    return replace(onto, array=array, provenance=volume.provenance)
