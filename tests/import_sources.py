"""Exports to import, and a workspace to import them in."""

import nibabel as nib
import numpy as np
from dicom_files import NAC, write_ct, write_pet
from nibabel.affines import from_matvec

from petgate.cohort.manifest import read_cohort
from petgate.workflows.importing import ImportRequest, import_source
from petgate.workflows.workspace import Workspace

SHAPE = (16, 20, 20)  # slice, row, column
#: The NIfTI affine of arrays indexed (column, row, slice) on the exams' grid.
AFFINE = from_matvec(np.diag([-4.0, -4, 4]))


def body():
    inside = np.zeros(SHAPE, bool)
    inside[:, 3:17, 2:18] = True
    return inside


def write_exam(folder, patient="HOSP-48213", study=1, parts=("ac", "nac", "ct"), **tags):
    """The AC has SUV 1 in the body, and the NAC 0.2."""
    tags = {
        "PatientID": patient,
        "StudyInstanceUID": f"1.2.3.{study}",
        "FrameOfReferenceUID": f"1.2.4.{study}",
    } | tags
    if "ac" in parts:
        write_pet(folder / "ac", body() * 2500, **tags)
    if "nac" in parts:
        write_pet(folder / "nac", body() * 500, **NAC | tags)
    if "ct" in parts:
        write_ct(folder / "ct", body() * 1024, **tags)
    return folder


def write_image(path, array, affine=AFFINE, description=""):
    """`array` is indexed (slice, row, column), like a series."""
    image = nib.Nifti1Image(array.T.astype(np.float32), affine)
    image.header["descrip"] = description
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)
    return path


def voxels(path):
    return np.asarray(nib.load(path).dataobj).T


class Unversioned(Workspace):
    """Leaves out the seconds that DVC takes; the end-to-end tests run it."""

    def version_data(self, simulated=False):
        pass

    def take(self, source, **options):
        self.root.mkdir(exist_ok=True)
        return import_source(self, ImportRequest(source, **options))

    @property
    def rows(self):
        return read_cohort(self.cohort_csv).scans


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
