import json

import pytest

from petgate.errors import BadInput
from petgate.imaging.sidecar import with_sidecar
from petgate.imaging.volume import Provenance

DCM2NIIX = {
    "Manufacturer": "Siemens",
    "ManufacturersModelName": "Biograph64_mCT",
    "ReconstructionMethod": "PSF+TOF 2i21s",
    "ConvolutionKernel": "XYZ Gauss5.00",
    "PatientName": "Not^Read",
}
BIDS = {
    "ReconMethodName": "3D-OSEM",
    "ReconMethodParameterLabels": ["subsets", "iterations"],
    "ReconMethodParameterValues": [16, 3],
    "ReconFilterSize": 4.5,
}


def read(tmp_path, content, provenance=None, encoding="utf-8"):
    (tmp_path / "pet.json").write_text(content if isinstance(content, str) else json.dumps(content), encoding)
    found = with_sidecar(provenance or Provenance(), tmp_path / "pet.nii.gz")
    return found.scanner, found.reconstruction, found.tof


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (DCM2NIIX, ("Siemens Biograph64_mCT", "PSF+TOF 2i21s XYZ Gauss5.00", True)),
        (BIDS, (None, "3D-OSEM 3i 16s 4.5mm", False)),
        (BIDS | {"TimeOfFlight": True, "ReconFilterSize": [4, 4, 6]}, (None, "3D-OSEM 3i 16s 4mm", True)),
        ({"scanner": "GE ST", "reconstruction": "OSEM 2i", "tof": False}, ("GE ST", "OSEM 2i", False)),
        ({"scanner": None, "Units": "Bq/mL"}, (None, None, None)),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_sidecar_gives_the_scanner_and_reconstruction(tmp_path, content, expected, encoding):
    assert read(tmp_path, content, encoding=encoding) == expected


def test_the_images_own_header_comes_first(tmp_path):
    assert read(tmp_path, DCM2NIIX, Provenance(scanner="A", reconstruction="B", tof=False)) == (
        "A",
        "B",
        False,
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [("{", "no JSON object"), ("[]", "no JSON object"), ({"TimeOfFlight": 380}, "TimeOfFlight")],
)
def test_a_damaged_sidecar_is_named(tmp_path, content, cause):
    with pytest.raises(BadInput, match=rf"pet\.json: .*{cause}"):
        read(tmp_path, content)
