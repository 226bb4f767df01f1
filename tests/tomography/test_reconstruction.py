import pytest
from hypothesis import given
from hypothesis import strategies as st

from petgate.tomography.reconstruction import USUAL, Reconstruction, ScannerHeader


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("OSEM 2i 30s 5.14mm", (2, 30, 5.14, 4.5)),
        ("PSF+TOF 2i21s XYZ Gauss5.00", (2, 21, 5, 5)),
        ("OSEM3D 4i5s All-pass", (4, 5, 0, 0)),
        ("3D OSEM, 3 iterations, 24 subsets, 6,4 mm", (3, 24, 6.4, 4.5)),
        ("iterations: 3; subsets: 8", (3, 8, 6, 4.5)),
        ("iterations 3 subsets 8", (3, 8, 6, 4.5)),
        ("3 iterations 8 subsets 5 mm", (3, 8, 5, 4.5)),
        ("osem i4s12", (4, 12, 6, 4.5)),
        ("VPFXS 3it 16ss", (3, 16, 6, 4.5)),
        ("BLOB-OS-TF", (2, 16, 6, 4.5)),
        ("OSEM 2i 8s or 4i 8s, 700mm", (2, 8, 6, 4.5)),
        (None, (2, 16, 6, 4.5)),
    ],
)
def test_settings_are_read_as_makers_and_people_write_them(text, expected):
    assert USUAL.as_stated(ScannerHeader(None, text)) == Reconstruction(*expected)


@pytest.mark.parametrize(
    ("header", "tof_ps"),
    [
        (ScannerHeader("SIEMENS Biograph128_Vision 600", "PSF+TOF 4i5s", True), 214),
        (ScannerHeader("GE MEDICAL SYSTEMS Discovery 690", "VPFX", True), 550),
        (ScannerHeader("GE MEDICAL SYSTEMS Discovery MI", "VPHD", False), None),
        (ScannerHeader("Another", None, True), 400),
        (ScannerHeader("SIEMENS Biograph mCT", "TOF 527 ps", None), 527),
    ],
)
def test_the_timing_resolution_is_the_stated_one_or_else_the_models(header, tof_ps):
    assert USUAL.as_stated(header).tof_ps == tof_ps


tenths = st.integers(0, 300).map(lambda n: n / 10)


@given(
    st.builds(
        Reconstruction,
        st.integers(1, 64),
        st.integers(1, 64),
        tenths,
        tenths,
        st.none() | st.integers(100, 1500),
    )
)
def test_any_settings_come_back_from_their_own_wording(settings):
    assert USUAL.as_stated(ScannerHeader(None, str(settings))) == settings


@given(st.text("0123456789 .,imsz-pgaus", max_size=30), st.none() | st.booleans())
def test_no_wording_gives_settings_that_cannot_be_used(text, tof):
    settings = USUAL.as_stated(ScannerHeader(text, text, tof))
    assert tof is None or bool(settings.tof_ps) == tof
