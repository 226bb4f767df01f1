"""The exams of the autoPET data sets, as their converter lays them out and as nnU-Net does."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from petgate.cohort.importing.source import Exam, ExamFacts, MaskFile, Person, nifti_image

#: The tracer, the patient and the study. Channel 0000 is the CT.
_NNUNET_SUV = re.compile(r"((fdg|psma)_([0-9a-f]+)_(.+))_0001(\.nii(?:\.gz)?)")
_DATE = re.compile(r"(\d\d-\d\d-\d{4})|\d{4}-\d\d-\d\d")


def autopet_exams(files: Sequence[Path]) -> list[Exam]:
    """Of `PATIENT/STUDY/SUV.nii.gz`, or `imagesTr/fdg_PATIENT_STUDY_0001.nii.gz`."""
    exams = []
    for suv in files:
        if suv.name == "SUV.nii.gz":
            folder = suv.absolute().parent
            patient = folder.parent.name.removeprefix("PETCT_")
            tracer = "FDG" if patient != folder.parent.name else None
            ct, mask = suv.with_name("CTres.nii.gz"), suv.with_name("SEG.nii.gz")
            # Without that prefix, a folder that holds one study each may be a patient's or a cohort's.
            is_study = tracer or _DATE.match(folder.name)
            exams.append(_exam(patient if is_study else folder.name, folder.name, tracer, suv, ct, mask))
        elif named := _NNUNET_SUV.fullmatch(suv.name):
            case, tracer, patient, study, suffix = named.groups()
            labels = suv.absolute().parent.with_name(suv.absolute().parent.name.replace("images", "labels"))
            ct, mask = suv.with_name(f"{case}_0000{suffix}"), labels / f"{case}{suffix}"
            exams.append(_exam(patient, study, tracer.upper(), suv, ct, mask))
    return exams


def _exam(patient: str, study: str, tracer: str | None, suv: Path, ct: Path, mask: Path) -> Exam:
    return Exam(
        Person(patient),
        key=f"visit {study.casefold()}",
        origin=suv,
        day=_day(study),
        label=study,
        images={
            column: nifti_image(path, column) for column, path in (("ac", suv), ("ct", ct)) if path.is_file()
        },
        masks=(MaskFile(mask, "lesions"),) * mask.is_file(),
        facts=ExamFacts(tracer=tracer),
    )


def _day(study: str) -> float | None:
    """The archive writes the month first."""
    try:
        date = _DATE.match(study)
        return date and datetime.strptime(date[0], "%m-%d-%Y" if date[1] else "%Y-%m-%d").toordinal()
    except ValueError:
        return None
