"""The 58 entries of IBSI's list of SUV reference objects, each built from its description.

The list is by Michael Vácha (oncoray/suv_computation, CC BY 4.0). Where it leaves a value open, this follows
the 17 objects that `test_real.py` reads.
"""

import numpy as np
import pytest
from dicom_files import private, write_enhanced_pet, write_pet
from scipy.integrate import quad

from petgate.errors import BadInput
from petgate.imaging.read import read_pet

#: Two beds of two slices, each with the cold, the background and the hot region.
SUV = np.tile([[0.2, 1.0], [1.0, 4.0]], (4, 1, 1))
F18_S, GA68_S, ZR89_S, DOSE_BQ = 6586.2, 4057.7, 282_276, 368.08e6
MAKERS = ("SIEMENS", "GE MEDICAL SYSTEMS", "Philips Medical Systems", "Synthetic")
PATIENT = {"PatientWeight": 70, "PatientSize": 1.75, "PatientSex": "O", "Manufacturer": "Synthetic"}
DEFAULT = PATIENT | {
    **{"day": "20250101", "SeriesTime": "110000", "AcquisitionTime": "110000", "DecayFactor": 1.0},
    **{"FrameReferenceTime": 150_000, "ActualFrameDuration": 300_000, "RadionuclideHalfLife": F18_S},
    **{"RadiopharmaceuticalStartTime": "100000", "RadiopharmaceuticalStartDateTime": "20250101100000"},
    "RadionuclideTotalDose": DOSE_BQ,
}
ENHANCED = PATIENT | {
    **{"StudyDate": "20250101", "SeriesDate": "20250101", "RadionuclideHalfLife": F18_S},
    **dict.fromkeys(("AcquisitionDateTime", "DecayCorrectionDateTime"), "20250101110000"),
    **{"FrameAcquisitionDateTime": "20250101110000", "FrameReferenceDateTime": "20250101110230"},
    **{"RadiopharmaceuticalStartDateTime": "20250101100000", "RadionuclideTotalDose": 368.08},
}
# Worked on paper for 70 kg and 175 cm: men, women, and the mean of both.
JAMES_KG, IDEAL_KG, JANMA_KG = (56.52, 51.22, 53.87), (72.38, 66.43, 69.405), (55.857, 45.197, 50.527)
SURFACE_CM2 = 18_481


def bqml(after_s=3600, half_life_s=F18_S):
    """For an SUV of 1."""
    return DOSE_BQ * 2 ** (-after_s / half_life_s) / 70_000


def by_bed(first, second):
    return lambda index: first if index < 2 else second


def frame_mean_bqml(index):
    start_s = 3600 + 300 * (index > 1)
    return quad(bqml, start_s, start_s + 603)[0] / 603


def classic(per_suv=None, slope=None, **tags):
    """`per_suv` is the rescaled value of an SUV of 1."""
    return write_pet, per_suv or bqml(), slope, DEFAULT | tags


def enhanced(per_suv=None, slope=None, **tags):
    return write_enhanced_pet, per_suv or bqml(), slope, ENHANCED | tags


def normalised(kind, masses_kg, number):
    return {
        f"{number}_{index}": classic(mass / 70, Units="GML", SUVType=kind, PatientSex=sex)
        for index, (sex, mass) in enumerate(zip("MFO", masses_kg, strict=True))
    }


def philips(**factors):
    edit = private(0x7053, "Philips PET Private Group", **factors)
    return {"Units": "CNTS", "Manufacturer": MAKERS[2], "edit": edit}


def reconstructed_later(maker):
    """GE counts Frame Reference Time to a frame's start; the others 299.9 s further, to its mean."""
    delays = (150_000, 300_000) if maker.startswith("GE") else (450_000, 600_000)
    return {
        **{"Manufacturer": maker, "SeriesTime": "113000", "AcquisitionTime": by_bed("110230", "110500")},
        **{"FrameReferenceTime": by_bed(*delays), "ActualFrameDuration": 603_000},
    }


UNDECAYED = {
    **{"DecayCorrection": "NONE", "CorrectedImage": ["NORM", "ATTN", "SCAT"], "ActualFrameDuration": 603_000},
    **{"AcquisitionTime": by_bed("110000", "110500"), "FrameReferenceTime": by_bed(300_000, 600_000)},
}
LATER = {"SeriesTime": "114500", "AcquisitionTime": "113000"}
MIDNIGHT = {
    **{"day": "20250102", "SeriesTime": "003000", "AcquisitionTime": "003000"},
    **{"RadiopharmaceuticalStartTime": "233000", "RadiopharmaceuticalStartDateTime": "20250101233000"},
}
ZIRCONIUM = {"per_suv": bqml(3 * 86_400 + 3600, ZR89_S), "RadionuclideHalfLife": ZR89_S, "day": "20250104"}
BEDS = {
    "FrameAcquisitionDateTime": by_bed("20250101110000", "20250101110500"),
    "FrameReferenceDateTime": by_bed("20250101110500", "20250101111000"),
    "FrameAcquisitionDuration": 603_000.0,
}
IDEAL = {"per_suv": IDEAL_KG[0] / 70, "Units": "GML", "SUVType": "IBW", "PatientSex": "M"}

