"""A folder with a pipeline, recipes, policies and a versioned cohort."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from ruamel.yaml import YAML

import petgate
from petgate.cohort.manifest import Scan
from petgate.errors import BadInput
from petgate.evaluation.gate import Policy
from petgate.evaluation.task import Task
from petgate.models.lineage import Recipe
from petgate.models.model import kind_name, kind_named, require_task
from petgate.outputs import EMPTY_FOLDER, INTERNAL, remove_abandoned, require_replaceable, write_text, writing
from petgate.settings import Record, read_settings, validate
from petgate.simulation.cohort import Simulation

#: Names become parts of paths, of shell commands in dvc.yaml, and of registry queries.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]

_TEMPLATE_PARTS = ("dvc.yaml", "params.yaml", "pipelines", "models", "evaluation")
_SIMULATED = "desc: A simulated cohort, which `petgate simulate` makes again.\n"
_IGNORED = (
    "/data",
    "# Of the results, only what names no patient and `dvc metrics` and `dvc plots` compare.",
    "/results/*",
    "!/results/curves/",
    "!/results/comparison/",
    "/results/comparison/*",
    "!/results/comparison/comparison.png",
    "!/results/evaluations/",
    "/results/evaluations/*",
    "!/results/evaluations/*/",
    "/results/evaluations/*/*",
    "!/results/evaluations/*/summary.json",
    "*.nii",
    "*.nii.gz",
    "*.dcm",
    "/dvc_plots/",
    "/mlruns/",
    "/mlflow.db*",
    "/.petgate/",
    ".partial-*",
    "__pycache__/",
)


class Params(Record):
    """`params.yaml`."""

    profile: Name
    seed: int = Field(ge=0)
    models: tuple[Name, ...] = Field(min_length=1)
    policies: dict[str, Name]  # by task
    registry: str | None = None  # a shared store that may hold models with patients' images in them


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def here(cls, start: Path = Path()) -> "Workspace | None":
        for root in (start.resolve(), *start.resolve().parents):
            if all((root / part).exists() for part in _TEMPLATE_PARTS):
                return cls(root)
        return None

    @classmethod
    def find(cls, start: Path = Path()) -> "Workspace":
        if not start.is_dir():
            raise BadInput(start, "no such folder", "Name a workspace")
        workspace = cls.here(start)
        if workspace is None:
            raise BadInput(
                start.resolve(),
                "this folder is in no workspace",
                "Change to one, or make one: petgate init DIR",
            )
        _remove_abandoned_once(workspace)
        return workspace

    @classmethod
    def for_settings(cls) -> "Workspace":
        """For commands that also work outside a workspace, where the shipped settings apply."""
        return cls.here() or cls.template()

    @classmethod
    def template(cls) -> "Workspace":
        """The shipped settings: inside the package when installed, at the root of a source checkout."""
        package = Path(petgate.__file__).parent
        return cls(package / "template" if (package / "template").is_dir() else package.parents[1])

    @property
    def home(self) -> "Workspace":
        """Itself; or for the copy that `dvc exp run` makes, the workspace that it is a copy of."""
        return (in_experiment() and Workspace.here(Path(os.environ.get("DVC_ROOT", "")))) or self

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def cohort_csv(self) -> Path:
        return self.data / "cohort.csv"

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def private(self) -> Path:
        """Kept out of git, DVC and MLflow."""
        return self.root / ".petgate"

    @property
    def suite(self) -> Path:
        return self.root / "evaluation" / "suites" / "cohort.yaml"

    def model_folder(self, recipe: str) -> Path:
        return self.results / "models" / recipe

    def params(self) -> Params:
        return read_settings(self.root / "params.yaml", Params)

    def profile_file(self, name: str | None = None) -> Path:
        return self._named("pipelines", "profile", name or self.params().profile)

    def recipe_file(self, name: str) -> Path:
        return self._named("models", "recipe", name)

    def has_recipe(self, name: str) -> bool:
        return (self.root / "models" / f"{name}.yaml").is_file()

    def policy_file(self, name: str) -> Path:
        return self._named("evaluation", "policy", name)

    def remove_abandoned_scratch(self) -> None:
        """Delete what killed commands have left half-written, wherever in the workspace petgate writes."""
        places = ("data/", "data/*/", "data/*/*/", "results/**/", "models/", "models/*/", ".petgate/")
        remove_abandoned([self.root, *(folder for place in places for folder in self.root.glob(place))])

    def version_data(self, simulated: bool = False) -> None:
        """Record the present `data/` in `data.dvc`."""
        self.run("dvc", "add", "--quiet", "data")
        pointer = self.root / "data.dvc"
        write_text(pointer, _SIMULATED * simulated + pointer.read_text().replace(_SIMULATED, ""), INTERNAL)

    def require_data_pulled(self) -> None:
        """In a fresh clone, writing `data/` would silently put a new cohort in the versioned one's place."""
        pointer = self.root / "data.dvc"
        if pointer.exists() and not self.cohort_csv.exists() and _SIMULATED not in pointer.read_text():
            raise BadInput(
                pointer,
                "the cohort that it records is not in data/",
                "Fetch it with `dvc pull`, or delete data.dvc to start anew",
            )

    def run(self, *command: str, capture: bool = True) -> None:
        """Run git or DVC here. Stages call `petgate`, so this environment's scripts lead the PATH."""
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        arguments = [sys.executable, "-m", *command] if command[0] == "dvc" else list(command)
        try:
            done = subprocess.run(
                arguments, cwd=self.root, env=os.environ | {"PATH": path}, capture_output=capture, text=True
            )
        except FileNotFoundError:
            raise BadInput(command[0], "this program is not installed", "Install it") from None
        if done.returncode:
            reason = " ".join(done.stderr.split()) if capture else "see above"
            raise BadInput(self.root, f"`{' '.join(command)}` failed ({reason})", "Mend that, and run again")

    def _named(self, folder: str, kind: str, name: str) -> Path:
        files = {file.stem: file for file in sorted((self.root / folder).glob("*.yaml"))}
        if name not in files:
            raise BadInput(
                self.root / folder, f"there is no {kind} '{name}'", f"Use one of {', '.join(files)}"
            )
        return files[name]


