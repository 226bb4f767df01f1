"""A model trained on simulation, on the real exam acrin-042, straight from its DICOM folders."""

import json

import numpy as np
import pandas as pd
import pytest
from commands import petgate

from petgate.cohort.manifest import Scan, write_cohort
from petgate.imaging.read import read_pet


def test_the_exam_is_corrected_scored_in_body_and_lung_and_found_insufficient(workspace, real_data):
    exam = real_data("acrin-042")
    correct = "correct", exam / "PET_NAC", "--model", "unet"
    refusal = petgate(*correct, "tool/a_1.nii.gz", cwd=workspace)
    assert (refusal.status, "it is a real scan" in refusal.text) == (3, True)
    for out in ("tool/a_1.nii.gz", "series"):
        assert petgate(*correct, out, "--allow-unvalidated", cwd=workspace).status == 0
    nifti, dicom = read_pet(workspace / "tool/a_1.nii.gz"), read_pet(workspace / "series")
    np.testing.assert_allclose(dicom.array, nifti.array, atol=2e-3)
    assert dicom.provenance.notes == nifti.provenance.notes == ("attenuation/2", "unpromoted", "unvalidated")

    write_cohort(
        workspace / "real.csv", [Scan("a", nac=exam / "PET_NAC", ac=exam / "PET_AC", ct=exam / "CT")]
    )
    result = petgate(
        "evaluate", "--cohort", "real.csv", "--predictions", "tool", "--out", "out", cwd=workspace
    )
    verdict = json.loads((workspace / "out" / "verdict.json").read_text())
    assert (result.status, verdict["verdict"], verdict["simulated"]) == (3, "insufficient", False)
    table = pd.read_csv(workspace / "out" / "metrics.csv", index_col="voi")
    assert list(table.index) == ["body", "lung"]
    assert table.loc["body", "suvmax_ref"] == pytest.approx(51.093, abs=5e-4)
    assert table.loc["body", "nac_ncc"] == pytest.approx(0.71, abs=0.01)
