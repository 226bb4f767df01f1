"""Recognising a training patient or image in a hold-out, without naming anyone.

Noise makes a voxel differ from its neighbours in a pattern that belongs to one acquisition. A signature
keeps the sign of that noise at four points of each slice, which shows nothing of the patient. The points are
placed by the slice's own uptake, so they survive renaming, rescaling, cropping and saving anew.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field
from scipy import ndimage

from petgate import hashing
from petgate.cohort.manifest import Scan, identity_of, likely_identity_of
from petgate.cohort.study import Study
from petgate.settings import Record, if_known
from petgate.workers import threads

_Key = TypeVar("_Key")

#: A fourth difference along the body leaves the noise, and little of the anatomy.
_TAPS = np.array([1, -4, 6, -4, 1])
#: Front and back of a slice's centre of uptake, in SDs of that uptake.
_PLACES = np.array([-0.9, -0.3, 0.3, 0.9])
#: Differences below this share of the uptake are rounding. A noise-free image has a digest but no signs.
_FLAT = 1e-4
_UNKNOWN = "-"
_SHINGLE_SLICES = 5
_FEWEST_SLICES = 24
_SAME_BITS = 0.92


class ImageSignature(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    digest: str  # of the voxels themselves
    #: One hexadecimal digit a slice: a bit for each of the four points. `lineage.json` uses the alias.
    noise_signs: str = Field(alias="wobbles")


def image_signature(pet: NDArray[Any]) -> ImageSignature:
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
    noise = np.tensordot(_TAPS, values, 1)
    digits = 2 ** np.arange(len(_PLACES)) @ (noise > 0)
    known = (np.abs(noise) > _FLAT * np.abs(values).sum(axis=0)).sum(axis=0) >= 3
    return ImageSignature(
        digest=digest,
        wobbles="".join(f"{d:x}" if k else _UNKNOWN for d, k in zip(digits, known, strict=True)),
    )


class SignatureIndex(Generic[_Key]):
    """Finds copies by short runs of slices that they share, without comparing every pair."""

    def __init__(self) -> None:
        self._by_digest: dict[str, list[_Key]] = defaultdict(list)
        self._by_shingle: dict[str, list[tuple[_Key, str, int]]] = defaultdict(list)

    def add(self, key: _Key, image: ImageSignature) -> None:
        self._by_digest[image.digest].append(key)
        for start, shingle in _shingles(image.noise_signs):
            self._by_shingle[shingle].append((key, image.noise_signs, start))

    def copies_of(self, image: ImageSignature) -> set[_Key]:
        alignments = {
            (key, noise_signs, theirs - ours)
            for ours, shingle in _shingles(image.noise_signs)
            for key, noise_signs, theirs in self._by_shingle.get(shingle, ())
        }
        alike = {
            key for key, noise_signs, shift in alignments if _alike(image.noise_signs, noise_signs, shift)
        }
        return alike | set(self._by_digest.get(image.digest, ()))


def repeats(scans: Iterable[tuple[int, Sequence[ImageSignature]]]) -> dict[int, int]:
    """For each numbered scan that holds a copy of an earlier scan's image, the first such scan."""
    index: SignatureIndex[int] = SignatureIndex()
    found = {}
    for number, images in scans:
        if earlier := [other for image in images for other in index.copies_of(image)]:
            found[number] = min(earlier)
        for image in images:
            index.add(number, image)
    return found


def _shingles(noise_signs: str) -> Iterator[tuple[int, str]]:
    for start in range(len(noise_signs) - _SHINGLE_SLICES + 1):
        if _UNKNOWN not in (shingle := noise_signs[start : start + _SHINGLE_SLICES]):
            yield start, shingle


