"""`petgate import`: from a user's scans to a versioned cohort."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from petgate.cohort.importing import simulated
from petgate.cohort.importing.archive import unpacked
from petgate.cohort.importing.exam import Skipped, Survey
from petgate.cohort.importing.key import KEY_NAME, Key
from petgate.cohort.importing.listing import survey_table
from petgate.cohort.importing.merge import Outcome, enrol, merge_rows, require_whole_key, take
from petgate.cohort.importing.tree import survey_tree
from petgate.cohort.importing.visits import match_lesions
from petgate.cohort.manifest import COLUMNS, Scan, parse_cohort, read_cohort, visits_by_patient, write_cohort
from petgate.errors import BadInput
from petgate.imaging.dicom.series import list_files
from petgate.imaging.masks.names import NameMap, read_name_map
from petgate.workflows.workspace import Workspace

Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


@dataclass(frozen=True)
class Request:
    source: Path
    names: Path | None = None
    prefer: tuple[str, ...] = ()
    split: str | None = None
    dry_run: bool = False
    mix: bool = False
    replace_simulated: bool = False


@dataclass(frozen=True, repr=False)
class Report:
    outcomes: tuple[Outcome, ...]
    skipped: tuple[tuple[str | None, Skipped], ...]  # with the patient's pseudonym, if there is one
    cohort: tuple[Scan, ...]
    where: Callable[[Path], str]  # a path as the user knows it, also inside a zip
    old_table: Path | None = None  # a copy of a cohort.csv that had a layout of the user's own

    @property
    def imported(self) -> int:
        return sum(outcome.receipt is not None for outcome in self.outcomes)

    @property
    def faults(self) -> int:
        refused = sum(outcome.state == "refused" for outcome in self.outcomes)
        return refused + sum(one.is_fault for _, one in self.skipped)


def import_source(
    workspace: Workspace, request: Request, progress: Progress = lambda *_: nullcontext(lambda: None)
) -> Report:
    workspace.require_data_pulled()
    names = read_name_map(request.names)
    source = request.source
    if not (source.is_dir() or source.is_file()):
        raise BadInput(source, "no such file or folder", "Name a folder, a .zip or a .csv")
    if source.resolve().is_relative_to(workspace.data.resolve()):
        raise BadInput(
            source, "it is inside data/, which holds no names or IDs", "Move it out, then import it"
        )
    with ExitStack() as stack:
        if not request.dry_run:
            stack.enter_context(_sole_importer(workspace))
        root = source
        if source.is_file() and source.suffix.lower() == ".zip":
            root = stack.enter_context(unpacked(source, None if request.dry_run else workspace.private))

        def where(path: Path) -> str:
            return str((source / path.relative_to(root) if path.is_relative_to(root) else path).absolute())

        survey = _survey(root, workspace, names, request, progress)
        return _merge(survey, workspace, names, request, progress, where)


@contextmanager
def _sole_importer(workspace: Workspace) -> Iterator[None]:
    try:
        workspace.private.mkdir(exist_ok=True)
        workspace.private.chmod(0o700)
        # The key must stay out of git even if the workspace's own list is edited.
        (workspace.private / ".gitignore").write_text("*\n")
        lock = FileLock(workspace.private / "import.lock", timeout=0).acquire()
    except Timeout:
        raise BadInput(workspace.root, "another import is running here", "Wait for it to end") from None
    except OSError as error:
        raise BadInput(workspace.private, f"it cannot be written ({error.strerror})", "Mend that") from None
    with lock:
        for folder in (
            workspace.private,
            workspace.data,
            *workspace.data.glob("pt-*/"),
            *workspace.data.glob("pt-*/exam*/"),
        ):
            for left_by_a_kill in list(folder.glob(".partial-*")):
                shutil.rmtree(left_by_a_kill)
        yield


def _survey(root: Path, workspace: Workspace, names: NameMap, request: Request, progress: Progress) -> Survey:
    if root.is_file():
        if root.suffix.lower() not in (".csv", ".tsv", ".txt"):
            raise BadInput(root, "it is not a folder, a .zip or a .csv", "Name one of those")
        return survey_table(root, names)
    data = workspace.data.resolve()
    inside = root / data.relative_to(root.resolve()) if data.is_relative_to(root.resolve()) else None
    files = [file for file in list_files(root) if not (inside and file.is_relative_to(inside))]
    with progress("Reading headers", len(files)) as advance:
        return survey_tree(files, root, names, request.prefer, advance)


def _merge(
    survey: Survey,
    workspace: Workspace,
    names: NameMap,
    request: Request,
    progress: Progress,
    where: Callable[[Path], str],
) -> Report:
    data, key_path = workspace.data, workspace.private / KEY_NAME
    key = Key.read(key_path)
    require_whole_key(key, data, key_path)
    doomed = simulated.simulators_files(data) if request.replace_simulated else set()
    rows = [row for row in _present_rows(workspace.cohort_csv) if row.ac not in doomed]
    exams = enrol(survey.exams, key, rows, where)
    if not request.mix:
        pets = [image for exam in exams for column, image in exam.images.items() if column != "ct"]
        simulated.require_unmixed({image.simulated for image in pets}, rows, data)
    if exams and not request.dry_run:
        key.write(key_path)  # before any image: a folder whose pseudonym is lost belongs to nobody
    outcomes = []
    with progress("Converting exams", len(exams)) as advance:
        for exam in exams:
            outcomes.append(take(exam, key, data, names, request.dry_run))
            advance()
    cohort, outcomes = merge_rows(outcomes, key, rows, request.split)
    pseudonyms = {identity: patient.pseudonym for identity, patient in key.patients.items()}
    skipped = tuple(
        (pseudonyms.get(one.person.identity) if one.person else None, one) for one in survey.skipped
    )
    report = Report(tuple(outcomes), skipped, tuple(cohort), where)
    if request.dry_run or not report.imported:
        return report
    key.write(key_path)
    touched = {outcome.pseudonym for outcome in outcomes}
    for patient, visits in visits_by_patient(cohort).items():
        if patient in touched:
            match_lesions(visits)
    report = replace(report, old_table=_keep_users_table(workspace))
    write_cohort(workspace.cohort_csv, cohort)
    simulated.delete(doomed, data)
    workspace.version_data()
    return report


def _present_rows(path: Path) -> tuple[Scan, ...]:
    rows = read_cohort(path).scans if path.exists() and parse_cohort(path)[0].scans else ()
    if any(row.split is None for row in rows):
        raise BadInput(path, "its rows have no split", "Add a split column, or import in a new workspace")
    return rows


def _keep_users_table(workspace: Workspace) -> Path | None:
    """Writing the cohort drops any column that a user has added."""
    table = workspace.cohort_csv
    if not table.exists() or table.read_bytes().splitlines()[:1] == [",".join(COLUMNS).encode()]:
        return None
    number = len(list(workspace.private.glob("cohort-before-import-*.csv"))) + 1
    return Path(shutil.copyfile(table, workspace.private / f"cohort-before-import-{number}.csv"))
