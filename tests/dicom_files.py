"""Small DICOM series, contours and segmentations with known contents.

By default 70 kg are given 350 MBq exactly one half-life before the scan, so that SUVbw = Bq/mL / 2,500.
"""

import tempfile
import warnings
from pathlib import Path

import highdicom
import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.sr.codedict import codes

HALF_LIFE_S = 6600
BQML_PER_SUV = 2500
NAME, PATIENT_ID = "Müller^Zoë", "HOSP-48213"
NAC = {"Units": "PROPCNTS", "CorrectedImage": ["DECY", "ATTN", "DCAL"], "SeriesDescription": "WB 3D"}
_TRACER = {
    "Radiopharmaceutical": "Fluorodeoxyglucose",
    "RadiopharmaceuticalStartTime": "091000",
    "RadiopharmaceuticalStartDateTime": None,
    "RadionuclideTotalDose": 350e6,
    "RadionuclideHalfLife": HALF_LIFE_S,
}
_COMMON = {
    "SpecificCharacterSet": "ISO_IR 100",
    "ImageType": ["ORIGINAL", "PRIMARY"],
    "Manufacturer": "Acme",
    **{"PatientName": NAME, "PatientID": PATIENT_ID, "PatientBirthDate": "19610203", "PatientSex": "F"},
    **{"PatientWeight": 70, "PatientSize": 1.65, "AccessionNumber": "", "StudyID": ""},
    **{"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4", "ReferringPhysicianName": ""},
    **{"StudyTime": "105000", "SeriesTime": "110000", "AcquisitionTime": "110000", "SeriesNumber": 3},
    **{"SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2", "PixelRepresentation": 1},
    **{"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15, "RescaleSlope": 1, "RescaleIntercept": 0},
    **{"PixelSpacing": [4, 4], "SliceThickness": 4, "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]},
}
_PET = {
    "SOPClassUID": uid.PositronEmissionTomographyImageStorage,
    **{
        "Modality": "PT",
        "SeriesDescription": "WB AC",
        "SeriesType": ["WHOLE BODY", "IMAGE"],
        "Units": "BQML",
    },
    **{"CorrectedImage": ["DECY", "ATTN", "SCAT", "DCAL"], "DecayCorrection": "START"},
}


def stored_values(shape=(6, 8, 10)):
    """Indexed (slice, row, column), and different in every voxel."""
    return (np.arange(np.prod(shape)).reshape(shape) + 100).astype(np.int16)


def write_pet(folder, stored=None, **options):
    return _write(folder, stored_values() if stored is None else stored, **_PET | _TRACER | options)


def write_ct(folder, stored=None, **options):
    tags = {"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "SeriesDescription": "CT"}
    stored = stored_values() if stored is None else stored
    return _write(folder, stored, **tags | {"RescaleIntercept": -1024} | options)


def _write(
    folder, stored, origin=(0, 0, 0), step=(0, 0, 4), day="20240305", edit=None, file_name=None, **given
):
    """A tag given as a function takes the slice's index; one given as None is left out."""
    folder.mkdir(parents=True, exist_ok=True)
    dates = dict.fromkeys(("StudyDate", "SeriesDate", "AcquisitionDate"), day)
    series_uid = uid.generate_uid()
    for index, pixels in enumerate(stored):
        dataset, tracer = Dataset(), Dataset()
        own = {
            "SeriesInstanceUID": series_uid,
            "SOPInstanceUID": uid.generate_uid(),
            "InstanceNumber": index + 1,
            "ImagePositionPatient": np.round(np.add(origin, np.multiply(step, index)), 5).tolist(),
            "Rows": pixels.shape[0],
            "Columns": pixels.shape[1],
        }
        with warnings.catch_warnings(action="ignore"):
            for name, value in (_COMMON | dates | own | given).items():
                value = value(index) if callable(value) else value
                if value is not None:
                    setattr(tracer if name in _TRACER else dataset, name, value)
            if tracer:
                dataset.RadiopharmaceuticalInformationSequence = [tracer]
            dataset.add_new("PixelData", "OW", pixels.astype("<i2").tobytes())
            _add_meta(dataset)
            if edit:
                edit(dataset)
            name = file_name(index) if file_name else f"{series_uid[-8:]}-{index}.dcm"
            dataset.save_as(folder / name, enforce_file_format=True)
    return folder


def _add_meta(dataset):
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian


def private(group, creator, **values):
    """An `edit` that adds a vendor's tags, named by their offset in hex: `x0D="..."`."""

    def edit(dataset):
        block = dataset.private_block(group, creator, create=True)
        for offset, value in values.items():
            block.add_new(int(offset[1:], 16), "LO", value)

    return edit


def write_legacy_pet(folder, stored=None, **options):
    """The series of `write_pet`, converted by highdicom into one Legacy Converted Enhanced PET file."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        slices = map(pydicom.dcmread, sorted(write_pet(Path(scratch), stored, **options).iterdir()))
        image = highdicom.legacy.LegacyConvertedEnhancedPETImage(
            list(slices), uid.generate_uid(), 4, uid.generate_uid(), 1
        )
    folder.mkdir(parents=True, exist_ok=True)
    image.save_as(folder / f"{image.SOPInstanceUID[-8:]}.dcm")
    return folder


def mapping(unit, slope, **tags):
    """An item of a Real World Value Mapping Sequence, for a UCUM unit."""
    value = {"CodeValue" if len(unit) <= 16 else "LongCodeValue": unit}
    code = _item(**value, CodingSchemeDesignator="UCUM", CodeMeaning=unit)
    line = {"RealWorldValueSlope": slope and float(slope), "RealWorldValueIntercept": 0.0}
    return _item(MeasurementUnitsCodeSequence=[code], **line | tags)


_ENHANCED = {
    **{"SOPClassUID": uid.EnhancedPETImageStorage, "Modality": "PT", "SeriesDescription": "WB AC"},
    **{"ImageType": ["ORIGINAL", "PRIMARY", "WHOLE_BODY", "NONE"], "AcquisitionDateTime": "20240305110000"},
    **{"StudyDate": "20240305", "SeriesDate": "20240305", "AcquisitionTime": None},
    **dict.fromkeys(("DecayCorrected", "AttenuationCorrected", "ScatterCorrected"), "YES"),
    **{"SensitivityCalibrated": "YES", "DecayCorrectionDateTime": "20240305110000"},
    **{"FrameAcquisitionDateTime": "20240305110000", "FrameReferenceDateTime": "20240305110229.6"},
    **{"FrameAcquisitionDuration": 300_000.0, "RescaleType": "US", "RadionuclideTotalDose": 350},
    **{"RadiopharmaceuticalStartTime": None, "RadiopharmaceuticalStartDateTime": "20240305091000"},
}
_FUNCTIONAL_GROUPS = {
    "PixelMeasuresSequence": ("PixelSpacing", "SliceThickness"),
    "PlanePositionSequence": ("ImagePositionPatient",),
    "PlaneOrientationSequence": ("ImageOrientationPatient",),
    "PixelValueTransformationSequence": ("RescaleSlope", "RescaleIntercept", "RescaleType"),
    "FrameContentSequence": (
        "FrameAcquisitionDateTime",
        "FrameReferenceDateTime",
        "FrameAcquisitionDuration",
    ),
    "PETFrameCorrectionFactorsSequence": ("DecayFactor",),
    "PETReconstructionSequence": ("ReconstructionAlgorithm", "NumberOfIterations", "NumberOfSubsets"),
    None: ("RealWorldValueMappingSequence",),
}


def write_enhanced_pet(folder, stored=None, unit="Bq/ml", step=(0, 0, 4), edit=None, **given):
    """The exam of `write_pet` as one Enhanced PET file. A tag given as a function takes the frame's index."""
    stored = stored_values() if stored is None else stored
    tags = _COMMON | _TRACER | _ENHANCED
    tags |= {"SeriesInstanceUID": uid.generate_uid(), "SOPInstanceUID": uid.generate_uid()}
    tags |= {"ImagePositionPatient": lambda index: np.multiply(step, index).tolist()} | given
    slope = tags["RescaleSlope"]
    mapped = (lambda index: [mapping(unit, slope(index))]) if callable(slope) else [mapping(unit, slope)]
    tags.setdefault("RealWorldValueMappingSequence", mapped)
    tags = {name: value for name, value in tags.items() if value is not None}
    shared, frames = Dataset(), [Dataset() for _ in stored]
    with warnings.catch_warnings(action="ignore"):
        for group, names in _FUNCTIONAL_GROUPS.items():
            values = {name: tags.pop(name) for name in names if name in tags}
            varies = group == "FrameContentSequence" or any(map(callable, values.values()))
            for index, holder in enumerate((frames if varies else [shared]) if values else []):
                own = {name: value(index) if callable(value) else value for name, value in values.items()}
                holder.update({group: [_item(**own)]} if group else own)
        tracer = _item(**{name: tags.pop(name) for name in _TRACER if name in tags})
        dataset = _item(**tags, RadiopharmaceuticalInformationSequence=[tracer])
        dataset.SharedFunctionalGroupsSequence, dataset.PerFrameFunctionalGroupsSequence = [shared], frames
        dataset.NumberOfFrames, dataset.Rows, dataset.Columns = stored.shape
        dataset.add_new("PixelData", "OW", stored.astype("<i2").tobytes())
        _add_meta(dataset)
        if edit:
            edit(dataset)
        folder.mkdir(parents=True, exist_ok=True)
        dataset.save_as(folder / f"{dataset.SOPInstanceUID[-8:]}.dcm", enforce_file_format=True)
    return folder


def square(x, y, z, half):
    return [
        (x - half, y - half, z),
        (x + half, y - half, z),
        (x + half, y + half, z),
        (x - half, y + half, z),
    ]


def write_rtstruct(path, structures, **given):
    """`structures` maps a name to its contours, each a list of LPS points."""
    dataset = Dataset()
    tags = {
        name: _COMMON[name]
        for name in ("SpecificCharacterSet", "PatientName", "PatientID", "StudyInstanceUID")
    }
    tags |= {"SOPClassUID": uid.RTStructureSetStorage, "Modality": "RTSTRUCT"}
    tags |= {"SOPInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()} | given
    frame = tags.pop("FrameOfReferenceUID", _COMMON["FrameOfReferenceUID"])
    dataset.update(tags)
    dataset.StructureSetROISequence = [
        _item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
        for number, name in enumerate(structures, 1)
    ]
    dataset.ROIContourSequence = [
        _item(
            ReferencedROINumber=number,
            ContourSequence=[
                _item(ContourGeometricType="CLOSED_PLANAR", ContourData=np.round(points, 4).ravel().tolist())
                for points in contours
            ],
        )
        for number, contours in reversed(list(enumerate(structures.values(), 1)))
    ]
    _add_meta(dataset)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def _item(**tags):
    item = Dataset()
    item.update(tags)
    return item


def write_seg(path, source, segments, kind="BINARY"):
    """`segments` maps a label to a (slice, row, column) mask on the series in the folder `source`."""
    images = sorted(map(pydicom.dcmread, source.iterdir()), key=lambda image: image.InstanceNumber)
    descriptions = [
        highdicom.seg.SegmentDescription(number, label, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, label in enumerate(segments, 1)
    ]
    pixels = np.stack(list(segments.values()), axis=-1).astype(
        np.float32 if kind == "FRACTIONAL" else np.uint8
    )
    with warnings.catch_warnings(action="ignore"):
        seg = highdicom.seg.Segmentation(
            images,
            pixels,
            kind,
            descriptions,
            uid.generate_uid(),
            9,
            uid.generate_uid(),
            1,
            "a",
            "b",
            "1",
            "1",
        )
        seg.save_as(path)
    return path
