from dataclasses import replace

import numpy as np
import pytest

from petgate.imaging.read import read_pet
from petgate.imaging.volume import Provenance, Volume
from petgate.models.domain import Domain, Traits
from petgate.models.model import SIGNATURES, Inputs
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner

SCANNER = Scanner(48, 11.0, 12.0)
MARKED = Provenance(simulated=True, corrected=False, calibrated=True, tracer="FDG")


@pytest.fixture(scope="module")
def exams():
    return [simulate_exam((patient,), 1, SCANNER) for patient in range(7)]


def traits(image, header):
    return Traits.of(Inputs(Volume(image, np.diag([*SCANNER.spacing_mm, 1]), header)))


def unlike(domain, scan):
    fitness = domain.fitness(scan, SIGNATURES["attenuation"])
    return [f"its calibration differs: {sign}" for sign in fitness.miscalibrated[:1]] + fitness.objections


def objections(exams, image, header):
    return unlike(
        Domain.spanning([traits(exam.nac, MARKED) for exam in exams[:5]], False), traits(image, header)
    )


def test_new_patients_from_the_same_scanner_are_accepted(exams):
    assert [objections(exams, exam.nac, MARKED) for exam in exams[5:]] == [[], []]


@pytest.mark.parametrize(
    ("kind", "gain", "header", "cause"),
    [
        ("nac", 1, Provenance(True, corrected=True), "already corrected"),
        ("ac", 1, Provenance(True), "already corrected"),
        ("ac", 0.1, Provenance(True), "already corrected"),
        ("nac", 1, Provenance(True, tracer="PSMA"), "tracer is PSMA, not FDG"),
        ("nac", 1, Provenance(True, calibrated=False), "not dose-calibrated"),
        ("nac", 0.2, Provenance(True), "calibration differs"),
        ("nac", 5, Provenance(True), "calibration differs"),
        ("nac", 0, Provenance(True), "calibration differs"),
        ("nac", 1, Provenance(False), "real scan"),
    ],
)
def test_each_way_of_being_unlike_is_named(exams, kind, gain, header, cause):
    objection, *others = objections(exams, getattr(exams[5], kind) * gain, header)
    assert others == ["its uptake is uniform, as no patient's is"] * (gain == 0)
    assert cause in objection


def test_an_uncalibrated_real_scan_is_unlike_a_calibrated_one_with_or_without_its_header(real_data):
    calibrated, other = (
        Traits.of(Inputs(read_pet(real_data(name) / "PET_NAC"))) for name in ("acrin-042", "acrin-016")
    )
    domain = Domain.spanning([calibrated], corrected=False)
    assert unlike(domain, calibrated) == []
    assert "not dose-calibrated" in unlike(domain, other)[0]
    assert "calibration differs" in unlike(domain, replace(other, provenance=Provenance()))[0]
