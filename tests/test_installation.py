"""The wheel and the sdist, and what is imported at the start."""

import ast
import shutil
import subprocess
import sys
import tarfile
import zipfile
from collections import Counter

import pytest
from commands import run
from phantoms import ROOT

TEMPLATE = ("dvc.yaml", "params.yaml", "pipelines", "models", "evaluation")
#: As a clone that has been used as a workspace holds them. Git ignores all but the last.
PRIVATE = (
    "data/cohort.csv",
    ".petgate/key.csv",
    "mlflow.db",
    "results/metrics.csv",
    "models/.partial-x/recipe.yaml",
    "src/petgate/__pycache__/errors.pyc",
    "export/scan.dcm",
)


def files_in(root, *parts):
    found = (file for part in parts for file in [root / part, *(root / part).rglob("*")] if file.is_file())
    return {file.relative_to(root).as_posix() for file in found if "__pycache__" not in file.parts}


def build(source, target):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", target], cwd=source, check=True)
    [built] = (source / "dist").glob("*.whl" if target == "wheel" else "*.tar.gz")
    return built


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    root = tmp_path_factory.mktemp("clone")
    for name in files_in(ROOT, "src", *TEMPLATE, ".gitignore", "pyproject.toml", "README.md", "LICENSE"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, root / name)
    for name in PRIVATE:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("Smith")
    return root


@pytest.fixture(scope="module")
def wheel(clone):
    return zipfile.ZipFile(build(clone, "wheel"))


def test_the_wheel_holds_every_file_of_the_package_and_the_template_and_nothing_else(wheel):
    expected = files_in(ROOT / "src", "petgate") | {
        f"petgate/template/{n}" for n in files_in(ROOT, *TEMPLATE)
    }
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    [metadata] = (name for name in wheel.namelist() if name.endswith("/METADATA"))
    assert b"License-Expression: Apache-2.0" in wheel.read(metadata)
    assert b"Apache License" in wheel.read(metadata.replace("METADATA", "licenses/LICENSE"))


def test_the_sdist_holds_nothing_private_and_gives_the_same_wheel(clone, wheel, tmp_path):
    with tarfile.open(build(clone, "sdist")) as sdist:
        sdist.extractall(tmp_path, filter="data")
    [source] = tmp_path.iterdir()
    assert not files_in(source, ".") & set(PRIVATE)
    assert zipfile.ZipFile(build(source, "wheel")).namelist() == wheel.namelist()


def test_init_from_the_wheel_makes_the_whole_workspace(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    code = "import petgate.cli.main as cli; print(cli.__file__); cli.main()"
    result = run(
        "env", f"PYTHONPATH={tmp_path}/site", sys.executable, "-c", code, "init", "new", cwd=tmp_path
    )
    assert (result.status, result.output.startswith(f"{tmp_path}/site/")) == (0, True)
    assert files_in(tmp_path / "new", *TEMPLATE) == files_in(ROOT, *TEMPLATE)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        (
            "import petgate.cli.main as cli; cli.app(['--help'])",
            {"numpy", "pandas", "pydantic", "matplotlib"},
        ),
        ("from petgate import score_arrays", set()),
    ],
)
def test_help_and_scoring_import_no_slow_library(code, absent, tmp_path):
    result = run(sys.executable, "-X", "importtime", "-c", code, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in result.output.splitlines()}
    assert (result.status, "petgate" in imported) == (0, True)
    assert not imported & (absent | {"mlflow", "torch", "dvc", "great_expectations", "fastapi", "dask"})


def test_a_types_name_means_one_thing_in_the_whole_package():
    names = Counter(
        node.name
        for file in (ROOT / "src").rglob("*.py")
        for node in ast.parse(file.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize(
    ("card", "present", "cuda", "device", "says"),
    [
        (None, False, None, "cpu", "CPU."),
        (None, True, None, "cpu", "built without CUDA"),
        (None, True, "13.0", "cpu", "too old for this torch's CUDA 13.0"),
        (("Tesla V100", (7, 0)), True, "13.0", "cpu", "no kernels for the Tesla V100 (sm_70)"),
        (("RTX 4090", (8, 9)), True, "13.0", "cuda", "GPU, RTX 4090"),
        (("A later card", (13, 0)), True, "13.0", "cuda", "GPU"),
    ],
)
def test_a_card_that_is_not_used_is_explained(card, present, cuda, device, says):
    from petgate.device import choose

    chosen, words = choose(card, ["sm_75", "sm_86", "sm_90a", "sm_120", "compute_120"], present, cuda)
    assert (chosen, says in words) == (device, True)
