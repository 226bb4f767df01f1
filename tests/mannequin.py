"""A supine figure of ellipses in any build and on any grid, whose face and skin are known exactly."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st
from scipy import ndimage

from petgate.imaging.volume import Volume


@dataclass(frozen=True, eq=False)
class Mannequin:
    ac: Volume
    body: np.ndarray
    lungs: np.ndarray
    face: np.ndarray
    abdomen: np.ndarray


def mannequin(seed):
    random = np.random.default_rng(seed)
    spacing_mm = np.array([random.uniform(6, 10)] * 2 + [random.uniform(12, 20)])
    # From the middle of the head, with axes to the right, front and head.
    spans = zip((-290, -200, -620), (290, 200, 320), spacing_mm, random.uniform(-15, 15, 3), strict=True)
    size = random.uniform(0.8, 1.1)
    x, y, z = np.ix_(*((np.arange(low, high, mm) + shift) / size for low, high, mm, shift in spans))

    def within(*parts):
        return sum(np.square(part) for part in parts) <= 1

    head = within(x / 75, y / 95, z / 115)
    body = head | within(x / 55, (y + 20) / 55) & (z > -200) & (z < 0)
    body = body | within(x / random.uniform(140, 190), (y + 10) / random.uniform(90, 130)) & (z <= -200)
    if random.random() < 0.5:  # raised arms, which meet above the head
        body |= within((abs(x) - 140 + np.maximum(z, 0) / 2) / 38, y / 38) & (z > -220) & (z < 250)
    lungs = within((abs(x) - 70) / 50, (y + 10) / 65, (z + 330) / 110)
    suv = random.uniform(0.5, 1) * body * np.where(lungs, 0.5, 1)
    suv[within(x / 60, y / 75, (z - 40) / 55)] = random.uniform(4, 10)
    suv = ndimage.gaussian_filter(suv, 3 / spacing_mm) * random.gamma(100, 0.01, suv.shape)
    ac = Volume(suv.astype(np.float32), np.diag([*spacing_mm, 1]))
    return Mannequin(ac, body, lungs, head & (y > 15), body & (z < -500))


SEEDS = st.integers(0, 2**32 - 1)
