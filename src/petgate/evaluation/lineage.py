"""`lineage.json`, stored with a model's weights: where the model came from."""

from pathlib import Path
from typing import Any, Literal

from petgate.errors import BadInput
from petgate.evaluation.fitness import Domain
from petgate.evaluation.leakage import Seen
from petgate.settings import Record

_FILE = "lineage.json"


class Lineage(Record):
    format: Literal[1] = 1
    task: str
    recipe: str
    params: dict[str, Any]
    code_version: str
    training_sha256: str
    curves: list[dict[str, float]]
    domain: Domain
    seen: Seen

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
