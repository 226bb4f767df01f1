"""Training a model of any kind, and `lineage.json`: the record, stored with it, of where it came from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter

import petgate
from petgate import hashing
from petgate.cohort.leakage import ScanSignatures, TrainingRecord, signatures_of
from petgate.cohort.manifest import Cohort, Scan, content_sha256
from petgate.cohort.study import Study, read_studies
from petgate.errors import BadInput, naming
from petgate.imaging.volume import Volume
from petgate.models.controls import Controls
from petgate.models.domain import Domain, Traits
from petgate.models.model import (
    KINDS,
    SIGNATURES,
    THE_RECIPE,
    Curves,
    Inputs,
    Kind,
    Signature,
    TrainingJob,
    kind_name,
    kind_named,
)
from petgate.settings import Record, if_known
from petgate.workers import OnProgress, quietly

_FILE = "lineage.json"


class Lineage(Record):
    model_config = ConfigDict(serialize_by_alias=True)

    format: Literal[1] = 1
    task: str
    kind: str | None = if_known()
    recipe: str
    params: dict[str, Any]
    code_version: str
    training_sha256: str
    curves: Curves
    domain: Domain
    training: TrainingRecord = Field(alias="seen")
    controls: tuple[Controls, ...] | None = if_known()  # of each patient, with the reference as the result

    @property
    def kind_name(self) -> str:
        return self.kind or kind_name(self.task, self.params)

    @property
    def holds_patient_images(self) -> bool:
        """Whether the model's files hold voxels of real patients."""
        return kind_named(self.kind_name).keeps_images and not self.domain.all_simulated

    def save(self, model_folder: Path) -> None:
        (model_folder / _FILE).write_text(self.model_dump_json(indent=1) + "\n")

    @classmethod
    def load(cls, model_folder: Path) -> "Lineage":
        try:
            return cls.model_validate_json((model_folder / _FILE).read_bytes())
        except (OSError, ValueError) as error:
            raise BadInput(
                model_folder / _FILE,
                "it is missing, damaged or from a newer petgate",
                "Train the model, or upgrade",
            ) from error


@dataclass(frozen=True)
class Recipe:
    """A file of `models/`, completed by its profile and checked."""

    name: str
    file: Path
    kind_name: str
    settings: Any  # of the kind's `recipe` type

    @property
    def kind(self) -> Kind:
        return kind_named(self.kind_name)

    @property
    def params(self) -> dict[str, Any]:
        """For the record, so without the patients that it names."""
        return {key: value for key, value in self._as_json.items() if key != "trained_on"}

    @property
    def _as_json(self) -> dict[str, Any]:
        return TypeAdapter(type(self.settings)).dump_python(self.settings, mode="json")

    @property
    def is_outside(self) -> bool:
        """Whether its model was trained elsewhere."""
        return self.kind.fitted_to is not None

    def require_trainable(self) -> "Recipe":
        if self.is_outside:
            raise BadInput(self.file, "its model was trained elsewhere", "Name one that petgate trains")
        return self

    @property
    def code_sha256(self) -> str:
        """Of the code that trains it."""
        return hashing.of_code(__name__, KINDS[self.kind_name])

    def sha256(self) -> str:
        """Of all that its training depends on, but for the scans and the seed."""
        files = [hashing.of_path(file) for file in self.kind.named_files(self.settings, self.file.parent)]
        libraries = [version(library) for library in self.kind.libraries]
        return hashing.of_record([self.code_sha256, libraries, self._as_json, files])

    def scans_sha256(self, scans: Iterable[Scan]) -> str:
        """Of the cells and files of these rows that its training depends on."""
        return content_sha256(
            scans, ("patient", "split", *self.kind.columns, "tracer", "scanner", "reconstruction", "tof")
        )

    def lacking(self, scans: Sequence[Scan]) -> str | None:
        """In words, a kind of image that training needs and that none of these scans has."""
        columns = SIGNATURES[self.kind.task].columns
        has_any = self.is_outside or any(getattr(scan, column) for scan in scans for column in columns)
        return self.kind.lacking(scans) or (None if has_any else f"a {columns[0].upper()}")

    def learning_scans(self, cohort: Cohort) -> tuple[Scan, ...]:
        """The training and validation rows that have this task's images."""
        task = self.kind.task
        if self.kind.fitted_to:
            return tuple(self.kind.fitted_to(self.settings, cohort.split("train", "validation")))
        if missing := self.lacking(cohort.split("train")):
            raise BadInput(
                cohort.path,
                f"no row of the split train has {missing}, which {task} models need",
                f"Add such patients, or take the {task} models out of params.yaml",
            )
        scans = [
            s
            for s in cohort.split("train", "validation")
            if any(getattr(s, c) for c in SIGNATURES[task].columns)
        ]
        cohort.require(scans, "ac")
        return tuple(scans)


def inputs_of(study: Study, signature: Signature) -> Inputs:
    """What that task's models may see of a cohort's row. A missing NAC is an empty image on the AC's grid."""
    blank = Volume(np.broadcast_to(np.float32(0), study.ac.array.shape), study.ac.affine)
    pet = study.ac if signature.corrected else study.nac or blank
    return Inputs(pet, study.ct if signature.takes_ct else None, line=study.scan.line)


def train_model(
    recipe: Recipe,
    scans: Sequence[Scan],
    seed: int,
    folder: Path,
    checkpoint: Path,
    report: OnProgress = quietly,
) -> Lineage:
    """Train a recipe into plain files.

    Args:
        recipe: What to train.
        scans: The training and validation rows.
        seed: Of all chance in it.
        folder: An empty folder, which gets the model's files but not its lineage.
        checkpoint: A file from which a killed run goes on.
        report: Told of the progress.
    """
    kind, signature = recipe.kind, SIGNATURES[recipe.kind.task]
    scans_sha256 = recipe.scans_sha256(scans)
    recorded: dict[Scan, tuple[ScanSignatures, Traits]] = {}
    controls: dict[str, Controls] = {}

    def read(wanted: Sequence[Scan]) -> Iterator[Study]:
        for study in read_studies(wanted, kind.columns, automatic=not signature.corrected):
            if study.scan not in recorded:
                recorded[study.scan] = signatures_of(study), Traits.of(inputs_of(study, signature))
                if study.scan.identity not in controls:
                    controls[study.scan.identity] = Controls.of(recorded[study.scan][1], study.ac)
            yield study

    with naming(recipe.file, THE_RECIPE):
        trained = kind.train(
            TrainingJob(recipe.settings, recipe.file, scans, read, seed, folder, checkpoint, report)
        )
    for _ in read(
        [scan for scan in scans if scan not in recorded]
    ):  # a recipe is tuned on these all the same
        pass
    return Lineage(
        task=kind.task,
        kind=recipe.kind_name,
        recipe=recipe.name,
        params=recipe.params | ({} if recipe.is_outside else {"seed": seed}),
        code_version=f"{petgate.__version__}+{recipe.code_sha256[:12]}",
        training_sha256=scans_sha256,
        curves=trained.curves,
        domain=Domain.spanning([recorded[scan][1] for scan in scans], signature.corrected),
        seen=TrainingRecord.of(
            [*(recorded[scan][0] for scan in scans), *trained.declared],
            trained.pretraining_patients,
            trained.basis,
            hashing.of_path(folder),
        ),
        controls=tuple(controls[identity] for identity in sorted(controls)),
    )
