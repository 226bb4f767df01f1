"""Profiles, the recipes that they complete, and policies."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter
from ruamel.yaml import YAML

from petgate import atomic
from petgate.cohort.manifest import Scan
from petgate.errors import BadInput
from petgate.evaluation.policy import Policy, read_policy
from petgate.settings import Record, read_settings
from petgate.simulation.cohort import Simulation
from petgate.workflows.tasks.task import Task, task_named
from petgate.workflows.workspace import Workspace


class Profile(Record):
    simulation: Simulation
    training: dict[str, dict[str, Any]]  # by task, for whatever a recipe leaves unsaid


class _RecipeFile(BaseModel):
    model_config = ConfigDict(extra="allow")  # the task's own recipe type judges the other keys

    task: str = "attenuation"
    profiles: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class NamedRecipe:
    name: str
    file: Path
    task: Task
    settings: Any

    @property
    def learning_columns(self) -> tuple[str, ...]:
        return self.task.learning_columns(self.settings)

    def as_params(self) -> dict[str, Any]:
        return TypeAdapter(type(self.settings)).dump_python(self.settings, mode="json")


def read_profile(workspace: Workspace, name: str | None = None) -> Profile:
    return read_settings(workspace.profile_file(name), Profile)


def read_recipe(workspace: Workspace, name: str) -> NamedRecipe:
    """The profile's training settings, overridden by the recipe's own."""
    path, profile = workspace.recipe_file(name), workspace.params().profile
    file = read_settings(path, _RecipeFile)
    for listed in file.profiles:
        workspace.profile_file(listed)
    general, particular = file.model_extra or {}, file.profiles.get(profile, {})
    if twice := sorted(general.keys() & particular.keys()):
        raise BadInput(path, f"{twice[0]} is set both at the top and for the profile {profile}", "Keep one")
    task = task_named(file.task)
    defaults = read_profile(workspace).training.get(task.name, {})
    return NamedRecipe(name, path, task, task.recipe(defaults, general | particular, path))


def drop_untrainable(workspace: Workspace, scans: Sequence[Scan]) -> dict[str, str]:
    """Take out of `params.yaml` the models for which these scans lack a kind of image, and say which.

    If that is all of them, nothing is changed: the pipeline's check will explain.
    """
    tasks = {name: read_recipe(workspace, name).task for name in workspace.params().models}
    dropped = {name: missing for name, task in tasks.items() if (missing := task.lacking(scans))}
    if len(dropped) in (0, len(tasks)):
        return {}
    path, yaml = workspace.root / "params.yaml", YAML()  # it keeps the comments
    params = yaml.load(path)
    for name in dropped:
        params["models"].remove(name)
    with atomic.staged(path) as partial:
        yaml.dump(params, partial)
    return dropped


def policy_for(task: Task, workspace: Workspace, name: str | None = None) -> Policy[Any]:
    """The policy of this name or at this path; or else the one that `params.yaml` gives the task."""
    if name and (Path(name).suffix or Path(name).name != name):
        return read_policy(Path(name), task.rules_type)
    name = name or workspace.params().policies.get(task.name)
    if name is None:
        raise BadInput(
            workspace.root / "params.yaml", f"policies has no {task.name}", "Name a file of evaluation/"
        )
    return read_policy(workspace.policy_file(name), task.rules_type)
