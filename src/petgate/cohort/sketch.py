"""Recognising an image by its content, after renaming, rescaling, cropping or saving it anew.

Noise makes each slice's moments wobble about their neighbours' in a pattern that belongs to one
acquisition. A sketch keeps only the signs of those wobbles, which show nothing of the patient.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

Key = TypeVar("Key")

_DIFFERENCE_ORDER = 6
#: Wobbles below this share of the moment are rounding. A noise-free image has no sketch, only a digest.
_FLAT = 1e-6
_UNKNOWN = "-"
_SHINGLE_SLICES = 5
_FEWEST_SLICES = 24
_SAME_BITS = 0.93


@dataclass(frozen=True)
class Sketch:
    digest: str  # of the voxels themselves
    wobbles: str  # one hexadecimal digit a slice: a bit for each of four moments


def sketch(pet: NDArray[Any]) -> Sketch:
    voxels = np.ascontiguousarray(pet, np.float32)
    digest = hashlib.sha256(voxels.data).hexdigest()
    # Squaring puts the weight inside the body, so that cropping the air away changes nothing.
    by_x, by_y = (np.einsum(f"xyz,xyz->{axis}z", voxels, voxels, dtype=np.float64) for axis in "xy")
    total = by_x.sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        x, y = np.arange(len(by_x)), np.arange(len(by_y))
        mean_x, mean_y = x @ by_x / total, y @ by_y / total
        moments = np.stack(
            [
                np.log(total),
                mean_y,
                np.log(x**2 @ by_x / total - mean_x**2),
                np.log(y**2 @ by_y / total - mean_y**2),
            ]
        )
        wobble = np.diff(moments, _DIFFERENCE_ORDER, axis=1)
    digits = 2 ** np.arange(4) @ (wobble > 0)
    known = (np.abs(wobble) > _FLAT * 2**_DIFFERENCE_ORDER).sum(axis=0) >= 3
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
