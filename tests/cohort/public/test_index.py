"""The choice of series, in the real index. Each expected answer was read off its study's list of series."""

import json
import sys

import pytest
from commands import petgate

from petgate.cohort.public.index import read_collections


@pytest.fixture(scope="module")
def exams():
    return [exam for collection in read_collections() for exam in collection.exams]


@pytest.mark.parametrize(
    ("patient", "date", "nac", "ac", "ct"),
    [
        ("R01-055", "1993-08-25", "TORSO_3D_NAC", "TORSO_3D_AC", "CT_SLICES"),  # not their reformats
        ("AMC-024", "1994-10-18", "WB 3D NAC", "WB 3D MAC", "CT FUSION"),  # not the second AC
        ("09389147", "2006-12-25", "PET FDG NAC", "PET FDG SUV", "CT 2.5MM STD"),  # no cine series
        (
            "70865029",
            "2004-12-27",
            "FDG 5AFOV Chest U L NAC",
            "FDG SUV 5AFOV Chest U L",
            None,
        ),  # no transmission
        ("PET-030", "1959-12-23", "WBNAC.img: Body-noattn", "WBAC.img: Body-ramla3d-3dac-s", None),
        (
            "PET-083",
            "1960-05-28",
            "PET NO AC  55CM",
            "PET CTAC  55CM",
            "CTAC SLICES",
        ),  # the longer of two pairs
        ("PET-133", "1959-12-23", "PET NAC 2D", "PET AC 2D", "CTAC"),  # not the legs
        ("00037", "2009-06-30", "PET NAC", "PET AC TOF", "CTAC"),
    ],
)
def test_the_scanners_own_pair_of_the_trunk_is_chosen(exams, patient, date, nac, ac, ct):
    [exam] = [one for one in exams if one.patient.endswith(patient) and one.date == date]
    assert [getattr(exam.series.get(name), "description", None) for name in ("nac", "ac", "ct")] == [
        nac,
        ac,
        ct,
    ]


def test_a_dry_run_needs_no_workspace_and_more_patients_add_to_fewer(tmp_path):
    two, three = (
        json.loads(
            petgate("fetch", "Anti-PD-1_Lung", "--patients", n, "--dry-run", "--json", cwd=tmp_path).output
        )
        for n in (2, 3)
    )
    assert (len({exam["patient"] for exam in two}), three[: len(two)]) == (2, two)
    assert two[0].keys() >= {"patient", "nac", "ac", "ct", "seg"}
    text = petgate("fetch", "anti_pd_1_lung", "--patients", 2, "--dry-run", cwd=tmp_path).text
    assert all(words in text for words in ("CC BY 3.0", "https://doi.org/10.7937", "model-labelled", " GB."))
    assert not list(tmp_path.iterdir())


def test_an_unknown_collection_or_a_missing_extra_is_explained(tmp_path, monkeypatch):
    assert "acrin_nsclc_fdg_pet" in petgate("fetch", "acrin", cwd=tmp_path).text
    monkeypatch.setitem(sys.modules, "idc_index_data", None)
    result = petgate("fetch", cwd=tmp_path)
    assert (result.status, "petgate[fetch]" in result.text) == (2, True)
