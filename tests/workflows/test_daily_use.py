"""`--batch` and `monitor`."""

import json
import os
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from commands import petgate
from gated_workspace import corrected, study
from hypothesis import given
from hypothesis import strategies as st
from import_sources import write_exam
from scipy import stats

from petgate.evaluation.drift import by_scanner, change_point
from petgate.imaging.nifti import read_nifti, write_nifti
from petgate.imaging.volume import Volume
from petgate.models.controls import Controls, Use
from petgate.models.domain import Traits
from petgate.models.model import Inputs
from petgate.quantify.liver import find_liver
from petgate.workflows.batch import Batch


@pytest.fixture
def root(gated):
    assert petgate("promote", "exact", cwd=gated).status == 0
    return gated


def write_nacs(folder, patients, gain=1.0):
    """The model squares them, so `gain` is that of its result."""
    for patient in patients:
        nac = study(patient).nac
        write_nifti(nac.with_array(nac.array * gain**0.5), folder / f"Okafor{patient}.nii.gz")


def outcomes(root):
    return pd.read_csv(root / "out/outcomes.csv", index_col="exam", dtype=str)


def test_a_batch_goes_on_past_bad_exams_resumes_and_prints_no_name(root):
    write_nacs(root / "in", [20, 21])
    write_nacs(root / "in", [22], gain=100)
    (root / "in/=cut.nii.gz").write_bytes((root / "in/Okafor20.nii.gz").read_bytes()[:900])
    for image in ("nac", "ac", "organs"):
        (root / "in/pair").mkdir(exist_ok=True)
        shutil.copy(root / f"data/0-{image}.nii.gz", root / f"in/pair/{image.upper()}.nii.gz")
    first = petgate("correct", "--batch", "in", "out", cwd=root)
    assert (first.status, "Okafor" in first.output) == (2, False)
    assert outcomes(root)["outcome"].to_dict() == {
        "'=cut": "bad input",
        **{"Okafor20": "done", "Okafor21": "done", "Okafor22": "refused", "pair/NAC": "done"},
    }
    assert "calibration differs" in outcomes(root)["detail"]["Okafor22"]
    found = read_nifti(root / "out/Okafor21.nii.gz").array
    np.testing.assert_allclose(found, corrected(study(21).nac.array, "exact"), rtol=1e-3, atol=1e-5)

    (root / "in/=cut.nii.gz").unlink()
    (root / "out/Okafor20.nii.gz").unlink()
    write_nacs(root / "in", [22])
    again = petgate("correct", "--batch", "in", "out", cwd=root)
    assert (again.status, "Done: 4, of which an earlier run had done 2." in again.text) == (0, True)
    [scanner] = json.loads(petgate("monitor", "--json", cwd=root).output)[0]["scanners"]
    assert (scanner["served"], scanner["refused"]) == (4, 1)
    assert scanner["charts"]["body_me"]["values"] == [pytest.approx(-0.1, abs=0.01)]
    assert "Okafor" not in (root / ".petgate/uses.jsonl").read_text()


@pytest.mark.parametrize(
    ("task", "names", "expected"),
    [
        (
            "attenuation",
            "a_PET_non_AC a_PET_AC a_CT",
            [{"pet": "a_PET_non_AC", "ac": "a_PET_AC", "ct": "a_CT"}],
        ),
        (
            "attenuation",
            "nac1 ac1 nac2 PET_CT_WB",
            [{"pet": "PET_CT_WB"}, {"pet": "nac1", "ac": "ac1"}, {"pet": "nac2"}],
        ),
        ("fepu", "SUV PET CT CTres SEG", [{"pet": "SUV", "ct": "CTres"}]),
        (
            "fepu",
            "sub-1_rec-ac_pet sub-1_rec-nac_pet sub-1_ct",
            [{"pet": "sub-1_rec-ac_pet", "ct": "sub-1_ct"}],
        ),
    ],
)
def test_files_are_paired_as_people_name_them(tmp_path, task, names, expected):
    for name in names.split():
        (tmp_path / f"{name}.nii.gz").touch()
    exams = Batch(task, tmp_path, tmp_path / "out", {})._exams()
    assert [{role: file.name[:-7] for role, file in exam.images.items()} for exam in exams] == expected


def test_odd_names_resume_and_a_broken_link_gets_a_row(root):
    for name in (os.fsdecode(b"M\xfcller"), " spaced"):
        write_nifti(study(20).nac, root / "in" / name / "nac.nii.gz")
    (root / "in/gone.nii.gz").symlink_to("nowhere")
    results = [petgate("correct", "--batch", "in", "out", cwd=root).text for _ in range(2)]
    assert ("had done 2. Refused: 0. Bad input: 1." in results[1], len(outcomes(root))) == (True, 3)


