"""Small block phantoms whose right answers can be worked out on paper."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from petgate.cohort.leakage import Overlap
from petgate.cohort.manifest import Scan, write_cohort
from petgate.cohort.study import Study, as_visits
from petgate.evaluation.attenuation.rules import GATE
from petgate.evaluation.attenuation.scoring import VoiScorer, VoiScores
from petgate.imaging.nifti import write_nifti
from petgate.imaging.volume import Volume
from petgate.models.model import Prediction

ROOT = Path(__file__).parents[1]
DEFAULT = GATE.read_policy(ROOT / "evaluation" / "default.yaml")
SHAPE, VOXEL_MM = (28, 20, 40), 5.0
AFFINE = np.diag([VOXEL_MM] * 3 + [1.0])
#: Label, place and SUV.
ORGANS = (
    (1, np.s_[2:26, 2:18, :], 0.8),
    (3, np.s_[4:12, 5:15, 26:36], 0.4),
    (4, np.s_[14:19, 8:13, 26:31], 3.0),
    (5, np.s_[5:9, 5:9, 6:12], 4.0),
    (6, np.s_[19:23, 5:9, 6:12], 4.0),
    (7, np.s_[14:24, 5:15, 14:24], 2.2),
)
LESIONS = {1: np.s_[6:10, 8:12, 28:32], 2: np.s_[5:9, 12:16, 16:20]}


def study(patient=0, visit=1, lesion_suv=(9.0, 6.0), **cells):
    random = np.random.default_rng([patient, visit])
    organs, lesions, suv = np.zeros(SHAPE, np.uint16), np.zeros(SHAPE, np.uint16), np.zeros(SHAPE)
    for label, place, value in ORGANS:
        organs[place], suv[place] = label, value
    profile = np.array([0.6, 1.0, 1.0, 0.6])
    for (number, place), value in zip(LESIONS.items(), lesion_suv, strict=False):
        lesions[place], suv[place] = number, 1.6 * value * np.einsum("i,j,k", profile, profile, profile)
    ac = (suv * random.normal(1, 0.08, SHAPE)).astype(np.float32)
    x, y = np.meshgrid(np.linspace(-1, 1, SHAPE[0]), np.linspace(-1, 1, SHAPE[1]), indexing="ij")
    nac = (ac * (0.05 + 0.15 * (x**2 + y**2))[..., None]).astype(np.float32)
    body = {"sex": "M", "weight_kg": 80.0, "height_cm": 180.0, "line": 2 + 3 * patient + visit}
    scan = Scan(f"P{patient:02}", str(visit), "holdout", **body | cells)
    return Study(scan, Volume(ac, AFFINE), Volume(nac, AFFINE), organs, lesions)


def simulated(one):
    def marked(image):
        return image and replace(image, provenance=replace(image.provenance, simulated=True))

    return replace(one, ac=marked(one.ac), nac=marked(one.nac))


def holdout(patients=10, visits=1):
    return [study(patient, visit) for patient in range(patients) for visit in range(1, visits + 1)]


def scores_of(studies, predict, overlap=None, limits=DEFAULT.limits):
    """`predict(image, study)` may change the copy of the reference that it is given."""
    patients = [list(visits) for _, visits in groupby(studies, lambda one: one.scan.patient)]
    followed = [one for visits in patients for one in (as_visits(visits) if visits[1:] else visits)]
    images = (predict(one.ac.array.copy(), one) for one in studies)
    scored = [
        VoiScorer(one, limits).score(None if image is None else Prediction(image))
        for one, image in zip(followed, images, strict=True)
    ]
    return VoiScores.collect(scored, limits, overlap or Overlap((), ()))


def decision_on(studies, predict, overlap=None, limits=DEFAULT.limits):
    return GATE.decide(scores_of(studies, predict, overlap, limits))


def failures(decision):
    return {f"{check.rule}: {check.subject}" for check in decision.checks if check.outcome == "fail"}


def save_cohort(studies, folder):
    scans = []
    for number, one in enumerate(studies):
        images = {
            "nac": one.nac,
            "ac": one.ac,
            "organs": Volume(one.organs, one.ac.affine),
            "lesions": Volume(one.lesions, one.ac.affine),
        }
        paths = {column: folder / f"{number}-{column}.nii.gz" for column in images}
        for column, image in images.items():
            write_nifti(image, paths[column])
        scans.append(replace(one.scan, **paths))
    write_cohort(folder / "cohort.csv", scans)
    return folder / "cohort.csv"


def save_predictions(studies, folder, predict=lambda image, study: image):
    for one in studies:
        image = Volume(predict(one.ac.array.copy(), one), one.ac.affine)
        write_nifti(image, folder / f"{one.scan.patient}_{one.scan.visit}.nii.gz")
    return folder
