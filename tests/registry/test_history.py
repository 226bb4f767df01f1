import signal
from itertools import pairwise

import pytest
import racing
from commands import petgate
from gated_workspace import alias, history


def last_move(root):
    return [entry["version"] for entry in history(root) if entry["state"] == "done"][-1]


def test_nine_promotions_at_once_leave_one_champion_and_a_history_that_agrees(gated):
    commands = [
        ("promote", ("exact", "close", "biased")[n % 3], "--replace", "--reason", n) for n in range(9)
    ]
    statuses = racing.at_once([(gated, command) for command in commands])
    assert statuses == [3 if "biased" in command else 0 for command in commands]
    moves = [entry["version"] for entry in history(gated) if entry["state"] == "done"]
    assert alias(gated) == moves[-1]
    assert all(before != after for before, after in pairwise(moves))
    assert [entry["version"] for entry in history(gated) if entry["state"] == "refused"] == [3] * 3


# Between a write's end and the next one's start the store does not change.
@pytest.mark.parametrize(
    ("command", "before", "after", "step"),
    [
        *(("promote exact", 2, 1, step) for step in (0, 1, 3, 5)),
        *(("rollback attenuation", 1, 2, step) for step in (1, 3)),
    ],
)
def test_a_kill_at_any_step_leaves_one_champion_and_a_history_that_agrees(
    gated, command, before, after, step, monkeypatch
):
    monkeypatch.setattr("petgate.registry.history.PATIENCE_S", 0.1)
    for model in ("close", "exact")[: 3 - before]:
        petgate("promote", model, cwd=gated)
    victim = racing.signalled(gated, command.split(), {step: signal.SIGKILL})
    victim.join(120)
    assert victim.exitcode == -signal.SIGKILL
    assert alias(gated) == last_move(gated) == (after if step >= 3 else before)
    assert petgate("correct", "data/0-nac.nii.gz", "ac.nii.gz", cwd=gated).status == 0
    seen = history(gated)
    assert (
        petgate(
            "promote", f"attenuation/{3 - alias(gated)}", "--replace", "--reason", "next", cwd=gated
        ).status
        == 0
    )
    assert history(gated)[:-1] == seen
    assert alias(gated) == last_move(gated)
