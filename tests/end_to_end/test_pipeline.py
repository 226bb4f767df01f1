"""The real DVC and MLflow, on the smoke profile."""

import io
import json
import re
import shutil
import signal
import time

import pandas as pd
import pytest
from commands import petgate, run, start
from phantoms import ROOT

from petgate.registry.store import Store
from petgate.workflows.workspace import Workspace

MODELS = ("cyclegan", "unet", "gan", "physics")


def repro(root, *targets):
    """The stages that ran, apart from the one that always does."""
    result = run("dvc", "repro", *targets, cwd=root)
    assert result.status == 0, result.output
    stages = re.findall(r"Running stage '(.*)'", result.output)
    return [stage for stage in stages if not stage.startswith("fingerprint")]


def versions(root):
    found = Store(root).client.search_model_versions("name = 'attenuation'")
    return sorted((int(version.version), version.tags["recipe"]) for version in found)


def test_the_demo_ends_with_models_by_vois_and_each_verdict(smoke_original):
    ending = (smoke_original / "demo.log").read_text().split("> petgate compare")[-1]
    assert re.search(r"body .*lung .*liver +lesion", ending)
    for number, name in enumerate(MODELS, 1):
        model = f"attenuation/{number} ({name})" + ", pretrained" * (name == "physics")
        assert f"{model}: insufficient under the policy default (simulated data)" in " ".join(ending.split())
    assert "petgate serve --model physics" in ending
    assert "Warning:" not in (smoke_original / "demo.log").read_text()


def test_a_run_records_params_curves_voi_metrics_and_hashes(workspace):
    client = Store(workspace).client
    data = client.get_run(run_id := client.get_model_version("attenuation", "1").run_id).data
    verdict = json.loads((workspace / "results/evaluations/cyclegan/verdict.json").read_text())
    assert (data.params["objective"], data.params["seed"]) == ("cycle", "0")
    assert [point.step for point in client.get_metric_history(run_id, "validation_nmse")] == [5, 10, 15, 20]
    assert data.metrics["liver_me"] == verdict["summary"]["liver"]["me"]
    assert data.tags["cohort_md5"] in (workspace / "data.dvc").read_text()
    assert re.fullmatch(r"[\d.]+\+\w{12}", data.tags["code_version"])


def test_dvc_shows_metrics_and_plots_that_load_nothing_from_elsewhere(workspace):
    metrics = run("dvc", "metrics", "show", cwd=workspace).output
    assert all(word in metrics for word in (*MODELS, "lung_me", "insufficient", "simulated"))
    assert run("dvc", "plots", "show", cwd=workspace).status == 0
    page = (workspace / "dvc_plots" / "index.html").read_text()
    assert all(f"{name}.png" in page for name in (*MODELS, "comparison"))
    assert "http" not in page.replace("http-equiv", "")


def test_a_second_repro_reruns_only_the_model_whose_recipe_has_changed(workspace):
    before = versions(workspace)
    recipe = workspace / "models" / "gan.yaml"
    earlier = recipe.read_text()
    recipe.write_text(earlier + "gradient_weight: 5\n")
    assert repro(workspace) == ["train@gan", "register@gan", "evaluate@gan", "compare"]
    assert versions(workspace) == [*before, (5, "gan")]
    recipe.write_text(earlier)
    back = petgate("train", "gan", "--reuse", cwd=workspace).text
    assert ("Training gan" in back, "gan is registered as attenuation/3" in back) == (False, True)


@pytest.mark.parametrize("linked", [False, True])
def test_a_change_to_an_image_outside_data_is_noticed(gated, tmp_path, linked):
    (archive := tmp_path / "archive").mkdir()
    outside = shutil.move(gated / "data/0-ac.nii.gz", archive / "ac.nii.gz")
    if linked:
        (gated / "data/link").symlink_to(archive)
    table = gated / "data/cohort.csv"
    table.write_text(
        table.read_text().replace(",0-ac.nii.gz", ",link/ac.nii.gz" if linked else f",{outside}")
    )

    def fingerprint():
        """What DVC compares, to decide whether `check` and each later stage must run."""
        assert petgate("fingerprint", cwd=gated).status == 0
        return (gated / "results/fingerprints/check").read_text()

    before = fingerprint()
    assert fingerprint() == before
    shutil.copy2(gated / "data/1-ac.nii.gz", outside)
    assert fingerprint() != before


def test_a_lost_store_is_rebuilt_without_training(workspace):
    receipt = workspace / "results/receipts/unet.json"
    before = receipt.read_text()
    assert run("petgate", "fingerprint", cwd=workspace).status == 0  # this process would hold the file open
    assert receipt.read_text() == before
    (workspace / "mlflow.db").unlink()
    assert repro(workspace, "register@unet") == ["register@unet"]
    assert versions(workspace) == [(1, "unet")]
    assert receipt.read_text() != before  # so it is scored again


