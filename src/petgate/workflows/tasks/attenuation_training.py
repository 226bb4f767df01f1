"""From a cohort's files to a trained attenuation model's."""

import shutil
from dataclasses import replace
from pathlib import Path

from petgate.cohort.manifest import Scan
from petgate.cohort.sketch import sketch
from petgate.cohort.study import on_grid, read_lesions, read_suv
from petgate.errors import BadInput
from petgate.evaluation.attenuation.plots import plot_curves
from petgate.evaluation.fitness import Domain, Traits
from petgate.evaluation.leakage import Seen
from petgate.imaging.ct import AIR_HU
from petgate.imaging.labels import connected_parts
from petgate.imaging.read import read_ct
from petgate.imaging.resample import resample
from petgate.imaging.volume import Volume
from petgate.models.attenuation.checkpoint import Curves
from petgate.models.attenuation.loop import Diverged
from petgate.models.attenuation.patch_model import OWN_NETWORK
from petgate.models.attenuation.patches import Pair
from petgate.models.attenuation.physics.pretrained import read_patients
from petgate.models.attenuation.physics.recipe import PhysicsRecipe
from petgate.models.attenuation.physics.training import NoAnatomy, train_physics
from petgate.models.attenuation.training import train
from petgate.workflows.tasks.task import Trained, TrainingJob


def train_attenuation(job: TrainingJob, named_file: Path | None) -> Trained:
    """`named_file` is the user's network, or the pretrained weights."""
    physics = isinstance(job.recipe, PhysicsRecipe)
    pretrained_on = read_patients(named_file) if physics and named_file else []
    pairs: dict[str | None, list[Pair]] = {"train": [], "validation": []}
    sketched, traits = [], []
    for scan in job.scans:
        assert scan.nac
        ac = read_suv(scan, "ac")
        nac = on_grid(read_suv(scan, "nac"), ac, scan.nac)
        pair = Pair(nac.array, ac.array, ac.spacing_mm)
        pairs[scan.split].append(_with_anatomy(pair, scan, ac) if physics else pair.without_air())
        sketched.append((scan, [sketch(nac.array), sketch(ac.array)]))
        traits.append(Traits.of(nac))
    try:
        fit = _fit_physics if physics else _fit_patches
        curves = fit(job, pairs["train"], pairs["validation"], named_file)
    except Diverged as error:
        raise BadInput(job.recipe_file, str(error), "Lower its learning_rate") from error
    domain, seen = Domain.spanning(traits, corrected=False), Seen.of(sketched)
    plot_curves(curves, job.name, domain.simulated, job.plot)
    return Trained(domain, seen.after_pretraining(pretrained_on), curves)


def _with_anatomy(pair: Pair, scan: Scan, ac: Volume) -> Pair:
    ct_hu = resample(read_ct(scan.ct), ac, outside=AIR_HU).array if scan.ct else None
    return replace(pair, ct_hu=ct_hu, lesions=connected_parts(read_lesions(scan, ac) > 0))


def _fit_physics(
    job: TrainingJob, training: list[Pair], validation: list[Pair], weights: Path | None
) -> Curves:
    try:
        model, curves = train_physics(
            job.recipe, training, validation, job.seed, job.checkpoint, weights, job.report
        )
    except NoAnatomy as error:
        cause = "it starts from nothing, and no training scan has a CT that lies on its PET"
        raise BadInput(job.recipe_file, cause, "Set pretrained: true, or add the CTs") from error
    model.save(job.folder)
    return curves


def _fit_patches(
    job: TrainingJob, training: list[Pair], validation: list[Pair], network: Path | None
) -> Curves:
    try:
        model, curves = train(job.recipe, training, validation, job.seed, job.checkpoint, network, job.report)
    except (RuntimeError, ValueError, TypeError, LookupError, AttributeError) as error:
        if network is None:
            raise
        raise BadInput(network, f"training it raised {error!r}", "Make it work for any batch size") from error
    model.save(job.folder)
    if network:
        shutil.copyfile(network, job.folder / OWN_NETWORK)
    return curves
