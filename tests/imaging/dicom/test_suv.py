from copy import deepcopy

import numpy as np
import pytest
from dicom_files import BQML_PER_SUV, HALF_LIFE_S, NAC, private, stored_values, write_pet
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad

from petgate.errors import BadInput
from petgate.imaging.dicom.convert import convert_series
from petgate.imaging.dicom.folder import series_in
from petgate.imaging.dicom.suv import Supplied, age_years
from petgate.imaging.read import read_pet
from petgate.imaging.units import Units, lean_body_mass_kg

SUV = stored_values() / BQML_PER_SUV
GE = {"Manufacturer": "GE MEDICAL SYSTEMS"}
UNDECAYED = {"DecayCorrection": "NONE", "CorrectedImage": ["ATTN", "SCAT"], "ActualFrameDuration": 300_000}
# Two beds of 300 s. Activity equals its mean 149.6 s into each.
BEDS = {
    "AcquisitionTime": lambda index: "110000" if index < 3 else "110500",
    "ActualFrameDuration": 300_000,
    "FrameReferenceTime": lambda index: 149_600 if index < 3 else 449_600,
}
FACTORS = {"DecayFactor": lambda index: round(2 ** ((149.6 if index < 3 else 449.6) / HALF_LIFE_S), 6)}


def suv_of(folder, **tags):
    return read_pet(write_pet(folder, **tags)).as_stored()[0].T


def ge(scan, injection="091000"):
    return GE | {"edit": private(0x0009, "GEMS_PETD_01", x0D=f"19991231{scan}", x3B=f"19991231{injection}")}


def philips(suv="0.0001", activity="0.25"):
    edit = private(0x7053, "Philips PET Private Group", x00=suv, x09=activity)
    return {"Units": "CNTS", "RescaleSlope": 4, "edit": edit}


def second_injection(dataset):
    dataset.RadiopharmaceuticalInformationSequence.append(
        deepcopy(dataset.RadiopharmaceuticalInformationSequence[0])
    )
    dataset.RadiopharmaceuticalInformationSequence[1].RadiopharmaceuticalStartTime = "103000"


def clock(seconds):
    return f"{seconds // 3600 % 24:02}{seconds // 60 % 60:02}{seconds % 60:02}"


SAME_SUV = {
    "plain": {},
    "weight in grams": {"PatientWeight": 70_000},
    "dose in MBq": {"RadionuclideTotalDose": 350},
    "no height or sex": {"PatientSize": None, "PatientSex": None},
    "corrected to the injection": {"DecayCorrection": "ADMIN", "RadionuclideTotalDose": 175e6},
    "injection dated in another year": {"RadiopharmaceuticalStartDateTime": "19870101091000"},
    "injection date without a time": {"RadiopharmaceuticalStartDateTime": "20240305"},
    "injection in UTC": {
        "RadiopharmaceuticalStartDateTime": "20240305081000+0000",
        "TimezoneOffsetFromUTC": "+0100",
    },
    "series date shifted": {"SeriesDate": "19000101"},
    "no dates": {"day": None},
    "series time later": BEDS | {"SeriesTime": "114500"},
    "series time earlier": BEDS | {"SeriesTime": "103000"},
    "series time blanked": BEDS | {"SeriesTime": "000000"},
    "series time absent": BEDS | {"SeriesTime": None},
    "series time later, no frame times": {"SeriesTime": "114500"},
    "first bed left out": BEDS | {"AcquisitionTime": "110500", "FrameReferenceTime": 449_600},
    "borne out by the decay factor": BEDS | FACTORS,
    "GE beds, series time later": GE
    | BEDS
    | FACTORS
    | {
        "SeriesTime": "130000",
        "AcquisitionTime": "110000",
        "FrameReferenceTime": lambda index: 0 if index < 3 else 300_000,
    },
    "GE private time": ge("110000") | {"SeriesTime": "113000", "AcquisitionTime": "113000"},
    "GE private clock left unshifted": ge("104000", "085000"),
    "GE injection time put right": ge("110000", "093000"),
    "Siemens private time": {
        "SeriesTime": "112000",
        "AcquisitionTime": "112000",
        "edit": private(0x0071, "SIEMENS MED PT", x22="20000101110000.000000"),
    },
    "Siemens private clock left unshifted": {"edit": private(0x0071, "SIEMENS MED PT", x22="20000101170000")},
    "private time that the decay factor belies": BEDS
    | FACTORS
    | {"edit": private(0x0071, "SIEMENS MED PT", x22="20000101104000")},
    "another vendor's tag in GE's place": GE | {"edit": private(0x0009, "OTHER", x0D="20240305104000")},
    "zirconium-89 after one half-life": {
        "RadionuclideHalfLife": 3 * 86_400 + 6600,
        "RadiopharmaceuticalStartDateTime": "20240302091000",
    },
    "uncorrected counts": NAC,
    "stored as SUVbw": {"Units": "GML", "RescaleSlope": 0.0004, "PatientWeight": None},
    "Philips activity": {
        "Units": "CNTS",
        "RescaleSlope": 4,
        "edit": private(0x7053, "Philips PET Private Group", x00="0", x09="0.25"),
    },
    "Philips, both factors": philips(),
    "Philips, both factors and no dose": philips() | {"RadionuclideTotalDose": None},
    "Philips, both factors and no weight": philips() | {"PatientWeight": 0},
    "Philips, both factors and no injection time": philips() | {"RadiopharmaceuticalStartTime": None},
    "Philips, an SUV factor that is rounded": philips(suv="0.0001015"),
    "Philips SUV": {"Units": "CNTS", "edit": private(0x7053, "Philips PET Private Group", x00="0.0004")},
}


