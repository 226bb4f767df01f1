"""`petgate pretrain`, the files that it writes, and those that are shipped."""

import json
from dataclasses import replace
from zipfile import ZipFile

import numpy as np
import phantoms
import pytest
from commands import petgate
from safetensors.numpy import save_file

from petgate.cohort.leakage import TrainingRecord, find_overlap
from petgate.cohort.manifest import Scan
from petgate.errors import BadInput
from petgate.models.paper.kind import PAPER_MODELS, network_and_weights
from petgate.models.paper.training import fit_preprocessing, train_paper
from petgate.models.physics.model import new_network
from petgate.models.training import Pair
from petgate.models.weights import SHIPPED, SHIPPED_FEPU, SHIPPED_PHYSICS, read_patients, read_record
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner
from petgate.workflows.workspace import Workspace, read_recipe


def test_all_shipped_weights_together_are_under_15_mb():
    assert {file.stem for file in SHIPPED.iterdir()} == {*PAPER_MODELS, "physics", "fepu"}
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 15_000_000


def test_the_shipped_models_learned_only_from_patients_that_no_cohort_can_hold():
    patients = [patient for file in SHIPPED.glob("*.safetensors") for patient in read_patients(file)]
    assert {patient.rstrip("0123456789") for patient in patients} == {"sim0-p"}
    seen = TrainingRecord.model_validate(json.loads(ZipFile(SHIPPED_FEPU).read("lineage.json"))["seen"])
    holdout = [(Scan(name, line=line), []) for line, name in enumerate(["sim0-t07", "SIM0-P07"], 2)]
    for record in (seen, TrainingRecord.of([], read_patients(SHIPPED_PHYSICS))):
        assert find_overlap(holdout, record).shared_patients == (3,)


@pytest.fixture(scope="module")
def pair():
    exam = simulate_exam((3,), 1, Scanner(96, 5.5, 6.5, tof_ps=380))
    return Pair(*(image[:, :, 60:84].copy() for image in (exam.nac, exam.ac)), exam.spacing_mm)


@pytest.mark.parametrize("name", PAPER_MODELS)
def test_the_demos_recipe_starts_from_weights_that_already_correct_a_new_patient(name, pair, tmp_path):
    recipe = replace(read_recipe(Workspace.template(), name).settings, iterations=1, learning_rate=1e-9)
    weights = network_and_weights(recipe, tmp_path)[1]
    model, _ = train_paper(recipe, [pair], [], 0, tmp_path / "checkpoint", weights=weights)
    assert np.sum((model.correct(pair.nac, pair.spacing_mm) - pair.ac) ** 2) < 0.04 * np.sum(pair.ac**2)


def test_weights_keep_their_knees_unless_a_sites_images_are_in_another_unit(pair):
    weights = SHIPPED / "unet.safetensors"
    nac_suv, ac_suv = read_record(weights)["knees_suv"]
    usual, other = (fit_preprocessing([replace(pair, nac=unit * pair.nac)], weights) for unit in (1, 100))
    assert (usual.nac_knee_suv, usual.ac_knee_suv, other.ac_knee_suv) == (nac_suv, ac_suv, ac_suv)
    assert other.nac_knee_suv == pytest.approx(100 * nac_suv, rel=0.5)


def test_weights_of_another_width_or_an_earlier_design_are_refused_with_the_remedy(tmp_path):
    recipe = replace(read_recipe(Workspace.template(), "unet").settings, width=4)
    with pytest.raises(BadInput, match=r"unet\.safetensors: .*width.*petgate pretrain"):
        train_paper(
            recipe, [Pair.of(phantoms.study())], [], 0, tmp_path / "c", weights=SHIPPED / "unet.safetensors"
        )
    save_file({}, tmp_path / "earlier.safetensors", {"petgate": '{"format": 1, "patients": ["sim0-p01"]}'})
    with pytest.raises(BadInput, match=r"earlier design.*petgate pretrain"):
        read_patients(tmp_path / "earlier.safetensors")


def test_pretrain_writes_weights_that_a_recipe_or_a_longer_run_can_start_from(tmp_path, thin_slabs):
    def pretrain(out, *options):
        return petgate(
            "pretrain", out, "--patients", 2, "--iterations", 1, "--scans", "scans", *options, cwd=tmp_path
        )

    assert pretrain("mine.pt").status == pretrain("fepu.zip", "--model", "fepu").status == 2
    assert pretrain("mine.safetensors", "--anatomy-iterations", 1).status == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.safetensors", "scans"]
    assert read_patients(tmp_path / "mine.safetensors") == ["sim0-p01", "sim0-p02"]
    network = new_network(0, tmp_path / "mine.safetensors")
    assert network.timed.unet.head.weight.any() or network.untimed.unet.head.weight.any()

    assert pretrain("gan.safetensors", "--model", "gan").status == 0
    assert pretrain("longer.safetensors", "--model", "gan", "--start", "gan.safetensors").status == 0
    assert read_patients(tmp_path / "longer.safetensors") == [f"sim0-p0{number}" for number in range(1, 5)]
    assert len(list(tmp_path.glob("scans/*/*"))) == 4
