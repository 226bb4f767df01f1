import re
import shlex

import pytest
from alembic import command
from alembic.script import ScriptDirectory
from commands import petgate, run
from mlflow.store.db.utils import _get_alembic_config

from petgate.registry.records import ClientRecords, Declined, TableRecords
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


def test_the_tables_say_what_mlflows_client_does(gated):
    assert petgate("promote", "exact", cwd=gated).status == 0
    client = Store(gated).client
    tables, theirs = TableRecords(gated / "mlflow.db"), ClientRecords(client)
    assert tables.is_usable((gated / "mlruns").as_uri())
    runs = [run_id for _, run_id, _ in theirs.versions("attenuation")]
    history = theirs.first_run("attenuation-history").run_id
    tables.add_param(runs[0], "note", "é")
    for records in (tables, theirs):
        records.add_param(runs[0], "note", "é")
        with pytest.raises(Declined):
            records.add_param(runs[0], "note", "another")

    def seen(records):
        names = "attenuation", "attenuation-history", "fepu"
        facts = records.has_experiment, records.first_run, records.has_verdict, records.alias
        by_name = [(*(fact(name) for fact in facts), sorted(records.versions(name))) for name in names]
        return by_name, [records.run(run_id) for run_id in (*runs, "gone")]

    for change in (
        lambda: client.delete_model_version("attenuation", "2"),
        lambda: client.delete_run(history),
        lambda: client.delete_model_version("attenuation", "1"),
        lambda: client.delete_experiment(client.get_experiment_by_name("attenuation").experiment_id),
        lambda: client.delete_registered_model("attenuation"),
    ):
        before = seen(theirs)
        assert seen(tables) == before
        change()
        assert seen(tables) == seen(theirs) != before
