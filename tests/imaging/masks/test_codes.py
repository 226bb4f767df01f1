import pytest
from pydicom import Dataset
from pydicom.sr.codedict import codes

from petgate.imaging.masks.codes import coded_role

SCT = codes.SCT


def coded(code):
    item = Dataset()
    item.CodeValue, item.CodingSchemeDesignator = code[:2]
    return item


def segment(code, *modifiers):
    item = Dataset()
    item.SegmentedPropertyTypeCodeSequence = [coded(code)]
    item.SegmentedPropertyTypeCodeSequence[0].SegmentedPropertyTypeModifierCodeSequence = list(
        map(coded, modifiers)
    )
    return item


@pytest.mark.parametrize(
    ("role", "known"),
    [
        (
            "lesion",
            [SCT.Neoplasm, SCT.NeoplasmPrimary, SCT.NeoplasmSecondary, SCT.Lesion, codes.CID7159.Mass],
        ),
        ("lesion", [SCT.Metastasis, SCT.Nodule, SCT.Lymphoma, SCT.Angiosarcoma, codes.DCM.GTVNodal]),
        ("lesion", [(value, "SRT") for value in ("M-80003", "M-80006", "M-8FFFF", "M-03000", "M-01100")]),
        ("lesion", [("86049000", "SCT"), ("M-80003", "SNM3")]),
        ("liver", [SCT.Liver, ("T-62000", "SRT"), ("7197", "FMA")]),
        ("lung", [SCT.Lung, SCT.UpperLobeOfLung, ("T-28000", "SRT")]),
        ("heart", [SCT.Heart, SCT.LeftVentricle, ("T-32000", "SRT")]),
        ("brain", [SCT.Brain, ("T-A0100", "SRT")]),
        ("bladder", [SCT.Bladder, ("T-74000", "SRT")]),
        ("body", [SCT.EntireBody, codes.DCM.ExternalBodyModel]),
        (None, [SCT.Tissue, SCT.Edema, SCT.Necrosis, SCT.Cyst, SCT.Gallbladder, SCT.BrainStem, SCT.Spleen]),
        (None, [SCT.Kidney, SCT.Left, ("108369006", "99SITE"), ("M-80003", "99SITE"), ("M-36300", "SRT")]),
    ],
)
def test_the_standards_codes_have_a_meaning_and_no_others(role, known):
    assert [coded_role(segment(code), "Segment 1") for code in known] == [role] * len(known)


@pytest.mark.parametrize(
    ("code", "meaning", "role"),
    [
        (("C3262", "NCIt"), "Neoplasm", "lesion"),
        (("363346000", "SCT"), "Malignant neoplastic disease", "lesion"),
        (("T1", "99SITE"), "Tumour, primary", "lesion"),
        (("C113842", "NCIt"), "Enhancing Lesion", "lesion"),
        (("T2", "99SITE"), "Tumour bed", None),
        (("T3", "99SITE"), "No lesion", None),
    ],
)
def test_a_code_of_another_scheme_is_a_lesion_if_its_meaning_says_just_that(code, meaning, role):
    item = segment(code)
    item.SegmentedPropertyTypeCodeSequence[0].CodeMeaning = meaning
    assert coded_role(item, "Segment 1") == role


def test_a_kidney_takes_its_side_from_its_modifier_wherever_that_is_kept():
    assert coded_role(segment(SCT.Kidney, SCT.Left), "Kidney") == "kidney_left"
    assert coded_role(segment(("T-71000", "SRT"), ("G-A100", "SRT")), "Niere") == "kidney_right"
    assert coded_role(segment(SCT.Kidney, SCT.Bilateral), "Kidney") is None
    assert coded_role(segment(SCT.Kidney, SCT.Left, SCT.Right), "Kidney") is None
    by_region = segment(SCT.Kidney)
    by_region.AnatomicRegionSequence = [coded(SCT.Kidney)]
    by_region.AnatomicRegionSequence[0].AnatomicRegionModifierSequence = [coded(SCT.Right)]
    assert coded_role(by_region, "") == "kidney_right"


def test_a_tumour_in_the_liver_is_a_lesion_and_an_roi_has_a_code_too():
    tumour, roi = segment(SCT.NeoplasmSecondary), Dataset()
    tumour.AnatomicRegionSequence = [coded(SCT.Liver)]
    roi.RTROIIdentificationCodeSequence = [coded(SCT.Liver)]
    assert (coded_role(tumour, "Liver met 2"), coded_role(roi, "Leber")) == ("lesion", "liver")


def test_a_code_left_over_from_another_segment_does_not_count():
    for label in ("PTV_60", "GTV_Edema", "Necrosis", "Spleen", "Background", "Liver reference"):
        assert coded_role(segment(SCT.Neoplasm), label) is None
    for label in ("Liver_PRV", "Liver tumor", "Gallbladder"):
        assert coded_role(segment(SCT.Liver), label) is None
    for label in ("Lymph node", "Herd 1", "Neoplasm, Primary", "Tissue"):
        assert coded_role(segment(SCT.Neoplasm), label) == "lesion"