@pytest.mark.parametrize("tags", SAME_SUV.values(), ids=SAME_SUV)
def test_every_way_of_stating_one_exam_gives_its_suv(tmp_path, tags):
    np.testing.assert_allclose(suv_of(tmp_path, **tags), SUV, rtol=1e-4)


REFUSED = {
    "weight 0": ({"PatientWeight": 0}, "weight is 0"),
    "no weight": ({"PatientWeight": None}, "weight is missing"),
    "weight 700": ({"PatientWeight": 700}, "weight is 700"),
    "no dose": ({"RadionuclideTotalDose": None}, "dose is missing"),
    "dose perhaps in mCi": ({"RadionuclideTotalDose": 10}, "unclear unit"),
    "dose in kBq": ({"RadionuclideTotalDose": 350_000}, "unclear unit"),
    "no half-life": ({"RadionuclideHalfLife": None}, "half-life"),
    "half-life in minutes": ({"RadionuclideHalfLife": 110}, "is in minutes"),
    "no injection time": ({"RadiopharmaceuticalStartTime": None}, "injection time is missing"),
    "injected after the scan": ({"RadiopharmaceuticalStartTime": "111000"}, "10 min before"),
    "times blanked": (
        dict.fromkeys(("RadiopharmaceuticalStartTime", "SeriesTime", "AcquisitionTime"), "000000"),
        "0 min",
    ),
    "two injection times": ({"RadiopharmaceuticalStartDateTime": "20240305100000"}, "disagree"),
    "series time earlier, nothing to check by": ({"SeriesTime": "103000"}, "when the scan began"),
    "long-lived without a date": ({"RadionuclideHalfLife": 282_000}, "lasts for days"),
    "long-lived with a shifted date": (
        {"RadionuclideHalfLife": 282_000, "RadiopharmaceuticalStartDateTime": "20230302091000"},
        "implausible",
    ),
    "decay unstated": ({"DecayCorrection": None}, "START, ADMIN or NONE"),
    "NONE yet DECY": (UNDECAYED | {"CorrectedImage": ["ATTN", "DECY"]}, "twice"),
    "NONE yet a decay factor": (UNDECAYED | {"DecayFactor": 1.2}, "twice"),
    "NONE without frame lengths": (UNDECAYED | {"ActualFrameDuration": None}, "duration"),
    "START yet decayed to the injection": (BEDS | {"DecayFactor": 2.03}, "twice"),
    "corrected counts": ({"Units": "CNTS"}, "CNTS"),
    "Philips factors 5% apart": (philips(activity="0.2375"), "5% below the SUV factor"),
    "Philips factors that show an injection in UTC": (
        philips() | {"RadiopharmaceuticalStartTime": "081000"},
        "46% above the SUV factor",
    ),
    "two injections": ({"edit": second_injection}, "2 injections"),
    "no units": ({"Units": None}, "no units"),
    "unknown SUV type": ({"Units": "GML", "SUVType": "XYZ"}, "XYZ"),
    "lean SUV without a sex": ({"Units": "GML", "SUVType": "LBM", "PatientSex": None}, "sex"),
    "James past its range": ({"Units": "GML", "SUVType": "LBM", "PatientWeight": 200}, "formula"),
    "weight differs between slices": ({"PatientWeight": lambda index: 70 + index}, "PatientWeight"),
    "dose differs between slices": ({"RadionuclideTotalDose": lambda index: 3e8 + index}, "TotalDose"),
    "a slice without a slope": ({"RescaleSlope": lambda index: None if index == 2 else 1}, "slope"),
    "a slope of 0": ({"RescaleSlope": 0}, "slope"),
    "a slope past float32": ({"RescaleSlope": "1e300"}, "not finite"),
    "lossy": ({"LossyImageCompression": "01"}, "lossy"),
}


