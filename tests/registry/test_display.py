"""What MLflow shows of the runs and versions."""

import math
import shutil
from dataclasses import replace

import numpy as np
import phantoms
import pytest
from commands import petgate
from gated_workspace import STUDIES
from mlflow.entities import Param, RunData, RunTag

from petgate.evaluation.stored import read_evaluation
from petgate.evaluation.verdict import read_verdict
from petgate.registry.display import model_card
from petgate.registry.store import Store


def run_of(root, version):
    client = Store(root).client
    return client.get_run(client.get_model_version("attenuation", str(version)).run_id)


def test_a_run_has_both_datasets_and_the_charts_but_no_picture_of_a_real_scan(gated):
    run = run_of(gated, 3)
    assert {one.dataset.name for one in run.inputs.dataset_inputs} == {"real training scans", "real hold-out"}
    folder = gated / "mlruns" / "attenuation" / run.info.run_id / "artifacts"
    pictures = {file.stem for file in folder.rglob("*.png")}
    assert pictures == {"training", "errors", "joint-histograms", "lesions", "bland-altman", "forest"}
    assert [b'id="worst' in file.read_bytes() for file in folder.rglob("report.html")] == [False, False]
    assert 'id="worst-body"' in (gated / "results/evaluations/biased/report.html").read_text()


def test_runs_show_their_standing_and_why_and_a_cited_line_leads_to_that_scan(gated):
    def standings():
        return [run_of(gated, number).data.tags.get("standing", "") for number in (1, 2, 3)]

    for name in ("close", "exact", "biased"):
        petgate("promote", name, cwd=gated)
    assert standings() == ["champion", "former champion", "refused"]
    petgate("rollback", "attenuation", cwd=gated)
    assert standings()[:2] == ["former champion", "champion"]
    run = run_of(gated, 3)
    assert run.data.tags["why"].startswith("body |ME| 10%, must be < 4%")
    assert run.info.end_time - run.info.start_time >= 1000 * int(run.data.tags["training_seconds"])
    verdict = read_verdict(gated / "results/evaluations/biased/verdict.json")
    cited = verdict.objections[0].model_copy(update={"note": "cohort line 7"})
    card = model_card("attenuation", run.data, verdict.model_copy(update={"checks": (cited,)}), "#/files")
    assert "[cohort line 7](#/files/scans/line-7.html)" in card
    page = read_evaluation(gated / "results/evaluations/biased").without_pictures().scan_page(7)
    assert ("patient 6" in page, "-10.00" in page, "Smith" in page) == (True, True, False)


def test_nothing_of_an_earlier_evaluation_passes_for_the_latest(gated):
    no_hearts = [replace(one, organs=np.where(one.organs == 4, 1, one.organs)) for one in STUDIES]
    phantoms.save_cohort(no_hearts, gated / "data")
    petgate("evaluate", "biased", "--no-figures", cwd=gated)
    run = run_of(gated, 3)
    assert math.isnan(run.data.metrics["heart_me"])
    assert run.data.metrics.keys() == run_of(gated, 1).data.metrics.keys()
    assert not list((gated / "mlruns" / "attenuation" / run.info.run_id).rglob("errors.png"))


def test_a_version_that_has_not_been_evaluated_says_so(gated):
    shutil.rmtree(gated / "mlruns")
    petgate("register", "exact", cwd=gated)
    assert Store(gated).client.get_model_version("attenuation", "4").description.startswith("**Not evaluated")
    assert "attenuation/4 (exact): not evaluated" in petgate("compare", "attenuation/4", cwd=gated).text


@pytest.mark.parametrize(("param", "said"), [("True", True), ("own.safetensors", True), ("False", False)])
def test_a_card_says_pretrained_whichever_weights_it_started_from(param, said):
    run = RunData(params=[Param("pretrained", param)])
    assert ("pretrained on simulated patients" in model_card("attenuation", run, None)) == said


def test_a_name_in_a_card_is_no_markup():
    card = model_card("fepu", RunData(tags=[RunTag("recipe", "![x](y) <b> _z_ my_net")]), None)
    assert "&#33;&#91;x&#93;(y) &#60;b&#62; &#95;z&#95; my_net" in card
