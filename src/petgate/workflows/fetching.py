"""`petgate fetch`: from a public collection to a versioned cohort."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from petgate.cohort.manifest import CREDITS_APART
from petgate.cohort.public.bucket import Bucket, Unreachable
from petgate.cohort.public.index import PublicCollection
from petgate.cohort.public.series import PublicExam
from petgate.errors import BadInput
from petgate.workflows.importing import (
    ImportReport,
    ImportRequest,
    Progress,
    import_source,
    require_room_for_real_scans,
    sole_importer,
)
from petgate.workflows.workspace import Workspace


def downloads_of(workspace: Workspace, collection: PublicCollection) -> Path:
    return workspace.private / "downloads" / collection.name


def fetch(
    workspace: Workspace,
    collection: PublicCollection,
    exams: Sequence[PublicExam],
    endpoint: str,
    request: ImportRequest,
    progress: Progress,
) -> tuple[ImportReport, list[str]]:
    """Download what is not here yet, and import all of the collection that is.

    Args:
        workspace: It gets the cohort, and keeps the DICOM outside git and DVC.
        collection, exams: What to bring.
        endpoint: Of the S3 service.
        request: How to import. Its source is `downloads_of` the collection.
        progress: Told of each file and exam.

    Returns:
        What the import did, and why each exam that could not be downloaded could not.
    """
    require_room_for_real_scans(workspace, request)
    bucket, failures, staging = Bucket(endpoint), [], request.source.with_suffix(".partial")
    missing = [exam for exam in exams if not _folder(request.source, exam).is_dir()]
    needed_mb, free_mb = sum(exam.size_mb for exam in missing), shutil.disk_usage(workspace.root).free / 1e6
    if needed_mb > free_mb:
        cause = f"the download is {needed_mb:,.0f} MB, and {free_mb:,.0f} MB are free"
        raise BadInput(workspace.root, cause, "Ask for fewer with --patients")
    files = sum(series.files for exam in missing for series in exam.series.values())
    with sole_importer(workspace), progress("Downloading files", files) as advance:
        for exam in missing:
            staged, folder = staging / exam.study_uid, _folder(request.source, exam)
            try:
                for name, series in exam.series.items():
                    bucket.download(series, staged / name, staged / series.folder, advance)
            except Unreachable:
                raise
            except BadInput as error:
                failures.append(f"{exam.patient}, {exam.date}: {error}")
            else:
                folder.parent.mkdir(parents=True, exist_ok=True)
                staged.rename(folder)
    if not request.source.is_dir():
        raise BadInput(
            collection.name, f"no exam could be downloaded. {failures[0].rstrip('.')}", "Nothing was imported"
        )
    credits = {
        exam.study_uid: CREDITS_APART.join(collection.credits_for([exam])) for exam in collection.exams
    }
    return import_source(workspace, replace(request, credits=credits), progress), failures


def _folder(downloads: Path, exam: PublicExam) -> Path:
    return downloads / exam.patient / exam.study_uid
