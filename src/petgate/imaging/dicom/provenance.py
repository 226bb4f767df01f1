"""What a PET series says about its corrections, its tracer, its scanner and its reconstruction."""

import math
import re
from dataclasses import replace

from petgate.imaging.dicom import tags
from petgate.imaging.dicom.file import parsing
from petgate.imaging.dicom.series import Series, tracer_item
from petgate.imaging.volume import Provenance, tracer_name

#: How Derivation Description begins in a series that petgate wrote; the notes follow.
DERIVED_BY_PETGATE = "Corrected for attenuation by petgate, for research only:"
QUANTITATIVE_UNITS = ("BQML", "GML", "CM2ML")
_NAMED_NAC = re.compile(
    r"(?<![a-z])(nac|non?[\W_]*(ac|ctac)(?![a-z])|non?[\W_]*(att|corr)|un[\W_]?corr)(?!h)"
)
#: In a reconstruction's name: Siemens' TOF, Philips' -TF, and GE's VUE Point FX and Q.Clear FX.
_NAMED_TOF = re.compile(r"(?<![A-Z])(TOF|TF)(?![A-Z])|PSFTOF|(VP|QC)FX|TIME.OF.FLIGHT")
_NAMED_NON_TOF = re.compile(r"(?<![A-Z])NON?[\W_]*TOF")
#: GE's iterations, subsets and post-filter in mm. Other makers write them into the method and the kernel.
_GE_SETTINGS = {"i": 0xB2, "s": 0xB3, "mm": 0xBB}
_FLUORINE_18_HALF_LIFE_S = 6586.0


def is_from_petgate(series: Series) -> bool:
    return tags.code(series.header, "DerivationDescription").startswith(DERIVED_BY_PETGATE)


def is_corrected(series: Series) -> bool | None:
    """For attenuation. GE lists ATTN on uncorrected images too, so no one tag settles it."""
    if is_from_petgate(series):
        return True
    if tags.code(series.header, "AttenuationCorrected") == "NO":
        return False
    corrections = tags.codes(series.header, "CorrectedImage")
    method = tags.code(series.header, "AttenuationCorrectionMethod").upper()
    has_method = bool(method) and not method.startswith(("NONE", "NO "))
    in_counts = tags.code(series.header, "Units").upper().startswith("PROP")
    named_nac = bool(_NAMED_NAC.search(tags.text(series.header, "SeriesDescription").casefold()))
    if corrections and "ATTN" not in corrections:
        return None if has_method and not (in_counts or named_nac) else False
    if has_method or "SCAT" in corrections:
        if in_counts and named_nac:
            return False
        return None if named_nac or (in_counts and not has_method) else True
    if in_counts or named_nac:
        return False
    return True if corrections else None


def provenance_of(series: Series) -> Provenance:
    header = series.header
    derivation = tags.code(header, "DerivationDescription")
    ours = is_from_petgate(series)
    words = derivation.removeprefix(DERIVED_BY_PETGATE).split() if ours else []
    in_units = tags.code(header, "Units").upper() in QUANTITATIVE_UNITS and not ours
    scaled = any(piece.philips_activity_factor or piece.suv_factor for piece in series.slices)
    return Provenance(
        simulated="simulated" in words,
        corrected=is_corrected(series),
        calibrated=in_units or scaled or "DCAL" in tags.codes(header, "CorrectedImage"),
        tracer=tracer_of(series),
        notes=tuple(word for word in words if word != "simulated" and re.fullmatch(r"[!-<>-~]+", word)),
        scanner=_free_text(series, "Manufacturer", "ManufacturerModelName"),
        reconstruction=_reconstruction(series),
        tof=_used_tof(series),
        unknown=tuple(re.findall(r"[a-z_]+", derivation.partition(" unknown=")[2])) if ours else (),
    )


def tracer_of(series: Series) -> str | None:
    """Its name, fit to store. None for fluorine-18 without one."""
    with parsing(series.source):
        item = tracer_item(series.header)
        coded = [tags.text(code, "CodeMeaning") for code in item.get("RadiopharmaceuticalCodeSequence") or []]
        names = [tags.text(item, "Radiopharmaceutical"), *coded]
    if "FDG" in map(tracer_name, names):
        return "FDG"
    half_life_s = tags.number(item, "RadionuclideHalfLife") or _FLUORINE_18_HALF_LIFE_S
    by_nuclide = None if math.isclose(half_life_s, _FLUORINE_18_HALF_LIFE_S, rel_tol=0.05) else "NOTF18"
    # Anything else is free text that goes into files.
    return next(filter(None, (tracer_name(series.redact(name)) for name in names)), by_nuclide)


def _free_text(series: Series, *names: str) -> str | None:
    """These tags in one line that is fit to store; None if the last, which is the telling one, is empty."""
    texts = [tags.code(series.header, name) for name in names]
    return " ".join(series.redact(" ".join(texts)).split())[:128] if texts[-1] else None


def _reconstruction(series: Series) -> str | None:
    method = _free_text(series, "ReconstructionMethod")
    with parsing(series.source):
        settings = [
            f"{value:g}{unit}"
            for unit, element in _GE_SETTINGS.items()
            if (value := tags.private_number(series.header, replace(tags.GE_SCAN_TIME, element=element)))
        ]
    return method and " ".join(filter(None, [method, _free_text(series, "ConvolutionKernel"), *settings]))


def _used_tof(series: Series) -> bool | None:
    if stated := tags.code(series.header, "TimeOfFlightInformationUsed").upper():
        return stated == "TRUE"
    return named_tof(
        tags.code(series.header, "ReconstructionMethod"), tags.text(series.header, "SeriesDescription")
    )


def named_tof(method: str, description: str) -> bool | None:
    """A method that is named and does not say so is without. A description alone can only affirm or deny."""
    for text in (method.upper(), description.upper()):
        if _NAMED_NON_TOF.search(text):
            return False
        if _NAMED_TOF.search(text):
            return True
    return False if method else None
