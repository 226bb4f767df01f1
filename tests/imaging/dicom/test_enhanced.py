import numpy as np
import pydicom
import pytest
from dicom_files import (
    BQML_PER_SUV,
    NAC,
    mapping,
    private,
    stored_values,
    write_enhanced_pet,
    write_legacy_pet,
    write_pet,
)
from pydicom import uid

from petgate.errors import BadInput
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import Provenance

SUV = stored_values() / BQML_PER_SUV
NOT_DECAYED = {"DecayCorrected": "NO", "DecayCorrectionDateTime": None}
#: The mean of 2^(-t/6600) over 300 s, which is its value after 149.6 s.
MEAN_LEFT = 0.984411


def syntax(name):
    return lambda dataset: setattr(dataset.file_meta, "TransferSyntaxUID", name)


def second_agent(dataset):
    own, other = dataset.RadiopharmaceuticalInformationSequence[0], pydicom.Dataset()
    own.RadiopharmaceuticalAgentNumber, other.RadiopharmaceuticalAgentNumber = 2, 1
    other.RadionuclideTotalDose = 100
    dataset.RadiopharmaceuticalInformationSequence = [other, own]
    usage = pydicom.Dataset()
    usage.RadiopharmaceuticalAgentNumber = 2
    dataset.SharedFunctionalGroupsSequence[0].RadiopharmaceuticalUsageSequence = [usage]


SAME_SUV = {
    "plain": {},
    "implicit": {"edit": syntax(uid.ImplicitVRLittleEndian)},
    "deflated": {"edit": syntax(uid.DeflatedExplicitVRLittleEndian)},
    "RLE": {"edit": lambda dataset: dataset.compress(uid.RLELossless)},
    "JPEG-LS": {"edit": lambda dataset: dataset.compress(uid.JPEGLSLossless)},
    "dose in Bq": {"RadionuclideTotalDose": 350e6},
    "a child's dose": {"RadionuclideTotalDose": 17.5, "PatientWeight": 3.5},
    "the second of two agents": {"edit": second_agent},
    "a rescale for display": {"RescaleSlope": 0.1, "RealWorldValueMappingSequence": [mapping("Bq/ml", 2)]}
    | {"RadionuclideTotalDose": 700},
    "no mapping, and the unit as the rescale's type": {
        "RealWorldValueMappingSequence": None,
        "RescaleType": "BQML",
    },
    "stored as SUVbw": {"unit": "g/ml{SUVbw}", "RescaleSlope": 0.0004, "PatientWeight": None},
    "stored as SUVbw, by its former code": {"unit": "{SUVbw}g/ml", "RescaleSlope": 0.0004},
    "stored as SUL": {"unit": "g/ml{SUVlbm(Janma)}", "RescaleSlope": 0.000246320},  # 43.106 kg of 70
    "mapped to both": {
        "RealWorldValueMappingSequence": [mapping("g/ml{SUVbw}", 0.0004), mapping("Bq/ml", 1)]
    },
    "mapped to both, with no dose": {
        "RealWorldValueMappingSequence": [mapping("Bq/ml", 1), mapping("g/ml{SUVbw}", 0.0004)],
        "RadionuclideTotalDose": None,
    },
    "corrected to the injection": {"DecayCorrectionDateTime": "20240305091000", "RescaleSlope": 2},
    "corrected to after the scan began": {"DecayCorrectionDateTime": "20240305125000", "RescaleSlope": 0.5},
    "zirconium, corrected to the injection": {
        **dict.fromkeys(("DecayCorrectionDateTime", "RadiopharmaceuticalStartDateTime"), "20240301091000"),
        **{"RadionuclideHalfLife": 282_276, "RescaleSlope": 2},
    },
    "not corrected": NOT_DECAYED | {"RescaleSlope": MEAN_LEFT},
    "not corrected, with no reference time": NOT_DECAYED
    | {"RescaleSlope": MEAN_LEFT, "FrameReferenceDateTime": None},
    "each time in a zone of its own": {
        "RadiopharmaceuticalStartDateTime": "20240305081000+0000",
        "DecayCorrectionDateTime": "20240305050000-0500",
        "FrameAcquisitionDateTime": "20240305110000+0100",
    },
    "the zone given once": {
        "RadiopharmaceuticalStartDateTime": "20240305081000+0000",
        "AcquisitionDateTime": "20240305110000+0100",
    },
    "frames in UTC, not corrected": NOT_DECAYED
    | {"RescaleSlope": MEAN_LEFT, "TimezoneOffsetFromUTC": "+0100"}
    | {"FrameAcquisitionDateTime": "20240305100000+0000", "FrameReferenceDateTime": "20240305100229.6+0000"},
}