def in_experiment() -> bool:
    """Whether `dvc exp run` has started this command."""
    return "DVC_EXP_BASELINE_REV" in os.environ


_remove_abandoned_once = cache(Workspace.remove_abandoned_scratch)


def create_workspace(folder: Path, profile: str = "demo") -> Workspace:
    """Copy the template into a new or empty folder, and put it under git and DVC."""
    template = Workspace.template()
    template.profile_file(profile)
    require_replaceable(EMPTY_FOLDER, folder)
    workspace = Workspace(folder.absolute())
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(folder, f"it cannot be made ({error.strerror})", "Choose another place") from error
    try:
        _fill(workspace, template, profile)
    except BaseException:
        for made in folder.iterdir():
            shutil.rmtree(made) if made.is_dir() else made.unlink()
        raise
    return workspace


def _fill(workspace: Workspace, template: Workspace, profile: str) -> None:
    for part in _TEMPLATE_PARTS:
        source = template.root / part
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, workspace.root / part)
    params = workspace.root / "params.yaml"
    params.write_text(
        params.read_text().replace(f"profile: {template.params().profile}", f"profile: {profile}")
    )
    (workspace.root / ".gitignore").write_text("\n".join(_IGNORED) + "\n")
    workspace.run("git", "init", "--quiet")
    workspace.run("dvc", "init", "--quiet")
    with (workspace.root / ".dvc" / "config").open("a") as config:
        config.write("[core]\n    analytics = false\n    check_update = false\n")
    workspace.run("git", "add", ".")


class Profile(Record):
    simulation: Simulation
    training: dict[str, dict[str, Any]]  # by task, for whatever a recipe leaves unsaid


class _RecipeFile(BaseModel):
    model_config = ConfigDict(extra="allow")  # the kind's own recipe type judges the other keys

    task: str = "attenuation"
    profiles: dict[str, dict[str, Any]] = {}


def read_profile(workspace: Workspace, name: str | None = None) -> Profile:
    return read_settings(workspace.profile_file(name), Profile)


def read_recipe(workspace: Workspace, name: str) -> Recipe:
    """The profile's training settings, overridden by the recipe's own."""
    path, profile = workspace.recipe_file(name), workspace.params().profile
    file = read_settings(path, _RecipeFile)
    for listed in file.profiles:
        workspace.profile_file(listed)
    general, particular = file.model_extra or {}, file.profiles.get(profile, {})
    if twice := sorted(general.keys() & particular.keys()):
        raise BadInput(path, f"{twice[0]} is set both at the top and for the profile {profile}", "Keep one")
    own = general | particular
    for key in ("command", "trained_on"):
        if isinstance(general.get(key), list):
            own[key] = read_settings(path, dict, as_text=True)[key]
    chosen = kind_name(require_task(file.task), own)
    kind = kind_named(chosen)
    defaults = read_profile(workspace).training.get(kind.task, {}) if kind.takes_profile else {}
    own.pop("kind", None)
    return Recipe(name, path, chosen, validate(defaults | own, kind.recipe, path))


def read_recipes(workspace: Workspace) -> list[Recipe]:
    """Those that `params.yaml` lists."""
    return [read_recipe(workspace, name) for name in workspace.params().models]


def drop_untrainable(workspace: Workspace, scans: Sequence[Scan]) -> dict[str, str]:
    """Take out of `params.yaml` the models for which these scans lack a kind of image, and say which.

    If that is all of them, nothing is changed: the pipeline's check will explain.
    """
    recipes = read_recipes(workspace)
    dropped = {recipe.name: missing for recipe in recipes if (missing := recipe.lacking(scans))}
    if len(dropped) in (0, len(recipes)):
        return {}
    path, yaml = workspace.root / "params.yaml", YAML()  # it keeps the comments
    params = yaml.load(path)
    for name in dropped:
        params["models"].remove(name)
    with writing(path, INTERNAL) as partial:
        yaml.dump(params, partial)
    return dropped


def policy_for(task: Task, workspace: Workspace, name: str | None = None) -> Policy:
    """The policy of this name or at this path; or else the one that `params.yaml` gives the task."""
    if name and (Path(name).suffix or Path(name).name != name):
        return task.gate.read_policy(Path(name))
    name = name or workspace.params().policies.get(task.name)
    if name is None:
        raise BadInput(
            workspace.root / "params.yaml", f"policies has no {task.name}", "Name a file of evaluation/"
        )
    return task.gate.read_policy(workspace.policy_file(name))
