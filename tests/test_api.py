import json
import re
import shutil
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import phantoms
import pytest
from commands import petgate as command
from gated_workspace import STUDIES
from hypothesis import given
from hypothesis import strategies as st

import petgate
from petgate.imaging.nifti import read_nifti, write_nifti
from petgate.imaging.volume import Provenance

pytestmark = pytest.mark.filterwarnings("ignore:Unknown of this scan", "ignore:It is marked unpromoted")
ONE = phantoms.study()
ARRAYS = {
    "reference": ONE.ac.array,
    "prediction": ONE.ac.array,
    "spacing_mm": (5, 5, 5),
    "organs": ONE.organs,
    "lesions": ONE.lesions,
}


@pytest.fixture
def here(gated, monkeypatch):
    assert command("promote", "close", cwd=gated).status == 0
    shutil.copy(gated / "data/0-nac.nii.gz", gated / "nac.nii.gz")
    monkeypatch.chdir(gated)
    return gated


def tilted(image, study=None):
    return image * np.linspace(0.8, 1.1, image.shape[2], dtype=np.float32)


@given(st.floats(0.5, 0.99), st.permutations([0, 1, 2]))
def test_a_gain_scores_as_on_paper_in_any_axis_order(gain, axes):
    reference, organs, lesions = (array.transpose(axes) for array in (ONE.ac.array, ONE.organs, ONE.lesions))
    table = petgate.score_arrays(
        reference, gain * reference, spacing_mm=(5, 4, 2), organs=organs, lesions=lesions > 0
    )
    assert list(table["voi"]) == [
        "body",
        "lung",
        "heart",
        "kidney_left",
        "kidney_right",
        "liver",
        "lesion",
        "lesion",
    ]
    np.testing.assert_allclose(table["me"], 100 * (1 - gain), rtol=1e-4)
    np.testing.assert_allclose(table["nmse"], 100 * (1 - gain) ** 2, rtol=1e-4)
    np.testing.assert_allclose(table["volume_ml"][-2:], 64 * 0.04)


def test_arrays_a_cohort_and_a_policy_give_the_numbers_of_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    studies = phantoms.holdout(2)
    cohort = phantoms.save_cohort(studies, tmp_path / "data")
    folder = phantoms.save_predictions(studies, tmp_path / "predictions", tilted)
    options = "--predictions", folder, "--out", "out", "--policy", "equivalence"
    assert command("evaluate", "--cohort", cohort, *options, cwd=tmp_path).status == 3
    written = pd.read_csv("out/metrics.csv", dtype={"visit": str, "lesion": "Int64"})
    pd.testing.assert_frame_equal(petgate.score_cohort(cohort, "predictions"), written, check_dtype=False)
    table = petgate.score_arrays(**ARRAYS | {"prediction": tilted(ONE.ac.array)})
    pd.testing.assert_frame_equal(
        table, written[written["patient"] == "P00"][table.columns], check_dtype=False
    )
    verdict = petgate.apply_policy(str(cohort), folder, "equivalence").verdict
    assert verdict.model_dump(mode="json") == json.loads((tmp_path / "out/verdict.json").read_text())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reference": 10_000 * ONE.ac.array}, "reference: .* implausible for PET in SUV"),
        ({"reference": "ac.nii.gz"}, "reference: it is not a 3D array"),
        ({"prediction": ONE.ac.array[:1]}, "prediction: its shape is"),
        ({"spacing_mm": (5, -5, 5)}, "spacing_mm: it is not three positive"),
        ({"spacing_mm": (0.005,) * 3}, "spacing_mm: its geometry is implausible"),
        ({"organs": 0 * ONE.organs}, "organs: it shows no body"),
        ({"organs": 9 * ONE.organs}, "organs: it holds the label 63"),
        ({"lesions": ONE.lesions / 3}, "lesions: .* no label map"),
    ],
)
def test_bad_arrays_are_refused_by_name(change, message):
    with pytest.raises(petgate.BadInput, match=message):
        petgate.score_arrays(**ARRAYS | change)


