"""Each kind of outside model on one scan."""

import re
import runpy
import sys
from dataclasses import replace

import numpy as np
import onnx
import phantoms
import psutil
import pytest
from gated_workspace import STUDIES, corrected
from hypothesis import given, settings
from hypothesis import strategies as st
from outside_models import write_command, write_graph

from petgate.errors import BadInput, Refused
from petgate.imaging.read import require_units
from petgate.models.lineage import train_model
from petgate.models.model import Inputs
from petgate.models.outside.kind import KIND
from petgate.models.outside.onnx import OnnxModel
from petgate.models.outside.recipe import OutsideRecipe
from petgate.workflows.workspace import Workspace, read_recipe

NAC = STUDIES[0].nac
EXPECTED = corrected(NAC.array, "exact")


@pytest.fixture
def root(tmp_path):
    for part in ("pipelines", "params.yaml"):
        (tmp_path / part).symlink_to(phantoms.ROOT / part)
    (tmp_path / "models").mkdir()
    return tmp_path


def loaded(root, name="vendor"):
    (folder := root / "gathered").mkdir()
    train_model(read_recipe(Workspace(root), name), (), 0, folder, root / "unused")
    return KIND.load(folder)


def test_a_command_gets_fresh_files_for_each_scan_and_one_axis_order(root):
    write_command(root)
    model = loaded(root)
    for axes in ("RAS", "IPL"):
        found = model.predict(Inputs(replace(NAC, stored_axes=tuple(axes)))).voxels
        np.testing.assert_allclose(found, EXPECTED, rtol=1e-5)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("crash", r"crashed with exit status 1 \(no licence\)"),
        ("hang", "timed out after 0.5 s"),
        ("silent", "wrote no output"),
        ("grid", r"its grid \(28×20×39"),
        ("ct", "look like Hounsfield units, not SUVbw"),
        ("look", r"\(input.nii.gz (gain.txt predict.py|predict.py gain.txt)\)"),
    ],
)
def test_a_commands_fault_is_named_and_it_sees_only_its_input_and_files(root, fault, cause, monkeypatch):
    monkeypatch.setenv("PETGATE_TOKEN", "secret")
    write_command(root, fault=fault, more="timeout_s: 0.5" * (fault == "hang"))
    with pytest.raises(Refused, match=cause):
        loaded(root).predict(Inputs(NAC))


@pytest.mark.parametrize("changed", ["vendor.sh", "weights/fold_0/best.pth"])
def test_what_a_command_names_outside_its_files_is_held_to_its_hash(tmp_path_factory, root, changed):
    (outside := tmp_path_factory.mktemp("opt")).joinpath("weights/fold_0").mkdir(parents=True)
    (outside / "weights/fold_0/best.pth").touch()
    (program := outside / "vendor.sh").write_text('#!/bin/sh\n[ "$4 $5" = "007 1.10" ] && cp "$1" "$2"\n')
    program.chmod(0o700)
    (root / "models/vendor.yaml").write_text(
        f"command: [{program}, {{input}}, {{output}}, '{outside}/weights:/m', 007, 1.10]"
    )
    model = loaded(root)
    np.testing.assert_array_equal(model.predict(Inputs(NAC)).voxels, NAC.array)
    with (outside / changed).open("a") as file:
        file.write("# version 2")
    with pytest.raises(Refused, match="not as it was when it was registered"):
        model.predict(Inputs(NAC))


