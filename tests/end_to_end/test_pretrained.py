"""`--model pretrained`, in a folder that is no workspace."""

import nibabel as nib
import numpy as np
import pytest
from commands import petgate

from petgate.imaging.body import body_mask
from petgate.imaging.labels import Organ
from petgate.imaging.nifti import read_nifti
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import resample
from petgate.simulation.cohort import write_exam
from petgate.tomography.scanner import Scanner


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    return write_exam(
        tmp_path_factory.mktemp("exam"), Scanner(48, 11.0, 12.0, tof_ps=380), (3,), "a", 1, "holdout"
    )


def test_a_simulated_scan_is_corrected_and_marked_and_its_map_is_water_in_the_liver(scan, tmp_path):
    result = petgate(
        "correct", scan.nac, "ac.nii.gz", "--model", "pretrained", "--mu", "mu.nii.gz", cwd=tmp_path
    )
    assert result.status == 0, result.output
    assert "OSEM 2i 16s 6mm TOF 380ps" in result.text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ac.nii.gz", "mu.nii.gz"]
    found, mu, ac, organs = map(
        read_nifti, (tmp_path / "ac.nii.gz", tmp_path / "mu.nii.gz", scan.ac, scan.organs)
    )
    assert found.provenance.notes == ("attenuation/0", "unpromoted")
    assert found.array.sum() == pytest.approx(ac.array.sum(), rel=0.15)
    assert mu.same_grid(ac)
    assert (mu.provenance.simulated, mu.provenance.marks) == (True, found.provenance.marks)
    assert np.median(mu.array[organs.array == Organ.LIVER]) == pytest.approx(0.0098, rel=0.1)
    assert np.median(mu.array[organs.array == Organ.LUNG]) < 0.005

    again = petgate("correct", "mu.nii.gz", "other.nii.gz", "--model", "pretrained", cwd=tmp_path)
    assert (again.status, "it is an attenuation map" in again.text) == (2, True)


@pytest.mark.parametrize("mu", ["ac.nii.gz", "mine.nii.gz", "mu.txt"])
def test_a_map_never_takes_the_place_of_the_result_or_of_a_users_file(scan, tmp_path, mu):
    (tmp_path / "mine.nii.gz").write_bytes(scan.ct.read_bytes())
    assert (
        petgate("correct", scan.nac, "ac.nii.gz", "--model", "pretrained", "--mu", mu, cwd=tmp_path).status
        == 2
    )
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [scan.ct.read_bytes()]


def test_a_model_without_a_map_says_so_and_writes_nothing(gated):
    nac = next(gated.glob("data/**/*nac*.nii.gz"))
    result = petgate("correct", nac, "ac.nii.gz", "--model", "exact", "--mu", "mu.nii.gz", cwd=gated)
    assert (result.status, "makes no attenuation map" in result.text) == (2, True)
    assert not list(gated.glob("*.nii.gz"))


def test_a_bare_file_takes_its_settings_from_its_sidecar(scan, tmp_path):
    image = nib.load(scan.nac)
    nib.save(nib.Nifti1Image(image.get_fdata()[:, :, 30:46], image.affine), tmp_path / "nac.nii")
    (tmp_path / "nac.json").write_text(
        '{"ReconstructionMethod": "OSEM+TOF 1i10s", "ConvolutionKernel": "All-pass"}'
    )
    result = petgate(
        "correct", "nac.nii", "ac.nii", "--model", "pretrained", "--allow-unvalidated", cwd=tmp_path
    )
    assert (result.status, "OSEM 1i 10s 0mm z0mm TOF 400ps" in result.text) == (0, True)


def test_a_simulated_scan_is_labelled_and_marked(scan, tmp_path):
    result = petgate(
        "label", scan.ac, "labels.nii.gz", "--ct", scan.ct, "--model", "pretrained", cwd=tmp_path
    )
    assert result.status == 0, result.output
    labels, organs = read_nifti(tmp_path / "labels.nii.gz"), read_nifti(scan.organs)
    assert labels.provenance.notes == ("fepu/0", "unpromoted")
    for organ in (Organ.BRAIN, Organ.BLADDER):
        assert np.bincount(labels.array[organs.array == organ]).argmax() == organ


def test_the_real_exam_needs_leave_and_is_corrected_as_well_as_the_manual_says(real_data, tmp_path):
    exam = real_data("acrin-042")
    correct = "correct", exam / "PET_NAC", "ac.nii", "--model", "pretrained"
    refusal = petgate(*correct, cwd=tmp_path)
    assert (refusal.status, "it is a real scan" in refusal.text) == (3, True)
    assert "OSEM 2i 30s 5.14mm" in petgate(*correct, "--allow-unvalidated", cwd=tmp_path).text
    found, ac = read_pet(tmp_path / "ac.nii"), read_pet(exam / "PET_AC")
    body = body_mask(resample(read_ct(exam / "CT"), ac, outside=-1000.0))
    assert found.provenance.notes == ("attenuation/0", "unpromoted", "unvalidated")
    assert np.corrcoef(found.array[body], ac.array[body])[0, 1] == pytest.approx(0.959, abs=0.005)
    assert 100 * (1 - found.array[body].sum() / ac.array[body].sum()) == pytest.approx(9.5, abs=1)
