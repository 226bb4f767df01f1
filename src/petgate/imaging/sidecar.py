"""The JSON file beside a NIfTI image, as `petgate convert`, dcm2niix or PET-BIDS has it."""

from dataclasses import replace
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from petgate.errors import BadInput
from petgate.imaging.dicom.provenance import named_tof
from petgate.imaging.nifti import beside
from petgate.imaging.volume import Provenance

_LONGEST = 128
_NO_JSON, _MEND = "it is no JSON object in UTF-8", "Mend it, or move it away from the image"


class _Sidecar(BaseModel):
    """Only what says how the image was reconstructed."""

    maker: str = Field("", validation_alias="Manufacturer")
    scanner: str | None = Field(None, validation_alias=AliasChoices("scanner", "ManufacturersModelName"))
    method: str | None = Field(
        None, validation_alias=AliasChoices("reconstruction", "ReconstructionMethod", "ReconMethodName")
    )
    kernel: str = Field("", validation_alias="ConvolutionKernel")
    labels: list[str] = Field([], validation_alias="ReconMethodParameterLabels")
    values: list[float] = Field([], validation_alias="ReconMethodParameterValues")
    filter_mm: float | list[float] | None = Field(None, validation_alias="ReconFilterSize")
    tof: bool | None = Field(None, validation_alias=AliasChoices("tof", "TimeOfFlight"))

    @property
    def reconstruction(self) -> str | None:
        """As the DICOM reader words it, where the sidecar has kept the same tags."""
        words = [self.method, self.kernel]
        if not self.kernel:
            settings = {
                label.lower()[:4]: value for label, value in zip(self.labels, self.values, strict=False)
            }
            words += [f"{settings[name]:g}{name[0]}" for name in ("iter", "subs") if name in settings]
            widths = self.filter_mm if isinstance(self.filter_mm, list) else [self.filter_mm]
            words += [f"{mm:g}mm" for mm in widths[:1] if mm is not None]
        return _one_line(*words)


def with_sidecar(provenance: Provenance, image: Path) -> Provenance:
    """With the scanner and reconstruction of the sidecar, if there is one, where the header has none."""
    if not (file := beside(image, ".json")).is_file():
        return provenance
    try:
        return with_settings(provenance, file.read_text("utf-8-sig"), file)
    except (OSError, UnicodeError):
        raise BadInput(file, _NO_JSON, _MEND) from None


def with_settings(provenance: Provenance, text: str, file: Path) -> Provenance:
    """As `with_sidecar`, from the JSON `text` of that file."""
    try:
        sidecar = _Sidecar.model_validate_json(text)
    except ValidationError as error:
        where = error.errors()[0]["loc"][:1]
        cause = f"its {where[0]} is not of the kind that BIDS gives it" if where else _NO_JSON
        raise BadInput(file, cause, _MEND) from None
    tof = named_tof(sidecar.method or "", "") if sidecar.tof is None else sidecar.tof
    return replace(
        provenance,
        scanner=provenance.scanner or (sidecar.scanner and _one_line(sidecar.maker, sidecar.scanner)) or None,
        reconstruction=provenance.reconstruction or sidecar.reconstruction,
        tof=tof if provenance.tof is None else provenance.tof,
    )


def _one_line(*words: str | None) -> str | None:
    return " ".join(" ".join(filter(None, words)).split())[:_LONGEST] or None
