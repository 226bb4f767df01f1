"""autoPET and PET-BIDS, and NACs that are synthesised for them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from import_sources import body, voxels, write_exam, write_image

from petgate.cohort.manifest import is_synthesised, read_cohort, write_cohort
from petgate.cohort.synthesis import synthesise_nac
from petgate.errors import BadInput
from petgate.imaging.body import body_mask
from petgate.imaging.nifti import read_nifti
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import resample

LESION = np.pad(np.ones((2, 2, 2)), ((7, 7), (9, 9), (9, 9)))
#: 70 kg, and 350 MBq a half-life before the time that the image is corrected to: SUV is Bq/mL over 2,500.
SIDECAR = {
    **{"Units": "Bq/mL", "TracerName": "FDG", "TracerRadionuclide": "F18", "InjectionStart": -3586.2},
    **{"InjectedRadioactivity": 350, "InjectedRadioactivityUnits": "MBq", "ScanStart": 0},
    **{"ImageDecayCorrected": True, "ImageDecayCorrectionTime": 3000, "ManufacturersModelName": "Vision"},
}


def write_autopet(folder, names=("SUV", "CTres", "SEG")):
    for name, array in zip(names, (body() + 5 * LESION, body() * 1000.0 - 1000, LESION), strict=True):
        write_image(folder / f"{name}.nii.gz", array)


def write_bids(root, scale=2500, participants="sub-01\tF\t70\t1.65\t93", **changes):
    pet = root / "sub-01" / "ses-base" / "pet"
    write_image(pet / "sub-01_ses-base_rec-acstat_pet.nii.gz", body() * scale)
    write_image(pet / "sub-01_ses-base_rec-nacstat_pet.nii.gz", body() * scale / 5)
    write_image(pet.parent / "ct" / "sub-01_ses-base_ct.nii.gz", body() * 1000.0 - 1000)
    write_image(
        root / "derivatives/model/sub-01/ses-base/pet/sub-01_ses-base_label-lesion_mask.nii.gz", LESION
    )
    write_image(root / "derivatives/model/sub-01/ses-base/pet/sub-01_ses-base_desc-smooth_pet.nii.gz", body())
    (root / "pet.json").write_text(json.dumps(SIDECAR))
    for name in ("acstat", "nacstat"):
        (pet / f"sub-01_ses-base_rec-{name}_pet.json").write_text(json.dumps(changes))
    (root / "participants.tsv").write_text(f"participant_id\tsex\tweight\theight\tage\n{participants}\n")


def test_autopet_studies_become_visits_by_their_dates_in_either_layout(workspace, export):
    write_autopet(export / "PETCT_0af7ffe12a" / "12-01-2004-NA-PET-CT-96698")
    write_autopet(export / "PETCT_0af7ffe12a" / "01-10-2005-NA-PET-CT-11111")
    case = "psma_0198cdca94fbb95f_2020-05-09"
    write_autopet(export / "imagesTr", (f"{case}_0001", f"{case}_0000", f"../labelsTr/{case}"))
    assert workspace.take(export).faults == 0
    assert sorted((row.tracer, row.visit, row.day) for row in workspace.rows) == [
        ("FDG", "1", 0),
        ("FDG", "2", 40),
        ("PSMA", "1", 0),
    ]
    assert all(row.ct and np.array_equal(voxels(row.lesions), LESION) for row in workspace.rows)


@pytest.mark.parametrize(
    ("scale", "changes"),
    [
        (2500, {}),
        (2.5, {"Units": "kBq/ml"}),
        (1, {"Units": "g/mL", "InjectedRadioactivity": "n/a"}),
        (5000, {"ImageDecayCorrectionTime": -3586.2}),
        (
            2500,
            {
                "InjectedRadioactivity": 350 / 37,
                "InjectedRadioactivityUnits": "mCi",
                "TracerRadionuclide": "18F",
            },
        ),
    ],
)
def test_pet_bids_gives_suv_however_it_is_stated(workspace, export, scale, changes):
    write_bids(export, scale, **changes)
    assert workspace.take(export).faults == 0
    [row] = workspace.rows
    assert (voxels(row.ac).max(), voxels(row.nac).max()) == pytest.approx((1, 0.2), rel=1e-4)
    assert (row.sex, row.weight_kg, row.height_cm, row.age, row.scanner) == ("F", 70, 165, 90, "Vision")
    assert (row.uptake_min, bool(row.ct), voxels(row.lesions).sum()) == (59.77, True, 8)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"participants": "sub-01\tF\tn/a\tn/a\tn/a"}, "the weight"),
        ({"participants": "sub-01\tF\t70000\tn/a\tn/a"}, "implausible"),
        ({"ImageDecayCorrected": False}, "ImageDecayCorrected"),
        ({"InjectedRadioactivityUnits": "Bq"}, "implausible"),
        ({"Units": "counts"}, "Units"),
        ({"InjectionStart": "10:00"}, "InjectionStart"),
    ],
)
def test_pet_bids_without_what_suv_needs_is_refused(workspace, export, options, cause):
    write_bids(export, **options)
    [outcome] = workspace.take(export).outcomes
    assert (outcome.state, cause in outcome.notes[0]) == ("refused", True)


def test_a_synthesised_nac_is_marked_is_no_evidence_and_gives_way_to_a_measured_one(workspace, export):
    write_exam(export / "a", "A", 1, ("ac", "ct"), PatientName="A")
    workspace.take(export, split="train")
    write_exam(export / "b", "B", 2, ("ac", "ct"), PatientName="B")
    workspace.take(export, split="holdout", synthesise_nac=True)
    trained, held_out = workspace.rows
    header = read_nifti(trained.nac).provenance
    assert (header.simulated, header.corrected, header.notes, held_out.nac) == (
        True,
        False,
        ("synthesised",),
        None,
    )
    assert all(outcome.notes == () for outcome in workspace.take(export).outcomes)
    assert workspace.rows == (trained, held_out)

    write_cohort(moved := workspace.data / "moved.csv", [replace(trained, split="holdout")])
    for columns in (["nac"], ["ac"]):
        with pytest.raises(BadInput, match="synthesised NACs, which are no evidence"):
            read_cohort(moved).rows_for("holdout", columns)
    write_exam(export / "a", "A", 1, ("nac",), PatientName="A")
    workspace.take(export)
    assert (is_synthesised(workspace.rows[0].nac), voxels(workspace.rows[0].nac).max()) == (
        False,
        pytest.approx(0.2),
    )


def test_the_nac_synthesised_for_the_real_exam_is_like_its_real_one(real_data):
    exam = real_data("acrin-042")
    nac, ac = (read_pet(exam / name) for name in ("PET_NAC", "PET_AC"))
    nac, ac = (image.with_array(image.array[:, :, :64]) for image in (nac, ac))
    ct = resample(read_ct(exam / "CT"), ac, outside=-1000.0)
    made, inside = synthesise_nac(ac, ct).array, body_mask(ct)
    assert np.corrcoef(made[inside], nac.array[inside])[0, 1] > 0.93
    assert made[inside].sum() == pytest.approx(nac.array[inside].sum(), rel=0.15)


def test_dicom_beside_another_layout_is_listed_as_skipped(workspace, export):
    write_bids(export)
    write_exam(export / "sourcedata", parts=("ac",))
    [(_, skipped)] = workspace.take(export).skipped
    assert (len(workspace.rows), skipped.what) == (1, f"{len(body())} DICOM files")
