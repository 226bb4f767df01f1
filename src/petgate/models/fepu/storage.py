"""A model's folder: settings as JSON and arrays as safetensors. One model always gives the same bytes."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from petgate.errors import BadInput
from petgate.models.fepu.atlas import Atlas
from petgate.models.fepu.classifier import Classifier
from petgate.models.fepu.model import FepuModel
from petgate.models.fepu.recipe import Recipe
from petgate.models.fepu.svm import Svm

FORMAT = 1
_SETTINGS, _ARRAYS = "model.json", "arrays.safetensors"
_TABLES = ("codebooks", "kind_weights", "source_weights")


def save_model(model: FepuModel, folder: Path) -> None:
    classifier = model.classifier
    arrays: dict[str, Any] = {"ranges_mm": classifier.ranges_mm}
    for table in _TABLES:
        arrays |= {f"{table}/{name}": array for name, array in getattr(classifier, table).items()}
    for group, parts in (("atlases", dict(enumerate(model.atlases))), ("svms", classifier.svms)):
        for name, part in parts.items():
            arrays |= {f"{group}/{name}/{field.name}": getattr(part, field.name) for field in fields(part)}
    for name, svm in classifier.svms.items():  # bags of words are nearly all zeros
        places = np.flatnonzero(svm.vectors)
        arrays |= {f"svms/{name}/vectors": svm.vectors.flat[places], f"svms/{name}/places": places}
    (folder / _ARRAYS).write_bytes(save({name: np.ascontiguousarray(a) for name, a in arrays.items()}))
    settings = {"format": FORMAT, "recipe": model.recipe.model_dump(mode="json")}
    (folder / _SETTINGS).write_text(json.dumps(settings, indent=2) + "\n")


def load_model(folder: Path) -> FepuModel:
    try:
        settings = json.loads((folder / _SETTINGS).read_text())
        if settings["format"] > FORMAT:
            raise BadInput(folder / _SETTINGS, "a newer petgate wrote this model", "Upgrade petgate")
        recipe = Recipe(**settings["recipe"])
        tree: dict[str, Any] = {}
        for key, array in load((folder / _ARRAYS).read_bytes()).items():
            *branches, leaf = key.split("/")
            node = tree
            for branch in branches:
                node = node.setdefault(branch, {})
            node[leaf] = array
        classifier = Classifier(
            svms={name: _svm(**arrays) for name, arrays in tree["svms"].items()},
            ranges_mm=tree["ranges_mm"],
            least_probability=recipe.least_probability,
            **{table: tree[table] for table in _TABLES},
        )
        atlases = [Atlas(**tree["atlases"][number]) for number in sorted(tree["atlases"], key=int)]
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise BadInput(folder, "it holds no FEPU model, or a damaged one", "Train the model again") from error
    return FepuModel(recipe, atlases, classifier)


def _svm(factors: Any, vectors: Any, places: Any, weights: Any, offsets: Any) -> Svm:
    dense = np.zeros((len(weights), len(factors)), vectors.dtype)
    dense.flat[places] = vectors
    return Svm(factors, dense, weights, offsets)
