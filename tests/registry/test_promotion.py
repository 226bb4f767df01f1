import shutil
from dataclasses import replace

import phantoms
import pytest
from commands import petgate
from gated_workspace import STUDIES, alias, history, stored, study
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from petgate.cohort.manifest import read_cohort, write_cohort
from petgate.registry.history import Overtaken, add_line, read_lines
from petgate.registry.store import Store


def outcome(root):
    return [(entry["action"], entry["version"], entry["state"]) for entry in history(root)]


def test_a_pass_moves_the_champion_once_and_is_recorded_with_its_evidence(gated):
    result = petgate("promote", "exact", "--reason", "<b>first</b> [red]", cwd=gated)
    assert (result.status, alias(gated)) == (0, 1)
    assert "Versions tried on this hold-out: 3" in result.text
    assert "already the champion" in petgate("promote", "attenuation/1", cwd=gated).text
    [entry] = history(gated)
    assert (entry["verdict"], entry["policy"], len(entry["holdout_sha256"])) == ("pass", "default", 64)
    assert "<b>first</b> [red]" in petgate("history", cwd=gated).text


@pytest.mark.parametrize("options", [[], ["--replace", "--reason", "please"]])
def test_a_failure_is_refused_with_value_and_limit_and_recorded(gated, options):
    result = petgate("promote", "biased", *options, cwd=gated)
    assert (result.status, alias(gated), outcome(gated)) == (3, None, [("promote", 3, "refused")])
    assert "thresholds: lung |ME| is 10%, must be < 4% (reads high)" in result.output


def test_there_is_no_force_flag(gated):
    assert petgate("promote", "biased", "--force", cwd=gated).status == 2


def test_a_version_without_a_verdict_is_refused(gated):
    recipe = gated / "models" / "exact.yaml"
    recipe.write_text(recipe.read_text().replace("width: 1", "width: 2"))
    petgate("train", "exact", cwd=gated)
    assert "attenuation/4 (exact) has no verdict" in petgate("promote", "exact", cwd=gated).text


def test_a_verdict_edited_in_mlflow_or_on_disk_promotes_nothing(gated):
    Store(gated).client.set_model_version_tag("attenuation", "3", "verdict", "pass")
    shutil.copy(stored(gated, 1, "verdict.json"), gated / "results" / "evaluations" / "biased")
    assert "has the verdict 'fail'" in petgate("promote", "biased", cwd=gated).text
    shutil.copy(stored(gated, 1, "verdict.json"), stored(gated, 3, "verdict.json"))
    assert "have been changed" in petgate("promote", "biased", cwd=gated).text
    assert alias(gated) is None


def change_policy(root):
    policy = root / "evaluation" / "default.yaml"
    policy.write_text(policy.read_text().replace("me_percent: 4", "me_percent: 3"))


def with_first(root, **changes):
    phantoms.save_cohort([replace(STUDIES[0], **changes), *STUDIES[1:]], root / "data")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (change_policy, "policy"),
        (lambda root: with_first(root, ac=STUDIES[0].ac.with_array(STUDIES[0].ac.array * 1.01)), "hold-out"),
        (lambda root: with_first(root, lesions=STUDIES[0].lesions % 2), "hold-out"),
        (lambda root: phantoms.save_cohort([*STUDIES, study(20)], root / "data"), "hold-out"),
        (lambda root: shutil.copy(stored(root, 3, "weights.*"), stored(root, 1, "weights.*")), "model files"),
    ],
)
def test_a_stale_verdict_is_refused_by_what_changed(gated, change, named):
    change(gated)
    result = petgate("promote", "exact", cwd=gated)
    assert (result.status, alias(gated)) == (3, None)
    assert f"stale: the {named}" in result.text


def test_reordering_the_cohort_or_adding_to_its_training_split_makes_nothing_stale(gated):
    phantoms.save_cohort([study(60, "train"), *STUDIES[::-1]], gated / "data")
    assert petgate("promote", "exact", cwd=gated).status == 0


def test_a_trial_under_a_loose_policy_is_not_a_verdict_to_promote_on(gated):
    default = (gated / "evaluation" / "default.yaml").read_text()
    (gated / "evaluation" / "loose.yaml").write_text(
        default.replace("percent: 4", "percent: 20").replace("db: 30", "db: 9")
    )
    assert (
        petgate("evaluate", "biased", "--no-figures", "--policy", "loose", "--out", "trial", cwd=gated).status
        == 0
    )
    assert petgate("promote", "biased", cwd=gated).status == 3


@pytest.mark.parametrize(
    ("leaked", "named"),
    [
        (
            replace(study(7), scan=replace(study(7).scan, patient="SMITH-50", visit="2")),
            "scans of a training patient",
        ),
        (replace(study(51), scan=study(7).scan), "copies of a training image"),
    ],
)
def test_a_model_remembers_what_it_learned_from_after_the_cohort_forgets(gated, leaked, named):
    phantoms.save_cohort([*STUDIES[:7], leaked, *STUDIES[8:10]], gated / "data")
    petgate("evaluate", "exact", "--no-figures", cwd=gated)
    assert f"evidence: {named} is 1" in petgate("promote", "exact", cwd=gated).output


