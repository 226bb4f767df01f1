"""What `fetch` prints of public collections."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from petgate.cli.console import console, new_table

if TYPE_CHECKING:
    from petgate.cohort.public.index import PublicCollection
    from petgate.cohort.public.series import PublicExam

_SERIES = ("nac", "ac", "ct", "seg")


def print_collections(collections: Sequence["PublicCollection"], as_json: bool) -> None:
    rows = [
        {
            "collection": one.name,
            "patients": len(one.patients),
            "exams": len(one.exams),
            "with_ct": sum("ct" in exam.series for exam in one.exams),
            "with_seg": sum("seg" in exam.series for exam in one.exams),
            "size_gb": round(sum(exam.size_mb for exam in one.exams) / 1000, 1),
        }
        for one in collections
    ]
    if as_json:
        return print(json.dumps(rows, indent=2))
    table = new_table("Collection", "Patients", "Paired exams", "With a CT", "With masks", "GB")
    for row in rows:
        table.add_row(*map(str, row.values()))
    console.print(table)
    console.print(
        "The masks are model-labelled. `petgate fetch NAME --dry-run` gives the licence and citation."
    )


def print_public_exams(
    collection: "PublicCollection", exams: Sequence["PublicExam"], as_json: bool, in_full: bool
) -> None:
    if as_json:
        rows = [
            {"patient": exam.patient, "date": exam.date, "study": exam.study_uid}
            | {name: exam.series[name].uid if name in exam.series else None for name in _SERIES}
            | {"size_mb": round(exam.size_mb), "credits": collection.credits_for([exam])}
            for exam in exams
        ]
        return print(json.dumps(rows, indent=2))
    for exam in exams if in_full else ():
        console.print(f"{exam.patient}, {exam.date}: {exam.size_mb:.0f} MB", style="bold")
        for name, series in exam.series.items():
            files = f" ({series.files} slices)" * (not series.is_mask)
            console.print(f"  {name.upper():3}  {series.description}{files}", soft_wrap=True)
    patients, size_gb = len({exam.patient for exam in exams}), sum(exam.size_mb for exam in exams) / 1000
    console.print(f"Patients: {patients}. Exams: {len(exams)}. Size: {size_gb:.1f} GB.")
    for credit in collection.credits_for(exams):
        console.print(credit, soft_wrap=True)
