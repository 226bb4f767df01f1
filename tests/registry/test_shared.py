"""Several workspaces, and one real MLflow server on a real PostgreSQL."""

import json
import shutil
import signal
import socket
import time
import traceback
from datetime import UTC, datetime
from itertools import pairwise

import httpx
import phantoms
import psutil
import pytest
import racing
import shared_registry
from commands import petgate
from fastapi.testclient import TestClient
from gated_workspace import STUDIES, build, history, study
from mlflow import MlflowClient
from mlflow.store.artifact.http_artifact_repo import HttpArtifactRepository

from petgate import BadInput, load_champion
from petgate.registry.history import HistoryEntry
from petgate.registry.store import Store
from petgate.serving import replies
from petgate.serving.app import create_app

PASSWORD = "s3cr3t-w0rd"
REPLACE = "--replace", "--reason", "race"


@pytest.fixture(scope="module")
def server(built_once, tmp_path_factory):
    """With two states to restore, and a workspace that has registered the `gated` versions in the second."""
    original = shutil.copytree(built_once("gated", build), tmp_path_factory.mktemp("shared") / "original")
    shutil.rmtree(original / "mlruns")
    (original / "mlflow.db").unlink()
    with shared_registry.running(tmp_path_factory.mktemp("artifacts")) as registry:
        registry.save("empty")
        with pytest.MonkeyPatch.context() as patch:
            use(registry, patch)
            for recipe in ("exact", "close", "biased"):
                ok(original, "register", recipe)
                ok(original, "evaluate", recipe, "--no-figures")
        registry.save("evaluated")
        yield registry, original


@pytest.fixture
def registry(server, monkeypatch):
    server[0].restore("evaluated")
    use(server[0], monkeypatch)
    monkeypatch.setattr("petgate.registry.history.PATIENCE_S", 0.1)
    return server[0]


@pytest.fixture
def ours(server, registry, tmp_path):
    return shutil.copytree(server[1], tmp_path / "ours")


@pytest.fixture
def theirs(server, registry, tmp_path):
    return shutil.copytree(server[1], tmp_path / "theirs")


def use(registry, patch):
    patch.setenv("MLFLOW_TRACKING_URI", registry.url.replace("://", f"://ann:{PASSWORD}@"))
    patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")  # other tests share the cores


def ok(root, *arguments):
    result = petgate(*arguments, cwd=root)
    assert (result.status, PASSWORD in result.output) == (0, False), result.output
    return result.text


def alias(registry):
    """What the server itself says."""
    reply = httpx.get(
        f"{registry.url}/api/2.0/mlflow/registered-models/get?name=attenuation", trust_env=False
    )
    return next((int(one["version"]) for one in reply.json()["registered_model"].get("aliases", [])), None)


def moves(root):
    return [(entry["version"], entry["state"]) for entry in history(root)]


def stalled(root, arguments, step, then=None):
    process = racing.signalled(root, arguments, {step: signal.SIGSTOP} | (then or {}))
    while psutil.Process(process.pid).status() != psutil.STATUS_STOPPED:
        assert process.is_alive()
        time.sleep(0.02)
    return process


def resume(process):
    psutil.Process(process.pid).resume()
    process.join(120)
    return process.exitcode


def test_one_workspace_promotes_and_a_bare_one_applies_and_rolls_back(registry, ours, tmp_path):
    ok(tmp_path, "init", "bare")
    bare, nac = tmp_path / "bare", ours / "data/0-nac.nii.gz"
    for recipe in ("close", "exact"):
        ok(ours, "promote", recipe)
    assert "attenuation/1 (exact), the champion" in ok(bare, "correct", nac, "out.nii.gz")
    assert "attenuation/3 (biased): fail" in ok(bare, "compare")
    ok(bare, "rollback", "attenuation")
    assert (alias(registry), moves(ours)) == (2, [(2, "done"), (1, "done"), (2, "done")])
    assert registry.url in ok(bare, "ui")
    assert not list(tmp_path.glob("*/mlruns")) + list(tmp_path.glob("*/mlflow.db"))
    assert ("rollback" in (dump := registry.dump()), PASSWORD in dump) == (True, False)
    files = [file for place in (tmp_path, registry.artifacts) for file in place.rglob("*") if file.is_file()]
    assert [file for file in files if PASSWORD.encode() in file.read_bytes()] == []


