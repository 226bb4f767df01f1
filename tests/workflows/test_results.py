import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from commands import petgate
from gated_workspace import STUDIES, alias, corrected, stored

from petgate.imaging.nifti import read_nifti, write_nifti
from petgate.imaging.volume import Provenance
from petgate.registry.store import Store

NAC = "data/0-nac.nii.gz"


def correct(root, *options, nac=NAC):
    return petgate("correct", nac, "out.nii.gz", *options, cwd=root)


def notes(root):
    return read_nifti(root / "out.nii.gz").provenance.notes


def test_the_champion_corrects_a_scan_on_the_scans_own_grid(gated):
    petgate("promote", "close", cwd=gated)
    turned = nib.load(gated / NAC).as_reoriented([[2, -1], [0, -1], [1, 1]])
    nib.save(turned, gated / "turned.nii")
    assert correct(gated, nac="turned.nii").status == 0
    out = nib.load(gated / "out.nii.gz")
    np.testing.assert_allclose(out.affine, turned.affine)
    np.testing.assert_allclose(out.dataobj, corrected(turned.get_fdata(), "close"), rtol=1e-5)
    assert notes(gated) == ("attenuation/2",)


def test_without_a_champion_only_a_named_model_runs_and_is_marked(gated):
    result = correct(gated)
    assert (result.status, (gated / "out.nii.gz").exists()) == (3, False)
    assert "petgate promote" in result.text
    assert correct(gated, "--model", "biased").status == 0
    assert notes(gated) == ("attenuation/3", "unpromoted")


@pytest.mark.parametrize("command", [("correct", NAC, "out.nii.gz"), ("serve",)])
@pytest.mark.parametrize("promoted", [None, 1])
def test_an_alias_moved_by_hand_is_refused_by_name_and_rollback_undoes_it(gated, command, promoted):
    if promoted:
        petgate("promote", "exact", cwd=gated)
    Store(gated).client.set_registered_model_alias("attenuation", "champion", "2")
    result = petgate(*command, cwd=gated)
    assert result.status == 3
    assert "changed by hand: it points at attenuation/2" in result.text
    assert (petgate("rollback", "attenuation", cwd=gated).status, alias(gated)) == (0, promoted)


@pytest.mark.parametrize("command", [("correct", NAC, "out.nii.gz"), ("serve",)])
def test_swapped_weights_are_refused_even_if_the_tag_is_made_to_match(gated, command):
    petgate("promote", "exact", cwd=gated)
    shutil.copytree(stored(gated, 3, "files"), stored(gated, 1, "files"), dirs_exist_ok=True)
    client = Store(gated).client
    client.set_model_version_tag(
        "attenuation", "1", "sha256", client.get_model_version("attenuation", "3").tags["sha256"]
    )
    result = petgate(*command, cwd=gated)
    assert result.status == 3
    assert "model files of attenuation/1 (exact) have been changed" in result.text


@pytest.mark.parametrize(
    ("scan", "model", "cause"),
    [
        (
            replace(STUDIES[0].nac, provenance=Provenance(corrected=True)),
            "exact",
            "passed on: it is already corrected",
        ),
        (
            replace(STUDIES[0].nac, provenance=Provenance(tracer="PSMA")),
            "biased",
            "was trained on: its tracer is PSMA",
        ),
    ],
)
def test_an_unfit_scan_is_refused_unless_allowed_and_then_marked(gated, scan, model, cause):
    write_nifti(scan, gated / "odd.nii.gz")
    result = correct(gated, "--model", model, nac="odd.nii.gz")
    assert (result.status, (gated / "out.nii.gz").exists()) == (3, False)
    assert cause in result.text
    assert correct(gated, "--model", model, "--allow-unvalidated", nac="odd.nii.gz").status == 0
    assert notes(gated)[-1] == "unvalidated"


@pytest.mark.parametrize("options", [[], ["--allow-unvalidated"]])
def test_a_scan_on_another_scale_is_refused_even_if_allowed(gated, options):
    result = correct(gated, "--model", "exact", *options, nac="data/0-ac.nii.gz")
    assert (result.status, (gated / "out.nii.gz").exists()) == (3, False)
    assert "passed on: its calibration differs" in result.text


@pytest.mark.parametrize(
    ("nac", "out", "cause"),
    [
        ("absent.nii.gz", "out.nii.gz", "absent.nii.gz: no such file"),
        ("params.yaml", "out.nii.gz", "params.yaml: it is damaged"),
        (NAC, "out.png", "End it in .nii.gz"),
        (NAC, "data/0-ac.nii.gz", "is not an earlier, unedited output of `petgate correct`"),
        (NAC, NAC, "it is the input"),
        (NAC, "params.yaml/out.nii.gz", "cannot be written"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(gated, nac, out, cause):
    result = petgate("correct", nac, out, "--model", "exact", cwd=gated)
    assert result.status == 2
    assert cause in result.text
    assert not list(gated.glob("out*")) + list(gated.glob(".partial*"))