def test_an_experiment_shows_its_validation_figures_and_leaves_the_registry_and_the_patients_alone(gated):
    params = gated / "params.yaml"
    params.write_text(re.sub(r"models: .*", "models: [exact]", params.read_text()))
    Workspace(gated).version_data()
    for words in (
        ["config", "user.name", "Test"],
        ["config", "user.email", "test@example.org"],
        ["add", "."],
        ["commit", "-m", "Start"],
    ):
        assert run("git", *words, cwd=gated).status == 0
    registry = (gated / "mlflow.db").read_bytes()
    done = run(
        "dvc",
        "exp",
        "run",
        "--temp",
        "-n",
        "wide",
        "evaluate@exact",
        "-S",
        "models/exact.yaml:width=30",
        cwd=gated,
    )
    assert done.status == 0, done.output
    shown = pd.read_csv(
        io.StringIO(run("dvc", "exp", "show", "--csv", cwd=gated).output), index_col="Experiment"
    )
    own = {name.rpartition(":")[2]: value for name, value in shown.loc["wide"].dropna().items()}
    assert (own["split"], own["liver_me"], own["width"]) == ("validation", -3, 30)
    assert (gated / "mlflow.db").read_bytes() == registry
    assert "Smith" not in run("git", "log", "--all", "--patch", cwd=gated).output


def test_a_bad_cohort_stops_the_pipeline_before_any_training(workspace):
    (workspace / "data" / "sim0-t01" / "1" / "ac.nii.gz").unlink()
    result = run("dvc", "repro", cwd=workspace)
    assert result.status != 0
    assert "data/sim0-t01/1/ac.nii.gz: no such file" in result.output
    assert "train@" not in result.output
    assert "Traceback" not in result.output


def test_a_killed_training_resumes_from_its_checkpoint(workspace):
    with (workspace / "models" / "unet.yaml").open("a") as recipe:
        recipe.write("iterations: 120\ncheckpoint_every: 40\n")
    training = start("petgate", "train", "unet", "--no-register", cwd=workspace)
    while training.poll() is None and not list(workspace.glob("results/checkpoints/unet/*.safetensors")):
        time.sleep(0.02)
    training.kill()
    training.communicate()
    assert training.returncode == -signal.SIGKILL
    resumed = petgate("train", "unet", "--no-register", cwd=workspace).output
    assert "120/120" in resumed
    assert "30/120" not in resumed
    assert not list(workspace.glob("results/**/.partial-*"))


def test_nothing_reports_usage_and_git_sees_no_scan_or_result(smoke_original):
    for root in (smoke_original, ROOT):
        config = (root / ".dvc" / "config").read_text()
        assert "analytics = false" in config
        assert "check_update = false" in config
    code = "import petgate, os; print(*(os.environ[name] for name in os.sys.argv[1:]))"
    switches = "MLFLOW_DISABLE_TELEMETRY", "DVC_NO_ANALYTICS", "GX_ANALYTICS_ENABLED", "ORT_DISABLE_TELEMETRY"
    unset = [argument for name in switches for argument in ("-u", name)]
    assert run("env", *unset, "python", "-c", code, *switches, cwd=smoke_original).text == "true 1 false 1"
    listed = run("git", "status", "--short", "--untracked-files", cwd=smoke_original).output
    assert not re.search(r"nii|cohort\.csv|mlflow|mlruns", listed)
    kept = {re.sub(r"\w+(?=/summary|\.png)", "*", name) for name in re.findall(r"results/\S+", listed)}
    assert kept == {"results/curves/*.png", "results/comparison/*.png", "results/evaluations/*/summary.json"}


def test_init_refuses_a_folder_that_is_in_use_and_commands_need_a_workspace(tmp_path):
    (tmp_path / "mine").touch()
    assert "not an empty folder" in petgate("init", ".", cwd=tmp_path).text
    assert "no profile 'huge'" in petgate("init", "new", "--profile", "huge", cwd=tmp_path).text
    assert "petgate init" in petgate("demo", cwd=tmp_path).text
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_a_versioned_cohort_that_has_not_been_pulled_is_not_replaced(workspace):
    shutil.rmtree(workspace / "data")
    assert petgate("simulate", cwd=workspace).status == 0
    Workspace(workspace).version_data(simulated=False)
    shutil.rmtree(workspace / "data")
    for command in (["simulate"], ["demo"], ["import", "models"]):
        result = petgate(*command, cwd=workspace)
        assert (result.status, "dvc pull" in result.text) == (2, True)
