"""What a PET series says about its corrections, its tracer and its maker."""

import re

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


def is_from_petgate(series: Series) -> bool:
    return tags.code(series.header, "DerivationDescription").startswith(DERIVED_BY_PETGATE)


def is_corrected(series: Series) -> bool | None:
    """For attenuation. GE lists ATTN on uncorrected images too, so no one tag settles it."""
    if is_from_petgate(series):
        return True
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
    scaled = any(piece.philips_activity_factor or piece.philips_suv_factor for piece in series.slices)
    return Provenance(
        simulated="simulated" in words,
        corrected=is_corrected(series),
        calibrated=in_units or scaled or "DCAL" in tags.codes(header, "CorrectedImage"),
        tracer=_tracer(series),
        notes=tuple(word for word in words if word != "simulated" and re.fullmatch(r"[!-~]+", word)),
    )


def _tracer(series: Series) -> str | None:
    with parsing(series.source):
        item = tracer_item(series.header)
        coded = [tags.text(code, "CodeMeaning") for code in item.get("RadiopharmaceuticalCodeSequence") or []]
        names = [tags.text(item, "Radiopharmaceutical"), *coded]
    if "FDG" in map(tracer_name, names):
        return "FDG"
    # Anything else is free text that goes into files.
    return next(filter(None, (tracer_name(series.without_identity(name)) for name in names)), None)