@pytest.mark.parametrize("tags", SAME_SUV.values(), ids=SAME_SUV)
def test_every_way_of_stating_one_enhanced_exam_gives_its_suv(tmp_path, tags):
    np.testing.assert_allclose(
        read_pet(write_enhanced_pet(tmp_path, **tags)).as_stored()[0].T, SUV, rtol=1e-4
    )


def cut_frames(dataset):
    del dataset.PerFrameFunctionalGroupsSequence[-1]


def cut_pixels(dataset):
    dataset.PixelData = dataset.PixelData[:-160]


REFUSED = {
    "no time of decay correction": ({"DecayCorrectionDateTime": None}, "decay correction"),
    "a date for it": ({"DecayCorrectionDateTime": "20240305"}, "lacks a time"),
    "no unit": ({"RealWorldValueMappingSequence": None}, "no units"),
    "a parametric image": ({"unit": "ml/min/g"}, "ML/MIN/G"),
    "a table": (
        {"RealWorldValueMappingSequence": [mapping("Bq/ml", None, RealWorldValueLUTData=[1.0])]},
        "table",
    ),
    "a mapping in pieces": (
        {"RealWorldValueMappingSequence": [mapping("Bq/ml", 1), mapping("Bq/ml", 2)]},
        "pieces",
    ),
    "a mapping that may follow the rescale": (
        {"RescaleSlope": 3, "RealWorldValueMappingSequence": [mapping("Bq/ml", 1)]},
        "either may be meant",
    ),
    "two mappings at odds": (
        {"RealWorldValueMappingSequence": [mapping("Bq/ml", 1), mapping("g/ml{SUVbw}", 0.0005)]},
        "factors disagree",
    ),
    "units that differ between frames": (
        {"RealWorldValueMappingSequence": lambda index: [mapping("Bq/ml" if index else "g/ml{SUVbw}", 1)]},
        "disagree on SUVType, Units",
    ),
    "two time frames": ({"ImagePositionPatient": lambda index: [0, 0, index % 3 * 4]}, "dynamic, gated"),
    "gated": ({"ImageType": ["ORIGINAL", "PRIMARY", "CARDIAC_GATED", "NONE"]}, "gated"),
    "a frame that is not described": ({"edit": cut_frames}, "describes each"),
    "too many frames": ({"edit": lambda dataset: setattr(dataset, "NumberOfFrames", 10_001)}, "limit"),
    "a frame without pixels": ({"edit": cut_pixels}, "but holds"),
    "lossy": ({"LossyImageCompression": "01"}, "lossy"),
}


@pytest.mark.parametrize(("tags", "cause"), REFUSED.values(), ids=REFUSED)
def test_an_enhanced_image_that_leaves_a_doubt_is_refused(tmp_path, tags, cause):
    with pytest.raises(BadInput, match=cause):
        read_pet(write_enhanced_pet(tmp_path, **tags))