def _alike(ours: str, theirs: str, shift: int) -> bool:
    pairs = zip(ours[max(-shift, 0) :], theirs[max(shift, 0) :], strict=False)
    differing = [(int(a, 16) ^ int(b, 16)).bit_count() for a, b in pairs if _UNKNOWN not in (a, b)]
    enough = max(_FEWEST_SLICES, min(len(ours), len(theirs)) // 3)
    return len(differing) >= enough and 1 - sum(differing) / (4 * len(differing)) >= _SAME_BITS


#: A scan and the signatures of its PET images.
ScanSignatures = tuple[Scan, Sequence[ImageSignature]]
#: Of a model that was trained elsewhere: whether anyone has said on whom.
Basis = Literal["declared", "undeclared"]


class TrainingRecord(Record):
    """The training and validation scans. IDs are salted and hashed slowly, since they are short."""

    salt: str
    patients: tuple[str, ...]
    images: tuple[ImageSignature, ...]
    pretraining_patients: tuple[str, ...] = ()  # simulated, so in plain text
    basis: Basis | None = if_known()

    @classmethod
    def of(
        cls,
        scans: Sequence[ScanSignatures],
        pretraining_patients: Sequence[str] = (),
        basis: Basis | None = None,
        model_sha256: str = "",
    ) -> "TrainingRecord":
        images = tuple(image for _, signatures in scans for image in signatures)
        # Not random: the same training must give the same files.
        salt = hashing.of_record([model_sha256, *(image.digest for image in images)])[:32]
        patients = {
            _conceal(identity, salt) for identity in {likely_identity_of(scan.patient) for scan, _ in scans}
        }
        return cls(
            salt=salt,
            patients=tuple(sorted(patients)),
            images=images,
            pretraining_patients=tuple(pretraining_patients),
            basis=basis,
        )

    def has(self, patient: str) -> bool:
        # Stored records hold an ID in either form.
        forms = {identity_of(patient), likely_identity_of(patient)} if self.patients else ()
        return any(_conceal(form, self.salt) in self.patients for form in forms)

    def with_pseudonyms(self, source_ids: Mapping[str, Sequence[str] | None]) -> "TrainingRecord":
        """A recipe declares patients by the hospital's IDs, and a cohort knows them by pseudonyms.

        Args:
            source_ids: By pseudonym, the IDs that may be that person's; None where the key does not say.
        """
        if self.basis != "declared" or not self.patients:
            return self
        found = [name for name, ids in source_ids.items() if any(map(self.has, ids or ()))]
        patients = (*self.patients, *(_conceal(likely_identity_of(name), self.salt) for name in found))
        basis = "undeclared" if None in source_ids.values() else self.basis
        return self.model_copy(update={"patients": patients, "basis": basis})


@dataclass(frozen=True)
class Overlap:
    """Lines of the cohort whose scans are not fresh evidence. None where the training set is unknown."""

    shared_patients: tuple[int, ...] | None = None
    shared_images: tuple[int, ...] | None = None
    repeated: tuple[int, ...] = ()


def signatures_of(study: Study) -> ScanSignatures:
    """Of the PET images that were read."""
    return study.scan, [image_signature(image.array) for image in (study.nac, study.ac) if image]


def find_overlap(holdout: Sequence[ScanSignatures], training: TrainingRecord | None) -> Overlap:
    repeated = tuple(sorted(repeats((scan.line, images) for scan, images in holdout)))
    if training is None:
        return Overlap(repeated=repeated)
    index: SignatureIndex[None] = SignatureIndex()
    for image in training.images:
        index.add(None, image)
    identities = list({scan.identity for scan, _ in holdout})
    with threads() as workers:
        known = set(compress(identities, workers.map(training.has, identities)))
    known.update(training.pretraining_patients)
    patients = tuple(scan.line for scan, _ in holdout if scan.identity in known)
    images = tuple(scan.line for scan, images in holdout if any(map(index.copies_of, images)))
    if training.basis == "undeclared":  # what is found counts, but to find nothing shows nothing
        return Overlap(patients or None, images or None, repeated)
    return Overlap(patients, images, repeated)


@lru_cache(maxsize=4096)
def _conceal(identity: str, salt: str) -> str:
    return hashlib.scrypt(identity.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=16).hex()
