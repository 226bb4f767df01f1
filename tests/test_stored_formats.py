"""Files as first released, made from simulated scans. They must always open, and give the same numbers."""

import shutil
from pathlib import Path

import numpy as np
import phantoms
import pytest

from petgate.errors import BadInput
from petgate.evaluation.attenuation.verdict import AttenuationVerdict
from petgate.evaluation.fepu.verdict import FepuVerdict
from petgate.evaluation.lineage import Lineage
from petgate.evaluation.verdict import read_verdict
from petgate.imaging.volume import Volume
from petgate.models.attenuation.model import AttenuationModel
from petgate.models.attenuation.physics.recipe import SHIPPED_WEIGHTS
from petgate.models.fepu.images import prepare
from petgate.models.fepu.storage import load_model
from petgate.registry.history import Entry
from petgate.simulation.exam import simulate_exam
from petgate.simulation.scanner import Scanner

FIRST = Path(__file__).parent / "stored" / "format-1"


@pytest.mark.parametrize(
    ("name", "total", "voxel"), [("unet", 10066.271, 3.41954), ("cyclegan", 9886.133, 3.372799)]
)
def test_an_attenuation_model_gives_the_image_that_it_gave_when_released(name, total, voxel):
    image = AttenuationModel.load(FIRST / name).correct(phantoms.study().nac.array, (5.0, 5.0, 5.0))
    assert (image.sum(), image[7, 9, 29]) == pytest.approx((total, voxel), rel=1e-4)
    assert len(Lineage.load(FIRST / name).seen.patients) == 2


@pytest.mark.parametrize(
    ("sample", "weights", "total", "voxel"),
    [
        ("format-2/slabs", FIRST / "cyclegan" / "weights.safetensors", 9886.94, 3.37206),
        ("format-2/physics", FIRST.parent / "format-2/physics/weights.safetensors", 4461.95, 3.07483),
        # Should other weights ever be shipped, keep these beside the sample.
        ("format-3/physics", SHIPPED_WEIGHTS, 5026.80, 3.82891),
    ],
)
def test_a_later_model_gives_the_image_that_it_gave_when_released(sample, weights, total, voxel, tmp_path):
    shutil.copy(FIRST.parent / sample / "model.json", tmp_path)
    shutil.copy(weights, tmp_path / "weights.safetensors")
    image = AttenuationModel.load(tmp_path).correct(phantoms.study().nac.array, (5.0, 5.0, 5.0))
    assert (image.sum(), image[7, 9, 29]) == pytest.approx((total, voxel), rel=1e-3)


def test_a_fepu_model_still_finds_a_brain():
    exam = simulate_exam((3,), 1, Scanner(48, 11.0, 12.0))
    labelling = load_model(FIRST / "fepu").label(prepare(Volume(exam.ac, np.diag([*exam.spacing_mm, 1]))))
    assert np.mean(labelling.paint(exam.ac.shape)[exam.organs == 2] == 2) > 0.8


@pytest.mark.parametrize(("name", "kind"), [("unet", AttenuationVerdict), ("fepu", FepuVerdict)])
def test_a_verdict_opens_whole_and_a_newer_format_is_refused(name, kind, tmp_path):
    text = (FIRST / f"{name}-verdict.json").read_text()
    assert read_verdict(FIRST / f"{name}-verdict.json", kind).model_dump_json(indent=2) + "\n" == text
    (tmp_path / "verdict.json").write_text(text.replace('"format": 1', '"format": 99'))
    with pytest.raises(BadInput, match="newer petgate"):
        read_verdict(tmp_path / "verdict.json", kind)


def test_history_entries_open_whole():
    lines = (FIRST / "history.jsonl").read_text().splitlines()
    assert [Entry.model_validate_json(line).model_dump_json() for line in lines] == lines
