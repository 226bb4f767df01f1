import re
import shlex

import pytest
from alembic import command
from alembic.script import ScriptDirectory
from commands import run
from mlflow.store.db.utils import _get_alembic_config

from petgate.registry.store import Store


@pytest.mark.parametrize("by_variable", [False, True])
def test_the_database_of_an_older_mlflow_is_named_with_the_command_that_upgrades_it(
    gated, by_variable, monkeypatch
):
    uri = Store(gated).uri
    config = _get_alembic_config(uri)
    # Only the number goes back, since MLflow adds missing tables unasked.
    command.stamp(config, ScriptDirectory.from_config(config).get_revision("head").down_revision)
    if by_variable:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("COLUMNS", "500")
    refusal = run("petgate", "history", cwd=gated)
    assert (refusal.status, "another MLflow" in refusal.text) == (2, True)
    upgrade = re.search("`(mlflow db upgrade .*)`", refusal.text)[1]
    assert shlex.split(upgrade)[-1] == ("$MLFLOW_TRACKING_URI" if by_variable else uri)
