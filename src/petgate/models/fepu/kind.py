"""FEPU labelling as a kind of model."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydantic import Field, PositiveFloat

from petgate.cohort.manifest import Scan
from petgate.imaging.labels import ORGANS, Organ
from petgate.imaging.read import read_labels
from petgate.models.model import Kind, Model, Trained, TrainingJob
from petgate.settings import Record
from petgate.workers import OnProgress, quietly


class FepuRecipe(Record):
    atlases: int = Field(default=5, ge=1, le=30)
    #: The size of each codebook of HOG descriptors; fewer if the training set has few.
    words: int = Field(default=1500, ge=2, le=10_000)
    #: Folds by patient, which choose C, gamma and both levels of weights.
    folds: int = Field(default=4, ge=2, le=20)
    costs: tuple[PositiveFloat, ...] = Field(default=(5.0, 30.0), min_length=1)
    #: As multiples of one over the mean squared distance between two regions' features.
    gammas: tuple[PositiveFloat, ...] = Field(default=(1.5, 4.0), min_length=1)
    #: A region is called an organ only with at least this probability.
    least_probability: float = Field(default=0.65, ge=0, lt=1)


def _lacking(scans: Sequence[Scan]) -> str | None:
    has_liver, has_truth = False, any(scan.regions for scan in scans)
    for organs in (read_labels(scan.organs).array for scan in scans if scan.organs):
        has_liver |= Organ.LIVER in organs
        has_truth |= bool(np.isin(organs, ORGANS).any())
        if has_liver and has_truth:
            return None
    return "masks of the brain, heart, kidneys or bladder" if has_liver else "a liver mask"


def _train(job: TrainingJob) -> Trained:
    """Validation patients are not fitted to: they are for `evaluate --split validation`."""
    from petgate.models.fepu.model import save_fepu
    from petgate.models.fepu.training import TrainingScan, choose_atlases, train_fepu

    scans = job.split("train")
    patients = list(dict.fromkeys(scan.patient for scan in scans))

    def prepared(report: OnProgress) -> Iterator[TrainingScan]:
        for done, study in enumerate(job.read(scans), 1):
            yield TrainingScan.of(study, patients.index(study.scan.patient))
            report(done, len(scans))

    atlases = choose_atlases(prepared(quietly), job.recipe.atlases)
    model, record = train_fepu(prepared(job.report), atlases, job.recipe, job.seed)
    save_fepu(model, job.folder)
    return Trained([{"iteration": 0, **record}])


def _load(folder: Path) -> Model:
    from petgate.models.fepu.model import load_fepu

    return load_fepu(folder)


KIND = Kind(
    task="fepu",
    recipe=FepuRecipe,
    columns=("ac", "ct", "organs", "lesions", "regions"),
    libraries=("scikit-learn", "scikit-image"),
    train=_train,
    load=_load,
    pretraining="petgate.models.fepu.pretraining",
    takes_profile=True,
    keeps_images=True,
    lacking=_lacking,
)