def test_promotions_at_once_from_two_workspaces_leave_one_champion_and_a_true_history(registry, ours, theirs):
    recipes = ["exact", "close", "biased", "exact"]
    racers = [((ours, theirs)[n % 2], ("promote", recipe, *REPLACE)) for n, recipe in enumerate(recipes)]
    assert racing.at_once(racers) == [0, 0, 3, 0]
    done = [version for version, state in moves(ours) if state == "done"]
    assert (alias(registry), set(done)) == (done[-1], {1, 2})
    assert all(before != after for before, after in pairwise(done))
    assert [version for version, state in moves(theirs) if state == "refused"] == [3]


def test_a_promotion_that_was_overtaken_is_judged_against_the_new_champion(registry, ours, theirs):
    slow = stalled(theirs, ("promote", "close"), step=0)
    ok(ours, "promote", "exact")
    assert (resume(slow), alias(registry), moves(ours)) == (3, 1, [(1, "done"), (2, "refused")])


@pytest.mark.parametrize(
    ("step", "status", "expected"),
    [(2, 3, [(2, "interrupted"), (1, "done"), (2, "refused")]), (3, 0, [(2, "done"), (1, "done")])],
)
def test_a_stalled_promotion_blocks_nobody_and_does_not_undo_a_later_one(
    registry, ours, theirs, step, status, expected
):
    slow = stalled(theirs, ("promote", "close"), step)
    ok(ours, "promote", "exact")
    assert (resume(slow), alias(registry), moves(ours)) == (status, 1, expected)


def test_a_killed_promotion_is_closed_by_the_next(registry, ours, theirs):
    racing.signalled(theirs, ("promote", "close"), {2: signal.SIGKILL}).join(120)
    ok(ours, "promote", "exact")
    assert (alias(registry), moves(ours)) == (1, [(2, "interrupted"), (1, "done")])


def test_an_alias_that_a_dying_process_writes_late_is_refused_and_can_be_put_back(registry, ours, theirs):
    slow = stalled(theirs, ("promote", "close"), step=2, then={3: signal.SIGKILL})
    ok(ours, "promote", "exact")
    assert (resume(slow), alias(registry)) == (-signal.SIGKILL, 2)
    refusal = petgate("correct", "data/0-nac.nii.gz", "out.nii.gz", cwd=ours)
    assert (refusal.status, "late by an interrupted move" in refusal.text) == (3, True)
    ok(ours, "rollback", "attenuation")
    assert alias(registry) == 1


def test_two_rollbacks_at_once_go_back_one_step(registry, ours, theirs):
    for recipe in ("exact", "close", "exact"):
        ok(ours, "promote", recipe, *REPLACE)
    assert sorted(racing.at_once([(root, ("rollback", "attenuation")) for root in (ours, theirs)])) == [0, 3]
    assert alias(registry) == 2


def test_the_first_registrations_and_entries_at_once_give_one_version_and_one_history(registry, ours, theirs):
    registry.restore("empty")
    assert racing.at_once(
        [(root, ("register", "exact")) for root in (ours, theirs)], "create_experiment"
    ) == [0, 0]
    [version] = MlflowClient(registry.url, registry.url).search_model_versions()
    for root in (ours, theirs):
        assert json.loads((root / "results/receipts/exact.json").read_text())["run_id"] == version.run_id
    assert racing.at_once([(root, ("promote", "exact")) for root in (ours, theirs)], "create_run") == [3, 3]
    assert moves(ours) == [(1, "refused")] * 2


def test_a_recipes_name_means_the_workspaces_own_version_whatever_colleagues_register(registry, ours, theirs):
    recipe = theirs / "models/exact.yaml"
    recipe.write_text(recipe.read_text().replace("width: 1", "width: 2"))
    shutil.copy(recipe, theirs / "models/private.yaml")
    assert "attenuation/4" in ok(theirs, "train", "exact")
    ok(theirs, "train", "private")
    assert "attenuation/1 (exact) is now" in ok(ours, "promote", "exact")
    assert [model["version"] for model in json.loads(ok(ours, "compare", "--json"))["models"]] == [3, 2, 1]
    assert "attenuation/4 (exact) has no verdict" in petgate("promote", "exact", cwd=theirs).text
    MlflowClient(registry.url, registry.url).delete_model_version("attenuation", "4")
    lost = petgate("promote", "exact", cwd=theirs)
    assert (lost.status, "not in the shared registry" in lost.text) == (2, True)


def test_verdicts_on_a_colleagues_hold_out_neither_promote_nor_defend(registry, ours, theirs):
    ok(ours, "promote", "close")
    phantoms.save_cohort([*STUDIES, study(20)], theirs / "data")
    assert "given in another workspace" in petgate("promote", "exact", cwd=theirs).text
    ok(theirs, "evaluate", "exact", "--no-figures")
    assert "has not been scored on this hold-out" in petgate("promote", "exact", cwd=theirs).text
    ok(theirs, "evaluate", "attenuation/2", "--no-figures")
    ok(theirs, "promote", "exact")
    assert alias(registry) == 1


