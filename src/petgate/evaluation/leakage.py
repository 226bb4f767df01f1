"""What a model learned from, recorded so that a hold-out can be checked against it without naming anyone."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from petgate import hashing
from petgate.cohort.manifest import Scan
from petgate.cohort.sketch import Sketch, SketchIndex, repeats, sketch
from petgate.cohort.study import Study
from petgate.settings import Record

#: A scan and the sketches of its PET images.
Sketched = tuple[Scan, Sequence[Sketch]]


class Seen(Record):
    """The training and validation scans. IDs are salted and hashed slowly, since they are short."""

    salt: str
    patients: tuple[str, ...]
    images: tuple[Sketch, ...]
    pretraining_patients: tuple[str, ...] = ()  # simulated, so in plain text

    @classmethod
    def of(cls, scans: Sequence[Sketched]) -> "Seen":
        images = tuple(image for _, sketches in scans for image in sketches)
        # Not random: the same training must give the same files.
        salt = hashing.of_record([image.digest for image in images])[:32]
        patients = {_conceal(identity, salt) for identity in {scan.identity for scan, _ in scans}}
        return cls(salt=salt, patients=tuple(sorted(patients)), images=images)

    def after_pretraining(self, patients: Sequence[str]) -> "Seen":
        return self.model_copy(update={"pretraining_patients": tuple(patients)})


@dataclass(frozen=True)
class Overlap:
    """Lines of the cohort whose scans are not fresh evidence. None where the training set is unknown."""

    shared_patients: tuple[int, ...] | None = None
    shared_images: tuple[int, ...] | None = None
    repeated: tuple[int, ...] = ()


def sketch_study(study: Study) -> Sketched:
    return study.scan, [sketch(image.array) for image in (study.nac, study.ac) if image]


def find_overlap(holdout: Sequence[Sketched], seen: Seen | None) -> Overlap:
    repeated = tuple(sorted(repeats((scan.line, images) for scan, images in holdout)))
    if seen is None:
        return Overlap(repeated=repeated)
    index: SketchIndex[None] = SketchIndex()
    for image in seen.images:
        index.add(None, image)
    identities = {scan.identity for scan, _ in holdout}
    known = {identity for identity in identities if _conceal(identity, seen.salt) in seen.patients}
    known |= identities.intersection(seen.pretraining_patients)
    return Overlap(
        shared_patients=tuple(scan.line for scan, _ in holdout if scan.identity in known),
        shared_images=tuple(scan.line for scan, images in holdout if any(map(index.copies_of, images))),
        repeated=repeated,
    )


def _conceal(identity: str, salt: str) -> str:
    return hashlib.scrypt(identity.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=16).hex()