def test_a_flat_export_is_parted_into_its_studies_and_a_scanners_own_ac_is_tracked(root):
    for number in (1, 2):
        write_exam(root / "made" / str(number), f"HOSP-{number}", number)
    (root / "in").mkdir()
    for number, file in enumerate(sorted(file for file in (root / "made").rglob("*") if file.is_file())):
        file.rename(root / "in" / f"{number:03}")
    result = petgate("correct", "--batch", "in", "out", "--dicom", "--allow-unvalidated", cwd=root)
    assert (result.status, len(outcomes(root))) == (0, 2), outcomes(root)["detail"].tolist()
    assert all(
        list((root / "out" / name).glob("*.dcm"))
        for name in pd.read_csv(root / "out/outcomes.csv", dtype=str)["output"]
    )
    assert (root / ".petgate/uses.jsonl").read_text().count("body_me") == 2


def test_monitor_is_quiet_on_steady_scans_and_exits_3_once_they_read_a_tenth_high(root):
    assert "too few scans to tell" in petgate("monitor", cwd=root).text
    for patients, gain, status in ((range(20, 28), 1, 0), (range(30, 36), 1.1, 3)):
        write_nacs(root / "in", patients, gain)
        assert petgate("correct", "--batch", "in", "out", cwd=root).status == 0
        result = petgate("monitor", cwd=root)
        assert result.status == status, result.output
    change = re.search(r"Liver SUV: (\S+)% over the last 6 scans", result.text)[1]
    assert float(change) == pytest.approx(10, abs=1)
    assert "data:image/png" in (root / "results/monitor.html").read_text()
    assert petgate("monitor", "--since", "2999-01-01", cwd=root).status == 0


@given(st.integers(0, 2**32 - 1), st.integers(5, 30))
def test_the_change_point_is_the_split_with_the_largest_t(seed, newest):
    series = np.random.default_rng(seed).normal(size=10 + newest)
    tests = {k: stats.ttest_ind(series[-k:], series[:-k]) for k in range(5, newest + 1)}
    best = min(tests, key=lambda k: tests[k].pvalue)
    expected = best, series[-best:].mean() - series[:-best].mean(), stats.norm.isf(tests[best].pvalue / 2)
    assert change_point(series, newest) == pytest.approx(expected)


def uses(outcome="served", scans=range(6), **controls):
    return [
        Use(model="attenuation/1", outcome=outcome, scan=str(n), controls=Controls(**controls)) for n in scans
    ]


@pytest.mark.parametrize(
    ("log", "alarm"),
    [
        (uses(liver_suv=3.0), "Liver SUV: +"),
        (uses(liver_suv=3.0, trunk_cm2=1500), None),  # large patients
        (uses(liver_suv=3.0, scans=[1] * 9), None),  # one scan, sent again and again
        (uses(liver_suv=2.05), None),  # sure, but small
        (uses("refused"), "6 of the last 6"),
        (uses(body_me=-6.0), "beyond the gate's ±4%"),
        (
            uses(liver_suv=2.0, scanner="A") + uses(scans=range(6, 12), liver_suv=1.5, scanner="B"),
            "B Liver SUV: -",
        ),
    ],
)
def test_what_is_drift(log, alarm):
    holdout = [Controls(liver_suv=2 + n / 1000) for n in range(10)]
    found = [f"{record.name} {one}" for record in by_scanner(log, holdout, [], 4) for one in record.alarms]
    assert [alarm in one for one in found] == [True] * bool(alarm)


@given(st.floats(0.01, 100))
def test_the_liver_is_found_on_any_scale_and_only_on_the_right(scale):
    ac = replace(one := study(0).ac, array=scale * one.array)
    assert find_liver(ac.array, ac.spacing_mm).suv_in(ac.array) == pytest.approx(2.2 * scale, rel=0.03)
    assert not find_liver(ac.array[::-1], ac.spacing_mm).blocks.any()


@given(st.tuples(*[st.integers(2, 12)] * 3), st.floats(1, 40), st.sampled_from([0, 1, -0.2]))
def test_any_scan_can_be_logged_however_small_or_odd(shape, mm, floor):
    pet = Volume(np.float32(np.random.default_rng(0).uniform(floor, 1, shape)), np.diag([mm, mm, mm, 1]))
    controls = Controls.of(Traits.of(Inputs(pet)), pet.with_array(0.9 * pet.array), pet.array)
    assert controls.body_me == pytest.approx(10, abs=0.01)