def test_a_worse_challenger_needs_replace_and_a_reason(gated):
    petgate("promote", "exact", cwd=gated)
    result = petgate("promote", "close", cwd=gated)
    assert (result.status, alias(gated)) == (3, 1)
    assert "body |ME| is 2% against 0.1%" in result.text
    assert petgate("promote", "close", "--replace", cwd=gated).status == 2
    assert petgate("promote", "close", "--replace", "--reason", "it is faster", cwd=gated).status == 0
    assert (alias(gated), history(gated)[-1]["reason"]) == (2, "it is faster")
    assert "significantly worse" in history(gated)[-1]["detail"]


def test_a_champion_must_be_scored_on_a_new_hold_out_before_it_is_challenged(gated):
    petgate("promote", "close", cwd=gated)
    phantoms.save_cohort([*STUDIES, study(20)], gated / "data")
    assert (
        "Versions tried on this hold-out: 1" in petgate("evaluate", "exact", "--no-figures", cwd=gated).text
    )
    assert "has not been scored on this hold-out" in petgate("promote", "exact", cwd=gated).text
    petgate("evaluate", "attenuation/2", "--no-figures", cwd=gated)
    assert (petgate("promote", "exact", cwd=gated).status, alias(gated)) == (0, 1)


def test_rollback_walks_back_and_only_withdraw_leaves_no_champion(gated):
    for command in ("promote close", "promote exact", "rollback attenuation", "rollback attenuation"):
        petgate(*command.split(), cwd=gated)
    assert alias(gated) == 2
    assert (petgate("rollback", "attenuation", "--withdraw", cwd=gated).status, alias(gated)) == (0, None)
    assert outcome(gated) == [
        ("promote", 2, "done"),
        ("promote", 1, "done"),
        ("rollback", 2, "done"),
        ("rollback", None, "refused"),
        ("rollback", None, "done"),
    ]


def test_rollback_does_not_bring_back_a_model_that_has_failed_since(gated):
    petgate("promote", "close", cwd=gated)
    petgate("promote", "exact", cwd=gated)
    policy = gated / "evaluation" / "default.yaml"
    policy.write_text(policy.read_text().replace("me_percent: 4", "me_percent: 1"))
    petgate("evaluate", "close", "--no-figures", cwd=gated)
    assert (petgate("rollback", "attenuation", cwd=gated).status, alias(gated)) == (3, 1)


def test_the_history_cannot_be_rewritten_and_outlives_deletion_in_the_ui(gated):
    petgate("promote", "close", cwd=gated)
    client = MlflowClient(Store(gated).uri)
    experiment = client.get_experiment_by_name("attenuation-history").experiment_id
    [run] = client.search_runs([experiment])
    with pytest.raises(MlflowException, match="Changing param values is not allowed"):
        client.log_param(run.info.run_id, "000001", "{}")
    client.delete_experiment(experiment)
    assert petgate("promote", "exact", cwd=gated).status == 0
    assert outcome(gated) == [("promote", 2, "done"), ("promote", 1, "done")]


def test_of_two_writers_the_second_loses_even_if_the_user_has_mlflow_log_in_the_background(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_LOGGING", "true")
    store = Store(tmp_path)
    add_line(store, "attenuation", 0, "first")
    with pytest.raises(Overtaken):
        add_line(store, "attenuation", 0, "second")
    assert read_lines(store, "attenuation") == ["first"]


def test_a_history_that_was_purged_from_mlflow_starts_anew_only_on_request(gated):
    client = MlflowClient(Store(gated).uri)
    [run] = client.search_runs([client.get_experiment_by_name("attenuation-history").experiment_id])
    client._tracking_client.store._hard_delete_run(run.info.run_id)  # as `mlflow gc` does
    assert "has been purged" in petgate("promote", "exact", cwd=gated).text
    assert petgate("rollback", "attenuation", "--withdraw", "--reason", "no backup", cwd=gated).status == 0
    assert "has no verdict" in petgate("promote", "exact", cwd=gated).text
    assert outcome(gated) == [("rollback", None, "done"), ("promote", 1, "refused")]


def test_hold_out_rows_without_a_nac_are_listed_in_the_verdict(gated):
    scans = read_cohort(phantoms.save_cohort([study(20), *STUDIES], gated / "data")).scans
    write_cohort(gated / "data" / "cohort.csv", [replace(scans[0], nac=None), *scans[1:]])
    assert (
        "hold-out rows that lack this task's images"
        in petgate("evaluate", "exact", "--no-figures", cwd=gated).text
    )
