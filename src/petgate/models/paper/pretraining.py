"""Pretraining the paper's networks, and a user's own."""

from dataclasses import replace

import torch

from petgate.models.paper.kind import network_and_weights
from petgate.models.paper.training import PatchTrainer, fit_preprocessing
from petgate.models.pretraining import PretrainingJob
from petgate.models.training import Pair, run_loop
from petgate.workers import threads

_PATIENTS, _ITERATIONS = 1199, 8000
_SCANS_FOR_KNEES = 60
_LEARNING_RATE, _CHECKPOINT_EVERY = 1.5e-3, 500
#: A full iteration costs up to five times a paired one.
_PAIRED_ONLY_SHARE = 0.97


def pretrain(job: PretrainingJob) -> None:
    """With the recipe's network, objective, width and patches. All the scans are held in memory."""
    recipe = replace(
        job.recipe.settings,
        pretrained=False,
        iterations=job.iterations or _ITERATIONS,
        optimiser="muon",
        learning_rate=_LEARNING_RATE,
        schedule="cosine",
        paired_only_share=_PAIRED_ONLY_SHARE,
    )
    learned, held_back = job.split(_PATIENTS)

    def scan(number: int) -> Pair:
        return job.scan(number).without_air()

    with threads() as workers:
        training, validation = (list(workers.map(scan, numbers)) for numbers in (learned, held_back))
    preprocessing = replace(
        fit_preprocessing(training[:_SCANS_FOR_KNEES], job.start), spacing_mm=job.spacing_mm
    )
    torch.manual_seed(0)
    own_network, _ = network_and_weights(recipe, job.recipe.file.parent)
    trainer = PatchTrainer(recipe, preprocessing, training, validation, own_network, job.start)
    del training
    curves = run_loop(trainer, recipe.iterations, 0, job.checkpoint, _CHECKPOINT_EVERY, job.report)
    knees_suv = preprocessing.nac_knee_suv, preprocessing.ac_knee_suv
    job.save(trainer.networks, [*held_back, *learned], curves, knees_suv=knees_suv)
