from dataclasses import replace

import numpy as np
import pydicom
import pytest
from dicom_files import NAC, PATIENT_ID, private, stored_values, write_pet

from petgate.errors import BadInput
from petgate.imaging.dicom.derived import write_derived_series
from petgate.imaging.read import read_pet
from petgate.imaging.volume import Provenance

NOTES = ("attenuation/3", "unpromoted", "unvalidated")
SOURCES = {
    "plain": {},
    "feet first and prone": {"ImageOrientationPatient": [1, 0, 0, 0, -1, 0], "PixelSpacing": [3, 2]},
    "coronal": {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1], "step": (0, 4, 0)},
    "compressed": {"edit": lambda dataset: dataset.compress(pydicom.uid.RLELossless)},
    "implicit": {
        "edit": lambda dataset: setattr(dataset.file_meta, "TransferSyntaxUID", "1.2.840.10008.1.2")
    },
    "Philips": {
        "Units": "CNTS",
        "CorrectedImage": ["DECY"],
        "edit": private(0x7053, "Philips PET Private Group", x09="3"),
    },
}


def corrected(source):
    nac = read_pet(source)
    suv = np.random.default_rng(0).gamma(1, 2, nac.array.shape).astype(np.float32)
    suv[:, :, 0], suv[1, 2, 3], suv[2, 2, 2] = 0, 80, -0.2
    return replace(nac, array=suv, provenance=Provenance(simulated=True, corrected=True, notes=NOTES))


@pytest.mark.parametrize("tags", SOURCES.values(), ids=SOURCES)
def test_a_derived_series_reads_back_to_the_same_suv_and_marks(tmp_path, tags):
    source = write_pet(tmp_path / "nac", **NAC | tags)
    volume = corrected(source)
    write_derived_series(volume, source, tmp_path / "out")
    back = read_pet(tmp_path / "out")
    assert back.same_grid(volume)
    np.testing.assert_allclose(back.array, volume.array, atol=80 / 65_000)
    assert (back.provenance.corrected, back.provenance.simulated, back.provenance.notes) == (
        True,
        True,
        NOTES,
    )


def test_it_is_a_new_research_series_of_the_same_study(tmp_path):
    source = write_pet(tmp_path / "nac", LargestImagePixelValue=None, WindowWidth=9000, **NAC)
    (tmp_path / "out").mkdir()
    write_derived_series(corrected(source), source, tmp_path / "out")
    old, new = ([pydicom.dcmread(path) for path in folder.iterdir()] for folder in (source, tmp_path / "out"))
    assert len({image.SOPInstanceUID for image in old + new}) == 12
    assert len({image.SeriesInstanceUID for image in old + new}) == 2
    for image in new:
        assert (image.PatientID, image.PatientName, image.StudyInstanceUID) == (
            PATIENT_ID,
            "Müller^Zoë",
            "1.2.3",
        )
        assert image.file_meta.MediaStorageSOPInstanceUID == image.SOPInstanceUID
        assert image.ImageType[0] == "DERIVED"
        assert all(word in image.SeriesDescription for word in ("RESEARCH", "unpromoted", "unvalidated"))
        assert "WindowWidth" not in image


def test_a_refusal_leaves_nothing_and_replaces_nothing(tmp_path):
    source = write_pet(tmp_path / "nac", **NAC)
    volume, other = corrected(source), write_pet(tmp_path / "other", stored_values()[:4], **NAC)
    with pytest.raises(BadInput, match="not an empty folder"):
        write_derived_series(volume, source, other)
    with pytest.raises(BadInput, match="grid"):
        write_derived_series(volume, other, tmp_path / "out")
    with pytest.raises(BadInput, match="not finite"):
        write_derived_series(volume.with_array(volume.array * np.nan), source, tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["nac", "other"]
