"""From a trained model's plain files to an MLflow run and a registered version."""

import re
from dataclasses import asdict

from petgate.evaluation.lineage import Lineage
from petgate.registry.failures import Unavailable
from petgate.registry.receipts import Receipt, write_receipt
from petgate.registry.store import Store
from petgate.registry.versions import Run, Version, register
from petgate.workflows.tasks.task import task_named
from petgate.workflows.workspace import Workspace


def register_recipe(workspace: Workspace, name: str) -> Version:
    """Also writes a receipt, which changes if the store does: DVC then evaluates again."""
    workspace.recipe_file(name)
    folder = workspace.model_folder(name)
    lineage = Lineage.load(folder)
    tags = {
        "code_version": lineage.code_version,
        "training_sha256": lineage.training_sha256,
        "training_data": "simulated" if lineage.domain.simulated else "real",
    }
    pointer = workspace.root / "data.dvc"
    if pointer.exists() and (md5 := re.search(r"md5: (\S+)", pointer.read_text())):
        tags["cohort_md5"] = md5[1]
    task = task_named(lineage.task)
    plot = workspace.results / "curves" / f"{name}.png"
    run = Run(task.name, name, lineage.params | {"recipe": name}, tags, lineage.curves, plot, task.package)
    try:
        version = register(Store(workspace.root), folder, run)
    except Unavailable as failure:
        raise failure.adding(
            f"The trained model is kept: `petgate register {name}` needs no training"
        ) from None
    write_receipt(workspace.root, name, Receipt(**asdict(version)))
    return version
