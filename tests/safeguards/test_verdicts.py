"""A verdict rests on a sound cohort, on the whole image, and on the code and limits of today."""

import json
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import phantoms
import pytest
from commands import petgate, run
from gated_workspace import STUDIES, alias
from import_sources import write_exam

HOLDOUT = STUDIES[:10]


def judge(folder, predict, studies=HOLDOUT, edit_cohort=lambda table: None):
    """The verdict on a tool whose predictions are the references, changed by `predict`."""
    edit_cohort(phantoms.save_cohort(studies, folder / "data"))
    phantoms.save_predictions(studies, folder / "predictions", predict)
    options = "--cohort", "data/cohort.csv", "--predictions", "predictions", "--no-figures", "--out", "out"
    result = petgate("evaluate", *options, cwd=folder)
    assert result.status in (0, 3), result.output
    return json.loads((folder / "out/verdict.json").read_text())


def failed(verdict):
    return {check["name"] for check in verdict["checks"] if check["outcome"] == "fail"}


def test_a_cohort_that_check_rejects_gives_no_verdict_and_promotes_nothing(gated):
    # A training scan, so that the hold-out's hash and the earlier verdict stay as they are.
    nac = nib.load(gated / "data/10-nac.nii.gz")
    ac = nib.load(gated / "data/10-ac.nii.gz").get_fdata(dtype=np.float32)
    nib.save(nib.Nifti1Image(ac, nac.affine, nac.header), gated / "data/10-nac.nii.gz")
    assert petgate("check", cwd=gated).status == 2
    evaluation = petgate("evaluate", "exact", cwd=gated)
    assert (evaluation.status, "petgate check" in evaluation.text) == (2, True)
    assert (petgate("promote", "exact", cwd=gated).status, alias(gated)) == (3, None)


@pytest.mark.parametrize(("suv", "check"), [(50, "largest invented focus"), (-20, "largest erased focus")])
def test_uptake_in_the_air_fails(tmp_path, suv, check):
    def predict(image, study):
        image[:2, :2, 10:20] = suv
        assert not study.organs[:2, :2].any()
        return image

    assert check in failed(judge(tmp_path, predict))


def test_a_false_liver_lesion_of_under_twice_the_livers_uptake_fails(tmp_path):
    def predict(image, study):
        if study is HOLDOUT[0]:  # a phantom's liver is so small that more would show in the mean PSNR
            image[17:20, 8:11, 17:20] *= 1.9  # 3.4 mL of SUV 4.2, in a liver of 2.2
        return image

    assert failed(judge(tmp_path, predict)) == {"most invented lesions in a scan"}


def test_the_body_beyond_a_short_ct_is_scored(tmp_path):
    def with_ct_of_the_upper_half(table):
        organs = HOLDOUT[0].organs
        hu = np.select([organs == 3, organs > 0], [-750, 20], -1000).astype(np.int16)[:, :, 20:]
        moved = nib.affines.from_matvec(5 * np.eye(3), [0, 0, 100])
        for number in range(len(HOLDOUT)):
            nib.save(nib.Nifti1Image(hu + np.int16(number), moved), table.with_name(f"{number}-ct.nii.gz"))
        rows = pd.read_csv(table)
        rows.assign(organs="", ct=rows["ac"].str.replace("-ac", "-ct")).to_csv(table, index=False)

    def predict(image, study):
        image[:, :, :14] *= 0.5
        return image

    judge(tmp_path, predict, edit_cohort=with_ct_of_the_upper_half)
    body = pd.read_csv(tmp_path / "out/metrics.csv").query("voi == 'body'")
    assert body["me"].min() > 10  # 14 slices of 40, of about 30% of the uptake, read half


