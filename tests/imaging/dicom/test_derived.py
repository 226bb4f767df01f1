from dataclasses import replace
from datetime import datetime

import numpy as np
import pydicom
import pytest
import SimpleITK
from dicom_files import (
    NAC,
    PATIENT_ID,
    private,
    stored_values,
    write_enhanced_pet,
    write_legacy_pet,
    write_pet,
)

from petgate.errors import BadInput
from petgate.imaging.dicom.derived import write_derived_series
from petgate.imaging.read import read_pet
from petgate.imaging.units import Units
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


BEDS = {
    "AcquisitionTime": lambda index: "110000" if index < 3 else "110500",
    "FrameReferenceTime": lambda index: 149_600 if index < 3 else 449_600,
    "ActualFrameDuration": 300_000,
}
#: Headers that a viewer would misread if they were copied as they are.
EXAMS = {
    "plain": (write_pet, {}),
    "grams and MBq": (write_pet, {"PatientWeight": 70_000, "RadionuclideTotalDose": 350}),
    "series time later": (write_pet, BEDS | {"SeriesTime": "114500", "SeriesDate": "20240306"}),
    "not corrected for decay": (write_pet, BEDS | {"DecayCorrection": "NONE", "CorrectedImage": ["DCAL"]}),
    "corrected to the injection": (write_pet, {"DecayCorrection": "ADMIN"}),
    "stored as SUV": (write_pet, {"Units": "GML", "SUVType": "BW", "CorrectedImage": ["DECY"]}),
    "a late frame": (
        write_pet,
        BEDS
        | {
            "SeriesTime": "091000",
            "FrameReferenceTime": None,
            "DecayFactor": 2.0317,
            "AcquisitionTime": "110000",
        },
    ),
    "GE's beds, and its private time": (
        write_pet,
        BEDS
        | {"Manufacturer": "GE MEDICAL SYSTEMS", "SeriesTime": "130000", "AcquisitionTime": "110000"}
        | {"FrameReferenceTime": lambda index: 300_000 * (index > 2)}
        | {"edit": private(0x0009, "GEMS_PETD_01", x0D="20240305110000")},
    ),
    "an injection in UTC": (
        write_pet,
        {"RadiopharmaceuticalStartTime": None, "RadiopharmaceuticalStartDateTime": "20240305081000+0000"}
        | {"AcquisitionDateTime": "20240305110000+0100"},
    ),
    "across midnight": (
        write_pet,
        {"RadiopharmaceuticalStartTime": "231000", "SeriesTime": "010000", "AcquisitionTime": "010000"},
    ),
    "no dates": (write_pet, {"day": None}),
    "legacy converted": (write_legacy_pet, BEDS),
}
ENHANCED_NAC = {"AttenuationCorrected": "NO", "FrameAcquisitionDateTime": "20240305110000+0100"}


def as_a_viewer(folder):
    """QIBA's plain recipe, over SimpleITK's pixels: decay the dose to the series time, and no more."""
    files = sorted(folder.iterdir())
    image = pydicom.dcmread(files[0])
    tracer = image.RadiopharmaceuticalInformationSequence[0]
    assert (image.Units, image.DecayCorrection) == ("BQML", "START")
    assert {"ATTN", "DECY"} <= set(image.CorrectedImage)
    assert tracer.RadiopharmaceuticalStartDateTime[8:] == tracer.RadiopharmaceuticalStartTime
    scan, acquired, injection = (
        datetime.strptime(written, "%Y%m%d%H%M%S.%f")
        for written in (
            image.SeriesDate + image.SeriesTime,
            image.AcquisitionDate + image.AcquisitionTime,
            tracer.RadiopharmaceuticalStartDateTime,
        )
    )
    assert scan <= acquired
    dose_bq = tracer.RadionuclideTotalDose * 2 ** -(
        (scan - injection).total_seconds() / tracer.RadionuclideHalfLife
    )
    bqml = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(list(map(str, files))))
    return bqml * 1000 * image.PatientWeight / dose_bq, bqml


@pytest.mark.parametrize("name", [*EXAMS, "enhanced"])
def test_a_series_in_bqml_gives_its_suv_to_a_viewer_and_to_petgate(tmp_path, name):
    write, tags = EXAMS.get(name) or (write_enhanced_pet, ENHANCED_NAC)
    source = write(tmp_path / "nac", **(tags if name == "enhanced" else NAC | tags))
    volume = corrected(source)
    write_derived_series(volume, source, tmp_path / "out", Units.BQML)
    viewed, bqml = as_a_viewer(tmp_path / "out")
    back = read_pet(tmp_path / "out")
    for suv in (viewed, back.as_stored()[0].T):
        np.testing.assert_allclose(suv, volume.as_stored()[0].T, atol=80 / 60_000)
    assert bqml.max() == pytest.approx(80 * 2500, rel=1e-4)
    assert (back.same_grid(volume), back.provenance.corrected, back.provenance.notes) == (True, True, NOTES)


def test_bqml_is_refused_where_the_header_has_an_suv_but_no_dose(tmp_path):
    source = write_pet(tmp_path / "nac", Units="GML", CorrectedImage=["DECY"], RadionuclideTotalDose=None)
    with pytest.raises(BadInput, match=r"lacks one of them\. Leave out --units"):
        write_derived_series(corrected(source), source, tmp_path / "out", Units.BQML)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("first", [0, 32_767 / 2500])
@pytest.mark.parametrize("units", [Units.SUVBW, Units.BQML])
def test_itk_keeps_the_fractions_whatever_the_first_slice_holds(tmp_path, units, first):
    source = write_pet(tmp_path / "nac", **NAC)
    volume = corrected(source)
    volume.array[:, :, 0] = first
    write_derived_series(volume, source, tmp_path / "out", units)
    image = SimpleITK.ReadImage(list(map(str, sorted((tmp_path / "out").iterdir()))))
    scale = 2500 if units is Units.BQML else 1
    np.testing.assert_allclose(SimpleITK.GetArrayFromImage(image) / scale, volume.as_stored()[0].T, atol=2e-3)


def test_an_enhanced_source_gives_classic_slices_that_name_their_frames(tmp_path):
    (source,) = write_enhanced_pet(tmp_path / "nac", step=(0, 0, -4), **ENHANCED_NAC).iterdir()
    volume = corrected(source)
    write_derived_series(volume, source, tmp_path / "out")
    images = [pydicom.dcmread(path) for path in sorted((tmp_path / "out").iterdir())]
    assert [image.SourceImageSequence[0].ReferencedFrameNumber for image in images] == [6, 5, 4, 3, 2, 1]
    assert images[0].SOPClassUID == pydicom.uid.PositronEmissionTomographyImageStorage
    assert not {"NumberOfFrames", "AttenuationCorrected", "PerFrameFunctionalGroupsSequence"} & {
        *images[0].dir()
    }
    np.testing.assert_allclose(read_pet(tmp_path / "out").array, volume.array, atol=80 / 65_000)
