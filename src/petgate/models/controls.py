"""The few figures of a scan by which a model is watched, and the log of its use. Neither names a patient."""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationError

from petgate.imaging.body import SKIN_SUV
from petgate.imaging.volume import Volume
from petgate.models.domain import Traits
from petgate.quantify.liver import find_liver
from petgate.settings import Record, if_known


class Controls(Record):
    """Of one scan. What could not be measured is None."""

    scanner: str | None = if_known()
    liver_suv: float | None = if_known()  # in the corrected image
    trunk_cm2: float | None = if_known()
    tissue_suv: float | None = if_known()  # these three are of the model's input: see `Appearance`
    depth_ratio: float | None = if_known()
    variation: float | None = if_known()
    body_me: float | None = if_known()  # in per cent, against a CT-corrected image; positive reads low
    liver_me: float | None = if_known()

    @classmethod
    def of(cls, traits: Traits, corrected: Volume, reference: NDArray[Any] | None = None) -> "Controls":
        """`corrected` is the model's result, or for labelling its input. `reference` is SUV on that grid."""
        looks, liver = traits.appearance, find_liver(corrected.array, corrected.spacing_mm)
        figures = {name: getattr(looks, name) for name in ("tissue_suv", "depth_ratio", "variation")}
        figures |= {"liver_suv": liver.suv_in(corrected.array), "trunk_cm2": liver.trunk_cm2}
        if reference is not None and (body := reference > SKIN_SUV).any():
            true = find_liver(reference, corrected.spacing_mm)
            figures["liver_me"] = 100 * (1 - true.suv_in(corrected.array) / true.suv_in(reference))
            totals = [
                float(image.sum(where=body, dtype=np.float64)) for image in (corrected.array, reference)
            ]
            figures["body_me"] = 100 * (1 - totals[0] / totals[1])
        known = {name: float(f"{value:.5g}") for name, value in figures.items() if math.isfinite(value)}
        return cls(scanner=traits.provenance.scanner, **known)


class Use(Record):
    """A line of the log."""

    format: Literal[1] = 1
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    model: str  # TASK/VERSION
    outcome: Literal["served", "unvalidated", "refused"]
    scan: str  # a hash of some voxels, so that a scan which is sent again counts once
    controls: Controls

    @classmethod
    def of(cls, model: str, outcome: Any, pet: Volume, controls: Controls) -> "Use":
        digest = hashlib.sha256(np.ascontiguousarray(pet.array[::2, ::2, ::2]).data).hexdigest()
        return cls(model=model, outcome=outcome, scan=digest[:16], controls=controls)


@dataclass(frozen=True)
class UseLog:
    file: Path

    @classmethod
    def of(cls, workspace: Path) -> "UseLog":
        return cls(workspace / ".petgate" / "uses.jsonl")

    def add(self, use: Use) -> None:
        """One write to the end, so that commands and a server can share the file. Raises `OSError`."""
        self.file.parent.mkdir(exist_ok=True)
        with open(
            self.file, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o660)
        ) as log:
            log.write(b"\n" + use.model_dump_json().encode())  # after a full disk, only that line is lost

    def read(self) -> Iterator[Use]:
        with suppress(FileNotFoundError), self.file.open("rb") as log:
            for line in log:
                with suppress(ValidationError):
                    yield Use.model_validate_json(line)
