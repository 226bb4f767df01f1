"""`petgate import`: from a user's scans to a versioned cohort."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from petgate.cohort.importing.archive import unpacked
from petgate.cohort.importing.autopet import autopet_exams
from petgate.cohort.importing.bids import bids_exams
from petgate.cohort.importing.key import KEY_NAME, Key
from petgate.cohort.importing.listing import table_inventory
from petgate.cohort.importing.merge import ExamOutcome, enrol, merge_rows, require_whole_key, take
from petgate.cohort.importing.source import Exam, Inventory, Skipped
from petgate.cohort.importing.tree import tree_inventory
from petgate.cohort.importing.visits import match_lesions
from petgate.cohort.manifest import Scan, parse_cohort, read_cohort, visits_by_patient, write_cohort
from petgate.cohort.simulated import delete_simulated, require_unmixed, simulators_files
from petgate.cohort.synthesis import lacks_nac, with_synthesised_nacs
from petgate.errors import BadInput
from petgate.imaging.dicom.file import is_dicom
from petgate.imaging.dicom.series import list_files
from petgate.imaging.masks.structure import NameMap, read_name_map
from petgate.outputs import INTERNAL, sole_writer, write_text, writing
from petgate.workflows.workspace import Workspace

Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


@dataclass(frozen=True)
class ImportRequest:
    source: Path
    names: Path | None = None
    prefer: tuple[str, ...] = ()
    split: str | None = None
    dry_run: bool = False
    mix: bool = False
    replace_simulated: bool = False
    synthesise_nac: bool = False
    credits: Mapping[str, str] = field(default_factory=dict)  # of public data, by the study's UID


@dataclass(frozen=True, repr=False)
class ImportReport:
    outcomes: tuple[ExamOutcome, ...]
    skipped: tuple[tuple[str | None, Skipped], ...]  # with the patient's pseudonym, if there is one
    cohort: tuple[Scan, ...]
    where: Callable[[Path], str]  # a path as the user knows it, also inside a zip
    old_table: Path | None = None  # a copy of a cohort.csv that had a layout of the user's own

    @property
    def imported(self) -> int:
        return sum(outcome.prepared is not None for outcome in self.outcomes)

    @property
    def faults(self) -> int:
        refused = sum(outcome.state == "refused" for outcome in self.outcomes)
        return refused + sum(one.is_fault for _, one in self.skipped)


def import_source(
    workspace: Workspace, request: ImportRequest, progress: Progress = lambda *_: nullcontext(lambda: None)
) -> ImportReport:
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
            stack.enter_context(sole_importer(workspace))
        root = source
        if source.is_file() and source.suffix.lower() == ".zip":
            root = stack.enter_context(unpacked(source, None if request.dry_run else workspace.private))

        def where(path: Path) -> str:
            return str((source / path.relative_to(root) if path.is_relative_to(root) else path).absolute())

        inventory = _inventory(root, workspace, names, request, progress)
        return _merge(inventory, workspace, names, request, progress, where)


@contextmanager
def sole_importer(workspace: Workspace) -> Iterator[None]:
    with sole_writer(workspace.private / "import.lock", workspace.root, "another import is running here"):
        workspace.private.chmod(0o700)
        # The key must stay out of git even if the workspace's own list is edited.
        write_text(workspace.private / ".gitignore", "*\n", INTERNAL)
        workspace.remove_abandoned_scratch()
        yield


def _inventory(
    root: Path, workspace: Workspace, names: NameMap, request: ImportRequest, progress: Progress
) -> Inventory:
    if root.is_file():
        if root.suffix.lower() not in (".csv", ".tsv", ".txt"):
            raise BadInput(root, "it is not a folder, a .zip or a .csv", "Name one of those")
        return table_inventory(root, names)
    data = workspace.data.resolve()
    inside = root / data.relative_to(root.resolve()) if data.is_relative_to(root.resolve()) else None
    files = [file for file in list_files(root) if not (inside and file.is_relative_to(inside))]
    if exams := autopet_exams(files) or bids_exams(files, request.prefer):
        dicom = tuple(filter(is_dicom, files))
        why = "the source is read as autoPET or BIDS; import their folder by itself"
        return Inventory(tuple(exams), (Skipped(f"{len(dicom)} DICOM files", why, dicom),) if dicom else ())
    with progress("Reading headers", len(files)) as advance:
        found = tree_inventory(files, root, names, request.prefer, advance)
    return replace(found, exams=tuple(_credited(exam, request.credits) for exam in found.exams))


def _credited(exam: Exam, credits: Mapping[str, str]) -> Exam:
    credit = exam.acquisition and credits.get(exam.acquisition.study_uid)
    return replace(exam, facts=exam.facts.model_copy(update={"credit": credit}))


def require_room_for_real_scans(workspace: Workspace, request: ImportRequest) -> None:
    """Raise `BadInput` now, rather than after a download, if an import would refuse to add real scans."""
    workspace.require_data_pulled()
    if not (request.mix or request.replace_simulated):
        require_unmixed({False}, _present_rows(workspace.cohort_csv), workspace.data)


def _merge(
    inventory: Inventory,
    workspace: Workspace,
    names: NameMap,
    request: ImportRequest,
    progress: Progress,
    where: Callable[[Path], str],
) -> ImportReport:
    data, key_path = workspace.data, workspace.private / KEY_NAME
    key = Key.read(key_path)
    require_whole_key(key, data, key_path)
    doomed = simulators_files(data) - {workspace.cohort_csv} if request.replace_simulated else set()
    rows = [row for row in _present_rows(workspace.cohort_csv) if row.ac not in doomed]
    exams = enrol(inventory.exams, key, rows, where, request.split)
    if not request.mix:
        pets = [image for exam in exams for column, image in exam.images.items() if column != "ct"]
        require_unmixed({image.simulated for image in pets}, rows, data)
    if exams and not request.dry_run:
        key.write(key_path)  # before any image: a folder whose pseudonym is lost belongs to nobody
    outcomes, in_cohort = [], {row.ac.parent for row in rows if row.ac}
    with progress("Converting exams", len(exams)) as advance:
        for exam in exams:
            outcomes.append(take(exam, key, data, names, in_cohort, request.dry_run))
            advance()
    cohort, outcomes = merge_rows(outcomes, key, rows, request.split)
    found = [(one.person and key.find(one.person), one) for one in inventory.skipped]
    skipped = tuple((patient.pseudonym if patient else None, one) for patient, one in found)
    report = ImportReport(tuple(outcomes), skipped, tuple(cohort), where)
    if request.dry_run or not report.imported:
        return report
    touched = {outcome.pseudonym for outcome in outcomes}
    for patient, visits in visits_by_patient(cohort).items():
        if patient in touched:
            match_lesions(visits)
    if request.synthesise_nac:
        with progress("Synthesising NACs", sum(map(lacks_nac, cohort))) as advance:
            cohort = with_synthesised_nacs(cohort, data, advance)
    report = replace(report, cohort=tuple(cohort), old_table=_keep_users_table(workspace))
    write_cohort(workspace.cohort_csv, cohort)
    key.write(
        key_path
    )  # after the table, or a row that a kill has lost would pass for one that the user deleted
    delete_simulated(doomed, data)
    workspace.version_data()
    return report


def _present_rows(path: Path) -> tuple[Scan, ...]:
    rows = read_cohort(path).scans if path.exists() and parse_cohort(path)[0].scans else ()
    if any(row.split is None for row in rows):
        raise BadInput(path, "its rows have no split", "Add a split column, or import in a new workspace")
    return rows


def _keep_users_table(workspace: Workspace) -> Path | None:
    """Writing the cohort keeps every cell, but not a title or another separator."""
    table = workspace.cohort_csv
    if not table.exists() or table.read_bytes().startswith(b"patient,visit,"):
        return None
    number = len(list(workspace.private.glob("cohort-before-import-*.csv"))) + 1
    copy = workspace.private / f"cohort-before-import-{number}.csv"
    with writing(copy, INTERNAL) as staged:
        shutil.copyfile(table, staged)
    return copy