@pytest.mark.parametrize(("tags", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_header_that_leaves_the_suv_in_doubt_is_refused(tmp_path, tags, cause):
    with pytest.raises(BadInput, match=cause):
        suv_of(tmp_path, **tags)


@given(injected=st.integers(0, 86_399) | st.integers(80_000, 86_399), uptake=st.integers(600, 14_400))
def test_only_the_uptake_time_counts_wherever_midnight_falls(tmp_path_factory, injected, uptake):
    start = injected + uptake
    suv = suv_of(
        tmp_path_factory.mktemp("pet"),
        stored=stored_values()[:2],
        RadiopharmaceuticalStartTime=clock(injected),
        SeriesTime=clock(start),
        AcquisitionTime=lambda index: clock(start + 1800 * index),
    )
    np.testing.assert_allclose(suv, SUV[:2] / 2 * 2 ** (uptake / HALF_LIFE_S), rtol=1e-5)


def test_each_slice_has_its_own_slope_and_intercept(tmp_path):
    suv = suv_of(tmp_path, RescaleSlope=lambda index: index + 0.5, RescaleIntercept=lambda index: index)
    index = np.arange(6)[:, None, None]
    np.testing.assert_allclose(suv, (stored_values() * (index + 0.5) + index) / BQML_PER_SUV, rtol=1e-6)


def test_without_decay_correction_each_frame_is_decayed_over_its_own_span(tmp_path):
    suv = suv_of(tmp_path, **UNDECAYED | BEDS)
    left = [quad(lambda t: 2 ** (-t / HALF_LIFE_S), start, start + 300)[0] / 300 for start in (0, 300)]
    np.testing.assert_allclose(suv, SUV / np.repeat(left, 3)[:, None, None], rtol=1e-5)


@pytest.mark.parametrize("height", [1.8, 180])
@pytest.mark.parametrize(
    ("units", "kind", "normaliser"),
    [
        ("GML", "LBM", 64.296),
        ("GML", "LBMJAMES128", 62.716),
        ("GML", "LBMJANMA", 61.731),
        ("GML", "IBW", 77.68),
        ("CM2ML", "BSA", 19.964),
    ],
)
def test_other_normalisations_are_undone(tmp_path, units, kind, normaliser, height):
    suv = suv_of(
        tmp_path,
        Units=units,
        SUVType=kind,
        PatientSex="M",
        PatientWeight=80,
        PatientSize=height,
        RescaleSlope=0.01,
    )
    np.testing.assert_allclose(suv, stored_values() / 100 / normaliser * 80, rtol=1e-4)


def test_lean_mass_of_a_woman():
    assert lean_body_mass_kg("F", 70, 165) == pytest.approx(43.106, abs=1e-3)
    assert lean_body_mass_kg("F", 70, 165, "james") == pytest.approx(48.263, abs=1e-3)
    with pytest.raises(ValueError, match="M and F"):
        lean_body_mass_kg("O", 70, 165)


@pytest.mark.parametrize(
    ("tags", "corrected"),
    [
        ({}, True),
        ({"CorrectedImage": ["ATTN"]}, True),
        ({"SeriesDescription": "Whole body, Monaco, nach Therapie, non-contrast, no acute"}, True),
        (NAC, False),
        ({"CorrectedImage": ["DECY", "NORM"]}, False),
        ({"CorrectedImage": ["ATTN"], "SeriesDescription": "PET_NAC"}, False),
        ({"CorrectedImage": None, "SeriesDescription": "WB Uncorrected"}, False),
        ({"SeriesDescription": "PET no AC"}, None),
        ({"CorrectedImage": None}, None),
    ],
)
def test_correction_is_judged_by_all_the_evidence(tmp_path, tags, corrected):
    assert read_pet(write_pet(tmp_path, **tags)).provenance.corrected is corrected


@pytest.mark.parametrize(
    ("tags", "years"),
    [
        ({"PatientAge": "058Y"}, 58),
        ({"PatientAge": "018M"}, 1.5),
        ({"PatientAge": "097Y"}, 90),
        ({}, 63),
        ({"PatientAge": "000Y", "PatientBirthDate": "19610306"}, 62),
        ({"PatientBirthDate": "19000101"}, None),
        ({"PatientBirthDate": "20240305"}, None),
        ({"PatientBirthDate": None}, None),
    ],
)
def test_the_age_is_the_stated_one_or_else_by_the_dates(tmp_path, tags, years):
    assert age_years(series_in(write_pet(tmp_path, stored_values()[:1], **tags))[0]) == years


@pytest.mark.parametrize("units", list(Units))
@pytest.mark.parametrize("supplied", [{}, {"dose_mbq": 350}, {"weight_kg": 80, "uptake_min": 110}])
def test_no_option_picks_between_philips_factors_that_disagree(tmp_path, units, supplied):
    with pytest.raises(BadInput, match="factors disagree"):
        convert_series(
            write_pet(tmp_path / "pet", **philips(activity="0.3")),
            tmp_path / "out.nii",
            units,
            Supplied(**supplied),
        )


def test_a_new_weight_counts_where_the_philips_factors_agree(tmp_path):
    done = convert_series(write_pet(tmp_path / "pet", **philips()), tmp_path / "out.nii", None, Supplied(77))
    assert done.volume.array.max() == pytest.approx(1.1 * SUV.max())


def patient():
    """30 L at an SUV of 1, and 0.4 L of urine at 40, in voxels of 50 mL; stored as SUV × 500."""
    suv = np.ones((6, 10, 10))
    suv[:2, :2, :2] = 40
    return {"stored": 500 * suv, "PixelSpacing": [50, 50], "step": (0, 0, 20), "RescaleSlope": 5}


@pytest.mark.parametrize("units", list(Units))
@pytest.mark.parametrize(
    ("tags", "fault"),
    [
        ({"RescaleSlope": 0.005}, "SUVmax comes out at 0.04"),
        ({"RescaleSlope": 5000}, "SUVmax comes out at 4e"),
        ({"RescaleSlope": 2e-6, "Units": "GML"}, "below SUV 0.02"),
        ({"RescaleSlope": 5, "Units": "GML"}, "SUVmax comes out at 1e"),
        ({"RescaleSlope": 0.005, "CorrectedImage": None}, "below SUV 0.005"),
        ({"RadionuclideTotalDose": 350e6 / 37}, "times the injected dose"),
        ({"stored": np.zeros((6, 10, 10))}, "SUVmax comes out at 0,"),
    ],
)
def test_an_suv_that_no_patient_can_have_is_refused_in_any_unit(tmp_path, tags, fault, units):
    with pytest.raises(BadInput, match=f"{fault}.*no patient"):
        convert_series(write_pet(tmp_path / "pet", **patient() | tags), tmp_path / "out.nii", units)
    assert not (tmp_path / "out.nii").exists()


@pytest.mark.parametrize(
    ("tags", "tissue_suv"),
    [
        ({}, 1),
        ({"RescaleSlope": 0.5}, 0.1),  # the legs, in a tracer that muscle does not take up
        (NAC | {"RescaleSlope": 0.005}, 0.001),
        ({"CorrectedImage": ["DECY"], "RescaleSlope": 0.005}, 0.001),
    ],
)
def test_a_faint_patient_and_any_uncorrected_image_are_possible(tmp_path, tags, tissue_suv):
    assert np.median(suv_of(tmp_path, **patient() | tags)) == pytest.approx(tissue_suv)
