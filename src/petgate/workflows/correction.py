"""Correcting one scan, as `correct` and `serve` both do."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from petgate.cohort.study import require_suv
from petgate.errors import Refused
from petgate.imaging.read import read_pet
from petgate.imaging.volume import Volume
from petgate.models.attenuation.model import AttenuationModel
from petgate.workflows.choice import Loaded


@dataclass(frozen=True, eq=False)
class Corrected:
    nac: Volume
    image: Volume  # on the NAC's grid
    objections: list[str]  # each way in which the scan is unlike the model's evidence


def correct_scan(loaded: Loaded[AttenuationModel], path: Path, allow_unvalidated: bool) -> Corrected:
    nac = require_suv(read_pet(path, corrected=False), path)
    objections = loaded.admit(nac, path, allow_unvalidated)
    corrected = loaded.model.correct(nac.array, nac.spacing_mm)
    if not np.isfinite(corrected).all():
        raise Refused(f"{loaded.choice.version} gave values that are not finite for {path}.")
    provenance = loaded.mark(replace(nac.provenance, corrected=True), objections)
    return Corrected(nac, replace(nac, array=corrected, provenance=provenance), objections)
