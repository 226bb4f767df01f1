"""A folder with a pipeline, recipes, policies and a versioned cohort."""

import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, StringConstraints

import petgate
from petgate import atomic
from petgate.errors import BadInput
from petgate.settings import Record, read_settings

#: Names become parts of paths, of shell commands in dvc.yaml, and of registry queries.
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]

_TEMPLATE_PARTS = ("dvc.yaml", "params.yaml", "pipelines", "models", "evaluation")
_SIMULATED = "desc: A simulated cohort, which `petgate simulate` makes again.\n"
_IGNORED = (
    "/data",
    "/results/",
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

    def policy_file(self, name: str) -> Path:
        return self._named("evaluation", "policy", name)

    def version_data(self, simulated: bool = False) -> None:
        """Record the present `data/` in `data.dvc`."""
        self.run("dvc", "add", "--quiet", "data")
        pointer = self.root / "data.dvc"
        atomic.write_text(pointer, _SIMULATED * simulated + pointer.read_text().replace(_SIMULATED, ""))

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


def create_workspace(folder: Path, profile: str = "demo") -> Workspace:
    """Copy the template into a new or empty folder, and put it under git and DVC."""
    template = Workspace.template()
    template.profile_file(profile)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(folder, "it exists and is not an empty folder", "Name a new or empty folder")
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
