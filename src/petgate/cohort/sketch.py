"""Recognising an image by its content, after renaming, rescaling, cropping or saving it anew.

Noise makes a voxel wobble about its neighbours in a pattern that belongs to one acquisition. A sketch keeps
the sign of that wobble at four points of each slice, which shows nothing of the patient. The points are
placed by the slice's own uptake, so they do not depend on the grid.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Key = TypeVar("Key")

#: A fourth difference along the body leaves the noise, and little of the anatomy.
_TAPS = np.array([1, -4, 6, -4, 1])
#: Front and back of a slice's centre of uptake, in SDs of that uptake.
_PLACES = np.array([-0.9, -0.3, 0.3, 0.9])
#: Wobbles below this share of the uptake are rounding. A noise-free image has a digest but no sketch.
_FLAT = 1e-4
_UNKNOWN = "-"
_SHINGLE_SLICES = 5
_FEWEST_SLICES = 24
_SAME_BITS = 0.92


@dataclass(frozen=True)
class Sketch:
    digest: str  # of the voxels themselves
    wobbles: str  # one hexadecimal digit a slice: a bit for each of the four points


def sketch(pet: NDArray[Any]) -> Sketch:
    voxels = np.ascontiguousarray(pet, np.float32)
    digest = hashlib.sha256(voxels.data).hexdigest()
    # Squaring puts the weight inside the body, so that cropping the air away changes nothing.
    by_x, by_y = (np.einsum(f"xyz,xyz->{axis}z", voxels, voxels, dtype=np.float64) for axis in "xy")
    slices = np.arange(len(_TAPS) // 2, voxels.shape[2] - len(_TAPS) // 2)
    by_x, by_y = (sums[:, slices] / np.maximum(sums[:, slices].sum(axis=0), 1e-300) for sums in (by_x, by_y))
    x, y = np.arange(len(by_x)), np.arange(len(by_y))
    centre_x, centre_y = x @ by_x, y @ by_y
    spread_y = np.sqrt(np.maximum(y**2 @ by_y - centre_y**2, 0))
    along = (np.arange(len(_TAPS)) - len(_TAPS) // 2)[:, None, None] + slices
    points = np.broadcast_arrays(centre_x, centre_y + _PLACES[:, None] * spread_y, along)
    values = ndimage.map_coordinates(voxels, points, np.float64, order=1)
    wobble = np.tensordot(_TAPS, values, 1)
    digits = 2 ** np.arange(len(_PLACES)) @ (wobble > 0)
    known = (np.abs(wobble) > _FLAT * np.abs(values).sum(axis=0)).sum(axis=0) >= 3
    return Sketch(digest, "".join(f"{d:x}" if k else _UNKNOWN for d, k in zip(digits, known, strict=True)))


class SketchIndex(Generic[Key]):
    """Finds copies by short runs of slices that they share, without comparing every pair."""

    def __init__(self) -> None:
        self._by_digest: dict[str, list[Key]] = defaultdict(list)
        self._by_shingle: dict[str, list[tuple[Key, str, int]]] = defaultdict(list)

    def add(self, key: Key, image: Sketch) -> None:
        self._by_digest[image.digest].append(key)
        for start, shingle in _shingles(image.wobbles):
            self._by_shingle[shingle].append((key, image.wobbles, start))

    def copies_of(self, image: Sketch) -> set[Key]:
        alignments = {
            (key, wobbles, theirs - ours)
            for ours, shingle in _shingles(image.wobbles)
            for key, wobbles, theirs in self._by_shingle.get(shingle, ())
        }
        alike = {key for key, wobbles, shift in alignments if _alike(image.wobbles, wobbles, shift)}
        return alike | set(self._by_digest.get(image.digest, ()))


def repeats(scans: Iterable[tuple[int, Sequence[Sketch]]]) -> dict[int, int]:
    """For each numbered scan that holds a copy of an earlier scan's image, the first such scan."""
    index: SketchIndex[int] = SketchIndex()
    found = {}
    for number, images in scans:
        if earlier := [other for image in images for other in index.copies_of(image)]:
            found[number] = min(earlier)
        for image in images:
            index.add(number, image)
    return found


def _shingles(wobbles: str) -> Iterator[tuple[int, str]]:
    for start in range(len(wobbles) - _SHINGLE_SLICES + 1):
        if _UNKNOWN not in (shingle := wobbles[start : start + _SHINGLE_SLICES]):
            yield start, shingle


def _alike(ours: str, theirs: str, shift: int) -> bool:
    pairs = zip(ours[max(-shift, 0) :], theirs[max(shift, 0) :], strict=False)
    differing = [(int(a, 16) ^ int(b, 16)).bit_count() for a, b in pairs if _UNKNOWN not in (a, b)]
    enough = max(_FEWEST_SLICES, min(len(ours), len(theirs)) // 3)
    return len(differing) >= enough and 1 - sum(differing) / (4 * len(differing)) >= _SAME_BITS