def test_what_a_command_leaves_running_is_stopped(root):
    (root / "models/vendor.yaml").write_text("command: [sh, -c, 'sleep 60 & echo $!; exit 1', {folder}]")
    with pytest.raises(Refused) as refusal:
        loaded(root).predict(Inputs(NAC))
    child = int(re.search(r"\((\d+)\)", str(refusal.value))[1])
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_a_graphs_own_file_of_weights_is_stored_with_it(root):
    graph = onnx.load(write_graph(root / "models/net.onnx"))
    onnx.save(graph, root / "models/net.onnx", save_as_external_data=True, location="k.bin", size_threshold=0)
    (root / "models/vendor.yaml").write_text("onnx: net.onnx")
    np.testing.assert_allclose(loaded(root).predict(Inputs(NAC)).voxels, EXPECTED, rtol=1e-4)


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ("command: python run.py {input} {output}", "write a list"),
        ("command: [run, {input}]", "must have {input} and {output}"),
        ("command: [python, vendor.yaml, {input}, {output}]", "not in the folder that it will run in"),
        ("command: [run, {folder}]\nfiles: ../data", "must not see"),
        ("command: [run, {folder}]\nwindow: [8, 8, 8]", "does not apply to a command"),
        ("command: [run, {folder}]\ntrained_on: [gone.CSV]", "is no file"),
        ("command: [run, {folder}]\ntrained_on: Smith-1, Smith-2", "list patients' IDs as"),
        ("command: [run, {folder}]\ntrained_on: [data/cohort]", "is no file"),
        ("command: [run, {folder}]\ntrained_on: [A;B]", "several in one"),
        ('command: [run, {folder}]\ntrained_on: ["A\\0"]', "invisible character"),
        ("command: [run, {folder}]\ntrained_on: ids.csv", "line 3: .* rounded by a spreadsheet"),
        ("command: [run, {folder}]\ntrained_on: {cohort: ids.csv, splits: []}", "some of its splits"),
        ("command: [run, {folder}]\nfiles: .", "nor a registry keep"),
        ("command: 5", "write a list"),
        ("onnx: vendor.yaml", "cannot load"),
        ("onnx: net.onnx\nwindow: [8, 8, 8]", "takes only"),
        ("onnx: net.onnx\naxes: XYZ", "three letters"),
        ("gives: ct", "either command or onnx"),
    ],
)
def test_a_faulty_recipe_is_refused_with_its_cause(root, recipe, cause):
    (root / "data").mkdir()
    (root / "data/ac.nii.gz").touch()
    (root / "ids.csv").write_text("PatientID\n4711\n1.23457E+11\n")
    write_graph(root / "models/net.onnx", (1, 1, 16, 16, 16))
    (root / "models/vendor.yaml").write_text(recipe)
    with pytest.raises(BadInput, match=cause):
        loaded(root)


@settings(max_examples=12)
@given(
    st.sampled_from([(1, 1, 16, 24, 48), ("n", 1, "x", "y", "z"), (1, 1, "x", 12), (1, 1, 8, "y", "z")]),
    st.sampled_from(["RAS", "lps", "SPL"]),
    st.floats(0.1, 10),
)
def test_a_graph_gives_the_same_image_in_any_windows_axes_and_units(tmp_path_factory, shape, axes, unit):
    file = write_graph(tmp_path_factory.mktemp("graph") / "net.onnx", shape)
    recipe = OutsideRecipe(onnx="net", axes=axes, units={"input": [0, unit], "output": [0, unit**2]})
    np.testing.assert_allclose(OnnxModel(file, recipe).predict(Inputs(NAC)).voxels, EXPECTED, rtol=1e-4)


def test_a_graph_sees_its_own_spacing_and_axis_order(tmp_path):
    """Its factor fits only 100 slices of 2 mm that run from the head down, and keeps the upper half."""
    factor = 16 * 1.001 * (np.arange(100) < 50)[:, None, None]
    recipe = OutsideRecipe(onnx="net", axes="IPL", spacing_mm=(2, 5, 5))
    found = OnnxModel(write_graph(tmp_path / "net.onnx", factor=factor), recipe).predict(Inputs(NAC)).voxels
    assert (found[..., :19].max(), found[..., 21:].sum() / EXPECTED[..., 21:].sum()) == (
        0,
        pytest.approx(1, abs=0.02),
    )


@pytest.mark.parametrize(
    ("image", "gives", "seems"),
    [
        (4000 * EXPECTED, "ac", "Bq/mL"),
        (0.0096 * (EXPECTED > 0), "ac", "attenuation per mm"),
        (0.096 * (EXPECTED > 0), "mu", "attenuation per cm"),
        (1040.0 * (EXPECTED > 0), "ct", "shifted CT numbers"),
        (EXPECTED, "ct", "another unit"),
    ],
)
def test_another_unit_is_named(image, gives, seems):
    with pytest.raises(BadInput, match=f"look like .*{seems}"):
        require_units(image, gives, "it")


def test_the_monai_example_exports_what_its_network_computes(root, monkeypatch):
    import torch

    phantoms.save_cohort(STUDIES[-2:], root / "data")
    monkeypatch.chdir(root)
    monkeypatch.setattr(sys, "argv", ["example", "2"])
    with pytest.warns(DeprecationWarning, match="legacy"):
        network = runpy.run_path(str(phantoms.ROOT / "models/examples/monai_unet.py"))["network"]
    window = torch.rand(1, 1, 64, 48, 16, generator=torch.Generator().manual_seed(0))
    scan = replace(NAC, array=0.5 * window[0, 0].numpy(), affine=np.diag([8.0, 8, 8, 1]))
    found = loaded(root, "monai").predict(Inputs(scan)).voxels
    np.testing.assert_allclose(found, 2 * network(window).detach()[0, 0], atol=1e-4)