def test_frames_go_by_their_positions_and_slopes_also_across_the_files_of_a_concatenation(tmp_path):
    for part in ([4, 0, 2], [5, 1, 3]):
        write_enhanced_pet(
            tmp_path / "parts",
            stored_values()[part],
            SeriesInstanceUID="1.7",
            ImagePositionPatient=lambda index, part=part: [0, 0, 4 * part[index]],
            RescaleSlope=lambda index, part=part: 1 + part[index],
        )
    parts = read_pet(tmp_path / "parts")
    classic = read_pet(write_pet(tmp_path / "classic", RescaleSlope=lambda index: 1 + index))
    assert parts.same_grid(classic)
    np.testing.assert_allclose(parts.array, classic.array, rtol=1e-6)


def test_one_file_is_a_whole_scan_and_says_how_it_was_made(tmp_path):
    made = {"ReconstructionAlgorithm": "OSEM", "NumberOfIterations": 4, "NumberOfSubsets": 5}
    tags = {"AttenuationCorrected": "NO", "ScatterCorrected": "NO", "TimeOfFlightInformationUsed": "TRUE"}
    (file,) = write_enhanced_pet(tmp_path, unit="{propcounts}", **made | tags).iterdir()
    assert read_pet(file).provenance == Provenance(
        corrected=False, calibrated=True, tracer="FDG", reconstruction="OSEM 4i 5s", tof=True
    )


def test_an_enhanced_ct_is_read_in_hounsfield_units(tmp_path):
    tags = {"SOPClassUID": uid.EnhancedCTImageStorage, "Modality": "CT", "RescaleType": "HU"}
    ct = read_ct(write_enhanced_pet(tmp_path, RescaleIntercept=-1024, **tags))
    np.testing.assert_array_equal(ct.as_stored()[0].T, stored_values() - 1024)


BEDS = {
    "AcquisitionTime": lambda index: "110000" if index < 3 else "110500",
    "FrameReferenceTime": lambda index: 149_600 if index < 3 else 449_600,
    "ActualFrameDuration": 300_000,
}
CLASSIC = {
    "plain": {},
    "a slope for each slice, feet first": {
        "RescaleSlope": lambda index: 1 + index,
        "ImageOrientationPatient": [-1, 0, 0, 0, 1, 0],
        "step": (0, 0, -4),
    },
    "series time later": BEDS | {"SeriesTime": "114500"},
    "not corrected for decay": BEDS | {"DecayCorrection": "NONE", "CorrectedImage": ["ATTN", "SCAT"]},
    "corrected to the injection": {"DecayCorrection": "ADMIN"},
    "stored as SUL": {"Units": "GML", "SUVType": "LBMJANMA", "RescaleSlope": 0.001},
    "uncorrected": NAC,
    "Philips": {"Units": "CNTS", "edit": private(0x7053, "Philips PET Private Group", x00="0.0004")},
    "Siemens": {"SeriesTime": "112000", "edit": private(0x0071, "SIEMENS MED PT", x22="20000101104000")},
    "two clocks": {
        "RadiopharmaceuticalStartTime": None,
        "RadiopharmaceuticalStartDateTime": "20240305081000+0000",
        "AcquisitionDateTime": "20240305110000+0100",
    },
}


@pytest.mark.parametrize("tags", CLASSIC.values(), ids=CLASSIC)
def test_a_legacy_converted_image_reads_as_the_series_that_it_was_made_from(tmp_path, tags):
    classic, legacy = (
        read_pet(write(tmp_path / write.__name__, **tags)) for write in (write_pet, write_legacy_pet)
    )
    assert (legacy.same_grid(classic), legacy.provenance) == (True, classic.provenance)
    np.testing.assert_allclose(legacy.array, classic.array, rtol=1e-6)


def test_a_conversion_that_leaves_frames_in_utc_beside_local_times_is_refused(tmp_path):
    with pytest.raises(BadInput, match="50 min by its Start Time or 110 min by its series time"):
        read_pet(write_legacy_pet(tmp_path, AcquisitionDateTime="20240305100000+0000"))
