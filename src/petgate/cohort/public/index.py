"""IDC's index of series, which is installed with `petgate[fetch]` and needs no network."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from petgate.cohort.public.series import PublicExam, PublicSeries, choose_exam
from petgate.errors import BadInput

INSTALL = "Install it with: pip install 'petgate[fetch]'"
#: The collections with an FDG NAC and AC on one grid for ten patients or more.
COLLECTIONS = (
    "acrin_nsclc_fdg_pet",
    "nsclc_radiogenomics",
    "rider_lung_pet_ct",
    "anti_pd_1_lung",
    "tcga_luad",
    "tcga_lusc",
)
_FIELDS = {
    "SeriesInstanceUID": "uid",
    "sop_class_name": "kind",
    "SeriesDescription": "description",
    "SeriesNumber": "number",
    "instanceCount": "files",
    "series_size_MB": "size_mb",
    "aws_bucket": "bucket",
    "crdc_series_uuid": "folder",
    "source_DOI": "doi",
}
_EXAM = ["collection_id", "PatientID", "StudyDate", "StudyInstanceUID"]


@dataclass(frozen=True)
class PublicCollection:
    name: str
    exams: tuple[PublicExam, ...]  # by patient; those with a CT at every exam come first
    credits: dict[str, str]  # the licence and citation, by DOI

    @property
    def patients(self) -> list[str]:
        return list(dict.fromkeys(exam.patient for exam in self.exams))

    def select(self, patients: int | None, only: Sequence[str] = ()) -> list[PublicExam]:
        """The first so many patients' exams, so that a larger number adds to an earlier one."""
        exams = [exam for exam in self.exams if not only or {exam.patient, exam.study_uid} & set(only)]
        for unknown in set(only) - {name for exam in exams for name in (exam.patient, exam.study_uid)}:
            raise BadInput(
                unknown, f"{self.name} has no paired exam by that ID", "See the IDs with --dry-run"
            )
        chosen = list(dict.fromkeys(exam.patient for exam in exams))[:patients]
        return [exam for exam in exams if exam.patient in chosen]

    def credits_for(self, exams: Sequence[PublicExam]) -> list[str]:
        """What their images and masks are, with the citation and the licence of each."""
        found = []
        for series in (series for exam in exams for series in exam.series.values()):
            masks = "Lung and lesion masks, model-labelled" + " and then corrected" * series.is_corrected_mask
            found.append(f"{masks if series.is_mask else 'Images'}: {self.credits[series.doi]}")
        return list(dict.fromkeys(found))


def read_collections(name: str | None = None) -> list[PublicCollection]:
    """The one of that name, in any letter case and with hyphens or underscores; or else all."""
    names = [name.casefold().replace("-", "_")] if name else list(COLLECTIONS)
    if names[0] not in COLLECTIONS:
        raise BadInput(
            str(name), "it is no collection with paired scans", f"Name one of {', '.join(COLLECTIONS)}"
        )
    wanted = [("collection_id", "in", names)]
    rows = _read("idc_index", [*_EXAM, *_FIELDS], [*wanted, ("Modality", "in", ["PT", "CT", "SEG"])])
    rows = rows.fillna({"SeriesDescription": "", "StudyDate": "", "sop_class_name": ""})
    rows["SeriesNumber"] = pd.to_numeric(rows["SeriesNumber"], errors="coerce").fillna(0)
    studies: dict[tuple[str, ...], list[PublicSeries]] = {}
    for row in rows.sort_values([*_EXAM, "SeriesInstanceUID"]).to_dict("records"):
        series = PublicSeries(**{field: row[column] for column, field in _FIELDS.items()})
        studies.setdefault(tuple(row[column] for column in _EXAM), []).append(series)
    sources = _read("collections_index", ["collection_id", "sources"], wanted).set_index("collection_id")
    collections = []
    for one in names:
        chosen = (
            choose_exam(patient, date, uid, series)
            for (own, patient, date, uid), series in studies.items()
            if own == one
        )
        exams = list(filter(None, chosen))
        without_ct = {exam.patient for exam in exams if "ct" not in exam.series}
        exams.sort(key=lambda exam: exam.patient in without_ct)
        credits = {source["source_doi"]: _credit(source) for source in sources.at[one, "sources"]}
        collections.append(PublicCollection(one, tuple(exams), credits))
    return collections


def _read(table: str, columns: list[str], filters: list[Any]) -> pd.DataFrame:
    try:
        import idc_index_data
    except ImportError:
        raise BadInput("fetch", "it needs the index of the Imaging Data Commons", INSTALL) from None
    path: Any = idc_index_data.INDEX_METADATA[table]["parquet_filepath"]
    return pd.read_parquet(path, columns=columns, filters=filters)


def _credit(source: dict[str, Any]) -> str:
    citation = " ".join(html.unescape(re.sub(r"<[^>]*>", "", source["citation"])).split())
    return f"{citation} ({source['license']['license_short_name']})."
