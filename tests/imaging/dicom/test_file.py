import random
import struct
import subprocess
import sys
import warnings

import imagecodecs
import numpy as np
import pydicom
import pytest
from dicom_files import BQML_PER_SUV, stored_values, write_pet
from pydicom import encaps, uid

from petgate.errors import BadInput
from petgate.imaging.dicom import file, series
from petgate.imaging.read import read_pet

STORED = stored_values((3, 32, 40)) - 300  # signed, and large enough for JPEG 2000's wavelets
COMPRESSED = [uid.RLELossless, uid.JPEG2000Lossless, uid.JPEGLSLossless, uid.JPEGLosslessSV1]


def write_in(folder, syntax):
    def recode(dataset):
        if syntax == uid.ExplicitVRBigEndian:
            dataset.PixelData = np.frombuffer(dataset.PixelData, "<i2").astype(">i2").tobytes()
        if not syntax.is_compressed:
            dataset.file_meta.TransferSyntaxUID = syntax
        elif syntax == uid.JPEGLosslessSV1:  # pydicom has no encoder for it
            bits = dataset.pixel_array.view(np.uint16)
            set_frame(dataset, imagecodecs.jpeg8_encode(bits, lossless=True, bitspersample=16), syntax)
        else:
            dataset.compress(syntax)

    return write_pet(folder, STORED, edit=recode, file_name=str)


def set_frame(dataset, frame, syntax):
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset["PixelData"] = pydicom.DataElement(
        "PixelData", "OB", encaps.encapsulate([frame]), is_undefined_length=True
    )
    return dataset


def assert_read_right(folder):
    np.testing.assert_allclose(read_pet(folder).as_stored()[0].T, STORED / BQML_PER_SUV, rtol=1e-6)


@pytest.mark.parametrize(
    "syntax",
    [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian, *COMPRESSED],
    ids=lambda syntax: syntax.keyword,
)
def test_every_lossless_transfer_syntax_gives_the_same_suv(tmp_path, syntax):
    assert_read_right(write_in(tmp_path, syntax))


def test_files_without_a_preamble_are_read(tmp_path):
    for path in write_in(tmp_path, uid.ImplicitVRLittleEndian).iterdir():
        content = path.read_bytes()
        path.write_bytes(content[content.index(b"\x08\x00\x05\x00") :])
    assert_read_right(tmp_path)


def test_bits_above_the_stored_ones_do_not_count(tmp_path):
    write_pet(tmp_path, stored_values() | 0x4000, BitsStored=12, HighBit=11, PixelRepresentation=0)
    assert read_pet(tmp_path).array.max() == pytest.approx(579 / BQML_PER_SUV)


def test_a_lossy_transfer_syntax_is_refused_without_its_flag(tmp_path):
    write_pet(tmp_path, STORED, edit=lambda dataset: dataset.compress(uid.JPEGLSNearLossless, jls_error=3))
    with pytest.raises(BadInput, match="lossy"):
        read_pet(tmp_path)


def test_an_unknown_compression_is_refused_by_name(tmp_path):
    write_pet(tmp_path, edit=lambda dataset: set_frame(dataset, b"1234", uid.MPEG2MPML))
    with pytest.raises(BadInput, match="MPEG2"):
        read_pet(tmp_path)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless], ids=lambda one: one.keyword)
def test_a_last_slice_cut_at_any_point_is_refused(tmp_path, syntax):
    last = write_in(tmp_path, syntax) / "2"
    content = last.read_bytes()
    for length in (*range(132, 1400, 23), len(content) - 9):
        last.write_bytes(content[:length])
        with pytest.raises(BadInput) as refusal:
            read_pet(tmp_path, corrected=True)
        assert refusal.value.source == str(last), length


@pytest.mark.parametrize("syntax", COMPRESSED, ids=lambda one: one.keyword)
def test_half_a_compressed_frame_in_a_whole_file_is_refused(tmp_path, syntax):
    path = write_in(tmp_path, syntax) / "1"
    dataset = pydicom.dcmread(path)
    frame = encaps.get_frame(dataset.PixelData, 0, number_of_frames=1)
    set_frame(dataset, frame[: len(frame) * 3 // 4], syntax).save_as(path)
    with pytest.raises(BadInput, match="damaged"):
        read_pet(tmp_path)


def test_an_emptied_dcm_file_is_refused_without_the_patients_name(tmp_path):
    write_pet(tmp_path, file_name=lambda index: f"MÜLLER_ZOË.{index}.IMA")
    (tmp_path / "MÜLLER_ZOË.5.IMA").write_bytes(b"")
    with pytest.raises(BadInput, match=r"\*\*\*_\*\*\*.5.IMA: it is damaged"):
        read_pet(tmp_path)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, *COMPRESSED], ids=lambda one: one.keyword)
def test_random_damage_never_ends_in_a_traceback_or_a_warning(tmp_path, syntax):
    path = write_in(tmp_path, syntax) / "0"
    content, chance = path.read_bytes(), random.Random(0)
    for _ in range(60):
        damaged = bytearray(content)
        for _ in range(3):
            damaged[chance.randrange(132, min(len(content), 1800))] = chance.randrange(256)
        path.write_bytes(damaged)
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                read_pet(tmp_path, corrected=True)
            except BadInput as error:
                assert "ller" not in str(error)  # noqa: PT017 (either outcome will do)
        assert not caught


def test_false_claims_of_size_are_refused_under_a_memory_cap(tmp_path):
    write_pet(tmp_path / "wide", Rows=65_535, Columns=65_535)
    write_pet(tmp_path / "hollow", Rows=4000, Columns=4000)
    write_pet(tmp_path / "long", stored_values((40, 2, 2)), Rows=4096, Columns=4096)
    tag = write_in(tmp_path / "tag", uid.ImplicitVRLittleEndian) / "0"
    tag.write_bytes(
        tag.read_bytes().replace(b"\x08\x00\x70\x00\x04\0\0\0", b"\x08\x00\x70\x00\xf0\xff\xff\xff")
    )
    coded = write_in(tmp_path / "coded", uid.JPEG2000Lossless) / "0"
    coded.write_bytes(
        coded.read_bytes().replace(struct.pack(">II", 40, 32), struct.pack(">II", 60_000, 60_000))
    )
    script = """
import pathlib, resource, sys
from petgate.errors import BadInput
from petgate.imaging.read import read_pet
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 100_000_000,) * 2)
for folder in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        read_pet(folder)
    except BadInput as error:
        print(error.cause)
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True
    )
    causes = ["not of the size it claims", "but holds 80", "limit of 600,000,000", "damaged", "limit of 4096"]
    for cause, line in zip(causes, done.stdout.splitlines(), strict=True):
        assert cause in line


@pytest.mark.parametrize(
    ("module", "limit"), [(file, "MAX_INFLATED_BYTES"), (file, "MAX_FILE_BYTES"), (series, "MAX_FILES")]
)
def test_the_other_limits_refuse(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(BadInput, match="limit of 2"):
        read_pet(write_in(tmp_path, uid.DeflatedExplicitVRLittleEndian))
