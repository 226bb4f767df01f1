"""The scripts behind the manual's figures take minutes to run, so these tests stand in for running them."""

import ast
import inspect
import runpy
import sys

import numpy as np
import pytest
from manual import ROOT

SCRIPTS = [*sorted(ROOT.glob("benchmarks/*.py")), ROOT / "docs" / "pictures" / "make.py"]


def nodes_of(source):
    """With those of any code that it holds as text, such as a user's network."""
    for node in ast.walk(ast.parse(source)):
        yield node
        if isinstance(node, ast.Constant) and "\nfrom petgate" in str(node.value):
            yield from nodes_of(node.value)


def use_without_running(source):
    """Make each import from petgate, even within a function, and fit each call of one to its signature."""
    nodes, imported = list(nodes_of(source)), {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("petgate"):
            exec(ast.unparse(node), {}, imported)

    def meaning(node):
        if isinstance(node, ast.Attribute) and (owner := meaning(node.value)) is not None:
            return getattr(owner, node.attr)
        return imported.get(node.id) if isinstance(node, ast.Name) else None

    for node in nodes:
        meaning(node)
        if isinstance(node, ast.Call) and (function := meaning(node.func)):
            signature, named = inspect.signature(function), {one.arg: one for one in node.keywords}
            unpacks = named.pop(None, None) or any(isinstance(one, ast.Starred) for one in node.args)
            (signature.bind_partial if unpacks else signature.bind)(*node.args, **named)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_script_loads_and_uses_only_names_and_arguments_that_exist(script, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    runpy.run_path(str(script))
    use_without_running(script.read_text())


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("def later():\n    from petgate.hashing import gone", ImportError),
        ('CODE = """\nfrom petgate.gone import UNet\n"""', ImportError),
        ("from petgate import hashing\nhashing.gone", AttributeError),
        ("from petgate import hashing\nhashing.of_files(folder, pattern)", TypeError),
    ],
)
def test_a_name_or_argument_that_is_gone_is_noticed(source, error):
    with pytest.raises(error):
        use_without_running(source)


def test_the_gates_trial_passes_a_faultless_model_and_fails_a_biased_one():
    """It hands the rules a stand-in for the scores, which no signature describes."""
    trial = runpy.run_path(str(ROOT / "benchmarks" / "gate.py"))
    random = np.random.default_rng(0)
    assert trial["lesion_trial"](random, {}, 0) == (True, True)
    assert trial["lesion_trial"](random, {"snr": 30}, 1) == (False, False)
    assert [trial["me_trial"](random, me, 0.1) for me in (3, 5)] == [True, False]