def test_one_person_under_ids_that_differ_by_leading_zeros_is_one_patient(tmp_path):
    assert petgate("init", "study", cwd=tmp_path).status == 0
    for number, (patient, split) in enumerate([("0048213", "train"), ("48213", "holdout")]):
        export = write_exam(tmp_path / split, patient, number, ["ac", "nac"], day=f"2024030{number + 1}")
        assert petgate("import", export, "--split", split, cwd=tmp_path / "study").status == 0
    rows = pd.read_csv(tmp_path / "study/data/cohort.csv")
    assert (len(rows), rows["patient"].nunique(), set(rows["split"])) == (2, 1, {"train"})


def test_a_written_cohort_with_such_ids_in_two_splits_is_rejected(tmp_path):
    renamed = [
        replace(one, scan=replace(one.scan, patient=patient))
        for one, patient in zip(STUDIES[9:11], ("48213", "0048213"), strict=True)
    ]
    result = petgate("check", phantoms.save_cohort(renamed, tmp_path), cwd=tmp_path)
    assert (result.status, "split" in result.text) == (2, True)


def append(file, text):
    file.write_text(file.read_text() + text)


def test_a_verdict_is_stale_once_the_code_that_scored_it_has_changed(gated, other_petgate):
    append(other_petgate / "quantify/agreement.py", "\nCHANGED = True\n")
    result = run("petgate", "promote", "exact", cwd=gated)
    assert (result.status, "the code that scores changed" in result.text) == (3, True)


def test_comments_make_no_verdict_stale_and_retrain_nothing(gated, other_petgate):
    def fingerprints():
        assert run("petgate", "fingerprint", cwd=gated).status == 0
        return {file.name: file.read_text() for file in (gated / "results/fingerprints").iterdir()}

    before = fingerprints()
    for file in (*other_petgate.rglob("*.py"), gated / "evaluation/default.yaml"):
        append(file, "# a remark\n")
    append(other_petgate / "imaging/dicom/derived.py", "\nCHANGED = True\n")
    assert fingerprints() == before
    assert run("petgate", "promote", "exact", cwd=gated).status == 0


def test_the_holdouts_hash_follows_symlinked_folders(gated, tmp_path):
    from dicom_files import write_pet

    def write_series(suv):
        shutil.rmtree(tmp_path / "archive", ignore_errors=True)
        stored = np.round(1000 * suv.T[:, ::-1, ::-1])
        geometry = {"PixelSpacing": [5, 5], "step": (0, 0, 5), "origin": (-135, -95, 0)}
        write_pet(tmp_path / "archive", stored, RescaleSlope=2.5, **geometry)

    write_series(HOLDOUT[0].ac.array)
    (gated / "data/series").mkdir()
    (gated / "data/series/linked").symlink_to(tmp_path / "archive")
    table = gated / "data/cohort.csv"
    table.write_text(table.read_text().replace(",0-ac.nii.gz", ",series"))
    assert "pass under" in petgate("evaluate", "exact", "--no-figures", cwd=gated).text
    write_series(1.3 * HOLDOUT[0].ac.array)
    result = petgate("promote", "exact", cwd=gated)
    assert (result.status, "the hold-out changed" in result.text) == (3, True)


@pytest.mark.parametrize(
    ("policy", "limit", "percent", "fraction"),
    [
        ("fepu", "min_percent", 90, 0.9),
        ("fepu", "min_balanced_percent", 85, 0.85),
        ("fepu", "max_lesions_hidden_percent", 5, 0.05),
        ("default", "min_usual_share_percent", 90, 0.9),
        ("default", "max_abs_me_percent", 4, 0.04),
    ],
)
def test_a_limit_that_is_a_fraction_is_refused(tmp_path, policy, limit, percent, fraction):
    assert petgate("init", "study", cwd=tmp_path).status == 0
    file = tmp_path / "study/evaluation" / f"{policy}.yaml"
    file.write_text(file.read_text().replace(f" {limit}: {percent}", f" {limit}: {fraction}"))
    result = petgate("fingerprint", cwd=tmp_path / "study")
    assert (result.status, limit in result.text, f"write {percent} for" in result.text) == (2, True, True)
