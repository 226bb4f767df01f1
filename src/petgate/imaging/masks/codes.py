"""What the coded type of a segment or an ROI means (DICOM PS3.16, CID 7151 and CID 9534)."""

import re
from functools import cache

from pydicom import Dataset

from petgate.imaging.dicom import tags
from petgate.imaging.masks.structure import plain_name

Code = tuple[str, str]  # scheme and value

#: By role, then by scheme. The older SRT codes are translated to SCT; listed are those that pydicom lacks.
_CODES = {
    "lesion": {
        "SCT": (
            "108369006 372087000 86049000 14799000 "  # neoplasm: any, primary (now and formerly), secondary
            "52988006 301766008 4147007 27925004 25173007 "  # lesion, of the brain; mass; nodule; recurrence
            "128462008 94222008 94391008 "  # metastasis: any, of bone, of lung
            "228791009 "  # gross tumour volume
            # Carcinoma, adenocarcinoma, squamous cell carcinoma, sarcoma, melanoma, glioblastoma, lymphomas.
            "1187425009 1187332001 1162767002 1187396000 1162635006 1163375002 "
            "1163043007 1163005009 1172592001"
        ),
        "DCM": "130051 130052",  # GTV nodal and primary
        "NCIT": "C113842 C81175",  # enhancing and non-enhancing lesion
    },
    "body": {"SCT": "38266002", "DCM": "130047"},
    "brain": {"SCT": "12738006", "FMA": "50801"},
    "lung": {
        "SCT": "39607008 44029006 3341006 31094006 45653009 72481006 90572001",  # any, left, right, lobes
        "SRT": "T-28500 T-28200",
        "FMA": "7195 7309 7310 68877",
    },
    "heart": {
        "SCT": "80891009 74281007 49848007 87878005 53085002 82471001 73829009",  # myocardium, chambers
        "SRT": "T-32020",
        "FMA": "7088",
    },
    "kidney": {"SCT": "64033007", "FMA": "7203"},
    "kidney_left": {"SCT": "18639004", "SRT": "T-71020", "FMA": "7205"},
    "kidney_right": {"SCT": "9846003", "SRT": "T-71010", "FMA": "7204"},
    "liver": {"SCT": "10200004", "FMA": "7197"},
    "bladder": {"SCT": "89837001", "FMA": "15900"},
    "left": {"SCT": "7771000"},
    "right": {"SCT": "24028007"},
}
_MEANING_OF_CODE = {
    (scheme, value): meaning
    for meaning, schemes in _CODES.items()
    for scheme, values in schemes.items()
    for value in values.split()
}
_SRT_SCHEMES = ("SRT", "SNM3", "99SDM")
#: SNOMED's morphologies of neoplasms, which are those of ICD-O.
_NEOPLASM = re.compile("M-[89][0-9A-F]{4}")
#: Code Meaning, where the code is from another scheme or edition.
_TUMOUR_IN_WORDS = re.compile(
    r"((primary|secondary|malignant|metastatic) )*"
    r"(neoplasm|neoplastic disease|tumou?r|lesion|metastasis)(,? (primary|secondary|malignant|metastatic))*"
)

#: Words for what is drawn around, beside or instead of the thing that was coded.
_NOT_THE_THING = re.compile(
    r"(?<![a-z])([pci]tv|prv|o?edema|necro|margin|ring(?![a-z])"
    r"|background|bkg|ref(erence)?(?![a-z])|blood ?pool)"
)
_DISEASE = re.compile(r"tumou?r|lesion|gtv|metasta|nodule|(?<![a-z])(mass|mets?|cyst)(?![a-z])")


def coded_role(item: Dataset, label: str) -> str | None:
    """The role that an item of Segment Sequence or RT ROI Observations Sequence has by its code.

    Editors leave the code at the last one used, so it does not count where `label` names something else.
    """
    types = item.get("SegmentedPropertyTypeCodeSequence") or item.get("RTROIIdentificationCodeSequence")
    if not types:
        return None
    in_words = _TUMOUR_IN_WORDS.fullmatch(plain_name(tags.text(types[0], "CodeMeaning")))
    role = _meaning(_code(types[0])) or ("lesion" if in_words else None)
    if role in (None, "left", "right") or _names_something_else(plain_name(label), str(role)):
        return None
    if role != "kidney":
        return role
    regions = item.get("AnatomicRegionSequence") or []
    modifiers = [
        modifier
        for holder in (types[0], item, *regions)
        for name in ("SegmentedPropertyTypeModifierCodeSequence", "AnatomicRegionModifierSequence")
        for modifier in holder.get(name) or []
    ]
    sides = {_meaning(_code(modifier)) for modifier in modifiers} & {"left", "right"}
    return f"kidney_{sides.pop()}" if len(sides) == 1 else None


def _code(item: Dataset) -> Code:
    scheme = tags.code(item, "CodingSchemeDesignator").upper()
    value = tags.code(item, "CodeValue") or tags.code(item, "LongCodeValue")
    return "SRT" if scheme in _SRT_SCHEMES else scheme, value.upper()


def _meaning(code: Code) -> str | None:
    # Its dictionaries are slow to import.
    from pydicom.sr.coding import snomed_mapping  # type: ignore[attr-defined]

    scheme, value = code
    translated = snomed_mapping.get(scheme, {}).get(value, "")
    sct, srt = (value, translated) if scheme == "SCT" else (translated, value if scheme == "SRT" else "")
    known = _MEANING_OF_CODE.get(code) or _MEANING_OF_CODE.get(("SCT", sct))
    return known or ("lesion" if _NEOPLASM.fullmatch(srt) else None)


def _names_something_else(label: str, role: str) -> bool:
    if _NOT_THE_THING.search(label) or (role != "lesion" and _DISEASE.search(label)):
        return True
    structure = _anatomical_structures().get(label)
    if structure is None or (role == "lesion" and "node" in label):
        return False
    return not role.startswith(_meaning(structure) or "no role")


@cache
def _anatomical_structures() -> dict[str, Code]:
    from pydicom.sr.codedict import codes

    concepts = codes.CID7192.concepts.values()
    return {plain_name(code.meaning): (code.scheme_designator, code.value) for code in concepts}