def test_a_prediction_that_is_not_finite_gets_no_score():
    table = petgate.score_arrays(**ARRAYS | {"prediction": np.where(ONE.organs, ONE.ac.array, np.nan)})
    assert (set(table["status"]), table["me"].isna().all()) == ({"not finite"}, True)


def test_the_champion_writes_the_file_that_the_command_does_and_overwrites_no_scan(here):
    champion = petgate.load_champion(workspace="data")
    image = champion.correct("nac.nii.gz", "api.nii")
    command("correct", "nac.nii.gz", "command.nii", cwd=here)
    assert (here / "api.nii").read_bytes() == (here / "command.nii").read_bytes()
    np.testing.assert_allclose(image.array, 1.02 * STUDIES[0].ac.array, rtol=1e-5)
    for use, message in (
        (lambda: champion.correct("nac.nii.gz", "nac.nii.gz"), "it is the input"),
        (lambda: champion.correct("nac.nii.gz", "data/0-ac.nii.gz"), "is not an earlier, unedited output"),
        (lambda: champion.correct(image.array), "takes a file or a folder"),
        (lambda: champion.label("nac.nii.gz"), "it is no fepu model"),
        (lambda: petgate.load_champion(workspace="absent"), "no such folder"),
    ):
        with pytest.raises(petgate.BadInput, match=message):
            use()


def test_a_loaded_model_refuses_an_unfit_scan_unless_allowed_and_marks_what_it_makes(here):
    write_nifti(replace(STUDIES[0].nac, provenance=Provenance(tracer="PSMA")), here / "psma.nii.gz")
    for scan, allowed in (("psma.nii.gz", False), ("data/0-ac.nii.gz", False), ("data/0-ac.nii.gz", True)):
        with pytest.raises(petgate.Refused, match="is unlike the scans"):
            petgate.load_champion().correct(scan, allow_unvalidated=allowed)
    with pytest.warns(UserWarning, match="marked unvalidated"):
        image = petgate.load_model("biased").correct("psma.nii.gz", "out.nii.gz", allow_unvalidated=True)
    assert image.provenance.notes == ("attenuation/3", "unpromoted", "unvalidated")
    assert asdict(read_nifti(here / "out.nii.gz").provenance) == asdict(image.provenance)


def test_a_model_that_was_loaded_as_the_champion_does_not_outlive_its_title(here):
    champion, named = petgate.load_champion(), petgate.load_model("close")
    assert named.correct("nac.nii.gz").provenance.notes == ("attenuation/2",)
    command("promote", "exact", cwd=here)
    with pytest.raises(petgate.Refused, match="has given way to attenuation/1"):
        champion.correct("nac.nii.gz")
    assert named.correct("nac.nii.gz").provenance.notes == ("attenuation/2", "unpromoted")


def test_a_notebook_does_not_go_on_with_a_registry_that_a_backup_has_replaced(here):
    champion = petgate.load_champion()
    shutil.copy("mlflow.db", "backup")
    (here / "backup").replace("mlflow.db")
    for use in (lambda: champion.correct("nac.nii.gz"), petgate.load_champion):
        with pytest.raises(petgate.BadInput, match="replaced or deleted"):
            use()


def test_the_examples_in_the_manual_run_and_record_only_a_trial(here, capsys):
    phantoms.save_predictions(STUDIES[:10], here / "predictions", lambda image, study: 1.1 * image)
    before, names = json.loads(command("history", "--all", "--json", cwd=here).output), {}
    exec(
        re.findall(r"```python\n(.*?)```", (phantoms.ROOT / "docs/reference.md").read_text(), re.S)[0],
        names,
    )
    assert tuple(names["table"].loc[0, ["me", "nmse"]]) == pytest.approx((5, 0.25), rel=1e-4)
    assert json.loads((here / "results/trial/verdict.json").read_text())["verdict"] == "fail"
    assert capsys.readouterr().out.endswith("('attenuation/2',)\npass\n")
    *earlier, trial = json.loads(command("history", "--all", "--json", cwd=here).output)
    assert (earlier, trial["action"], trial["recipe"]) == (before, "trial", "predictions")