def test_the_history_keeps_its_order_when_a_hosts_clock_is_behind(ours, monkeypatch):
    ok(ours, "promote", "close")
    then = HistoryEntry.then
    monkeypatch.setattr(
        HistoryEntry, "then", lambda *a, **k: then(*a, **k, time=datetime(2001, 1, 1, tzinfo=UTC))
    )
    ok(ours, "promote", "exact")
    assert moves(ours) == [(2, "done"), (1, "done")]


def test_a_failed_download_is_no_refusal_that_replace_could_overrule(registry, ours, monkeypatch):
    ok(ours, "promote", "exact")
    champions = Store(ours).client.get_model_version("attenuation", "1").run_id
    download = HttpArtifactRepository._download_file

    def cut_off(repository, *args, **kwargs):
        if champions in repository.artifact_uri:
            raise ConnectionResetError
        download(repository, *args, **kwargs)

    monkeypatch.setattr(HttpArtifactRepository, "_download_file", cut_off)
    assert petgate("promote", "close", *REPLACE, cwd=ours).status == 2
    assert (alias(registry), moves(ours)) == (1, [(1, "done")])


def test_a_server_that_hangs_or_has_lost_its_database_is_an_error(registry, ours, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with registry.hanging():
        hung = petgate("promote", "exact", cwd=ours)
    registry.disconnect()
    for result in (hung, petgate("promote", "exact", cwd=ours)):
        assert (result.status, f"{registry.url} is down, failing or too slow" in result.text) == (2, True)


def test_health_answers_during_a_stalled_promotion_and_while_the_registry_is_gone(
    registry, ours, theirs, monkeypatch
):
    def health():
        reply = client.get("/health").json()
        return reply["status"], reply["models"]["attenuation"]["model"]

    ok(ours, "promote", "close")
    client = TestClient(create_app(Store(ours)), base_url="http://localhost")
    scan = {"scan": (ours / "data/0-nac.nii.gz").read_bytes()}
    monkeypatch.setattr(replies, "PATIENCE_S", 60)
    slow = stalled(theirs, ("promote", "exact"), step=2)
    assert health() == ("ok", "attenuation/2")
    assert (resume(slow), health()) == (0, ("ok", "attenuation/1"))
    with registry.hanging(), monkeypatch.context() as patch:
        patch.setattr(replies, "PATIENCE_S", 0.1)
        assert health() == health() == ("waiting", "attenuation/1")
    assert client.post("/v1/correct", files=scan).headers["Petgate-Model"] == "attenuation/1"
    registry.disconnect()
    for reply in (client.get("/health"), client.post("/v1/correct", files=scan)):
        assert (reply.status_code, "is down" in reply.text, PASSWORD in reply.text) == (503, True, False)
    registry.restore("evaluated")
    ok(theirs, "promote", "close")
    assert health() == ("ok", "attenuation/2")


@pytest.fixture
def closed_port():
    """Reserved, with nothing listening."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.mark.parametrize(
    "uri",
    [
        "http://ann:{password}@127.0.0.1:{port}",
        "http://127.0.0.1:{port}/#?{password}@127.0.0.1:{port}",
        "http://ann:{password}@[127.0.0.1:{port}",
        "postgresql+psycopg2://ann:{password}@127.0.0.1:{port}/mlflow",
        "typo://ann:{password}@127.0.0.1:{port}",
    ],
)
def test_no_error_repeats_a_password(gated, monkeypatch, closed_port, uri):
    monkeypatch.setattr("mlflow.store.db.utils.MAX_RETRY_COUNT", 1)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(password=PASSWORD, port=closed_port))
    for command in ("history", "ui", "compare"):
        result = petgate(command, cwd=gated)
        assert (result.status, "MLFLOW_TRACKING_URI" in result.text, PASSWORD in result.text) == (
            2,
            True,
            False,
        )
    with pytest.raises(BadInput) as caught:
        load_champion(workspace=gated)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_weights_trained_while_the_server_is_down_are_registered_later(
    registry, ours, closed_port, monkeypatch
):
    shutil.copy(ours / "models/exact.yaml", ours / "models/late.yaml")
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed_port}")
        result = petgate("train", "late", cwd=ours)
    assert (result.status, "`petgate register late`" in result.text) == (2, True)
    assert "not in the shared registry" in petgate("promote", "late", cwd=ours).text
    assert "attenuation/4" in ok(ours, "register", "late")
