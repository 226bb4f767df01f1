"""A model trained on simulation, on the real exam acrin-042, straight from its DICOM folders."""

import numpy as np
from commands import petgate

from petgate.imaging.read import read_pet


def test_the_exam_needs_leave_and_is_corrected_alike_as_nifti_and_as_dicom(workspace, real_data):
    exam = real_data("acrin-042")
    correct = "correct", exam / "PET_NAC", "--model", "unet"
    refusal = petgate(*correct, "tool/a_1.nii.gz", cwd=workspace)
    assert (refusal.status, "it is a real scan" in refusal.text) == (3, True)
    for out in ("tool/a_1.nii.gz", "series"):
        assert petgate(*correct, out, "--allow-unvalidated", cwd=workspace).status == 0
    nifti, dicom = read_pet(workspace / "tool/a_1.nii.gz"), read_pet(workspace / "series")
    np.testing.assert_allclose(dicom.array, nifti.array, atol=2e-3)
    assert dicom.provenance.notes == nifti.provenance.notes == ("attenuation/2", "unpromoted", "unvalidated")