WITH_VALUES = {
    "0_0": classic(),
    "1_0": classic(slope=lambda index: 0.5 + index / 4),
    "2_0": classic(1, Units="GML", SUVType="BW"),
    **normalised("LBMJAMES128", JAMES_KG, "2_1"),
    **normalised("IBW", IDEAL_KG, "2_2"),
    "2_3": classic(SURFACE_CM2 / 70_000, Units="CM2ML", SUVType="BSA"),
    "2_4": classic(2000, 1, **philips(x00="0.0005")),
    "2_5": classic(2 * bqml(), 1, **philips(x09="0.5")),
    **normalised("LBMJANMA", JANMA_KG, "2_6"),
    "3_0": classic(RadionuclideTotalDose=368.08),
    "3_1": classic(bqml(0), DecayCorrection="ADMIN"),
    **{f"3_2_{index}": classic(**reconstructed_later(maker)) for index, maker in enumerate(MAKERS)},
    "3_3_0": classic(
        **LATER, Manufacturer=MAKERS[0], edit=private(0x71, "SIEMENS MED PT", x22="20250101110000")
    ),
    "3_3_1": classic(
        **LATER, Manufacturer=MAKERS[1], edit=private(0x09, "GEMS_PETD_01", x0D="20250101110000")
    ),
    **{
        f"3_4_{index}": classic(frame_mean_bqml, **UNDECAYED, Manufacturer=MAKERS[index])
        for index in (0, 1, 3)
    },
    "3_4_2": classic(lambda index: 2 * frame_mean_bqml(index), 1, **UNDECAYED, **philips(x09="0.5")),
    **{f"3_5_{index}": classic(Manufacturer=maker) for index, maker in enumerate(MAKERS)},
    "4_0": classic(RadiopharmaceuticalStartTime=None),
    "4_1": classic(RadiopharmaceuticalStartDateTime=None),
    "4_2": classic(**MIDNIGHT | {"RadiopharmaceuticalStartDateTime": None}),
    "4_3": classic(**MIDNIGHT),
    "4_4": classic(**MIDNIGHT | {"day": "19600101"}),
    "4_5": classic(**ZIRCONIUM),
    "5_0": classic(bqml(half_life_s=GA68_S), RadionuclideHalfLife=GA68_S),
    "7_0_0": enhanced(),
    "7_1_0": enhanced(slope=lambda index: 0.5 + index / 4),
    "7_2_0": enhanced(1, unit="g/ml{SUVbw}"),
    "7_3_0": enhanced(**BEDS, SeriesTime="113000"),
    "7_3_1": enhanced(frame_mean_bqml, **BEDS, DecayCorrected="NO", DecayCorrectionDateTime=None),
}
TO_REFUSE = {
    "2_0": (classic(PatientWeight=None), "weight is missing"),
    "2_1": (classic(PatientWeight=0), "weight is 0"),
    "2_2": (classic(**IDEAL | {"PatientSex": None}), "sex"),
    "2_3": (classic(**IDEAL | {"PatientSex": "X"}), "sex"),
    "2_4": (classic(**IDEAL, PatientSize=None), "height is missing"),
    "2_5": (classic(**IDEAL, PatientSize=0), "height is 0"),
    "2_6": (classic(**philips()), "CNTS"),
    "2_7": (classic(Units="PROPCNTS"), "PROPCNTS"),
    "3_0": (classic(RadionuclideTotalDose=None), "dose is missing"),
    "3_1": (classic(RadionuclideTotalDose=-DOSE_BQ), "dose is -"),
    "3_2": (
        classic(**reconstructed_later("Synthetic") | {"ActualFrameDuration": None}),
        "when the scan began",
    ),
    "4_0": (
        classic(RadiopharmaceuticalStartTime=None, RadiopharmaceuticalStartDateTime=None),
        "injection time",
    ),
    "4_1": (classic(**ZIRCONIUM, RadiopharmaceuticalStartDateTime=None), "lasts for days"),
    "4_2": (classic(**ZIRCONIUM, RadiopharmaceuticalStartDateTime="19600101100000"), "implausible"),
    "5_0": (classic(RadionuclideHalfLife=None), "half-life"),
}


def read(folder, write, per_suv, slope, tags):
    values = [suv * (per_suv(index) if callable(per_suv) else per_suv) for index, suv in enumerate(SUV)]
    slope = slope or float(f"{np.max(values) / 32_000:.6g}")
    stored = [np.rint(one / (slope(index) if callable(slope) else slope)) for index, one in enumerate(values)]
    return read_pet(write(folder, np.array(stored), RescaleSlope=slope, **tags)).as_stored()[0].T


def test_every_entry_of_the_list_is_built():
    assert (len(WITH_VALUES), len(TO_REFUSE)) == (43, 15)


@pytest.mark.parametrize("number", WITH_VALUES)
def test_an_object_with_values_gives_them_in_every_voxel(tmp_path, number):
    np.testing.assert_allclose(read(tmp_path, *WITH_VALUES[number]), SUV, atol=0.002)


@pytest.mark.parametrize("number", TO_REFUSE)
def test_an_error_object_is_refused_for_its_own_fault(tmp_path, number):
    reference, cause = TO_REFUSE[number]
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, *reference)
