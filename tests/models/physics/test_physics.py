"""The parts that are not learned."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from petgate.models.physics.inversion import Grid, Scatter, attenuation_factor, invert
from petgate.models.physics.losses import Case
from petgate.models.physics.model import Layers, fit_calibration
from petgate.models.physics.training import Muon, orthogonal
from petgate.models.training import Pair
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner, attenuation_map, scatter_fractions
from petgate.tomography.tomograph import tomograph_on

TOMOGRAPH = tomograph_on(96, torch.device("cpu"))
SCANNER = Scanner(96, 5.5, 13.0)


@pytest.fixture(scope="module")
def exam():
    return simulate_exam((11,), 1, SCANNER)


def blob(shape, spacing_mm, centre_mm, sigma_mm):
    axes = [
        (np.arange(n) - (n - 1) / 2) * mm - c for n, mm, c in zip(shape, spacing_mm, centre_mm, strict=True)
    ]
    x, y, z = np.meshgrid(*axes, indexing="ij", sparse=True)
    return np.exp(-0.5 * (x**2 + y**2 + z**2) / sigma_mm**2).astype(np.float32)


@given(
    st.tuples(st.floats(2.5, 8), st.floats(2.5, 8), st.floats(2, 9)),
    st.tuples(st.integers(420, 800), st.integers(300, 800)),
    st.tuples(st.floats(-90, 90), st.floats(-40, 40), st.floats(-5, 5)),
)
def test_a_smooth_image_on_any_grid_comes_back_in_place_and_keeps_its_total(spacing_mm, span_mm, centre_mm):
    shape = [round(span / mm) for span, mm in zip((*span_mm, 160), spacing_mm, strict=True)]
    image = blob(shape, spacing_mm, centre_mm, 20)
    grid = Grid.about(image, spacing_mm)
    working = grid.down(image)
    assert working.sum() * np.prod(grid.steps_mm) == pytest.approx((2 * np.pi) ** 1.5 * 20**3, rel=0.01)
    np.testing.assert_allclose(grid.up(working), image, atol=0.02)


def test_a_patient_wider_than_the_grid_and_off_centre_is_not_cut():
    image = np.zeros((140, 140, 4), np.float32)
    image[4:124, 40:100] = 1  # 600 × 300 mm
    grid = Grid.about(image, (5.0, 5.0, 5.0))
    seen = TOMOGRAPH.pixels(grid.down(image)).sum() * np.prod(grid.steps_mm)
    assert seen == pytest.approx(600 * 300 * 20, rel=0.005)


def test_with_the_true_attenuation_and_scatter_the_inversion_restores_every_organ(exam):
    case = Case.of(Pair(exam.nac, exam.ac, exam.spacing_mm, exam.ct.astype(np.float32)))
    fractions = torch.from_numpy(scatter_fractions(attenuation_map(exam.ct), SCANNER))
    scatter = Scatter(fractions / (1 - fractions), SCANNER.scatter_radial_mm)
    inversion = invert(case.nac.float(), case.mu_per_m.float() / 1000, scatter, case.grid)
    found = case.grid.up(inversion.activity).numpy() * case.grid.tissue_suv
    for organ in (1, 3, 4, 7):
        r, p = exam.ac[exam.organs == organ], found[exam.organs == organ]
        assert p.sum() == pytest.approx(r.sum(), rel=0.04)
        assert np.sum((r - p) ** 2) < 0.01 * np.sum(r**2)


def test_the_factor_in_the_middle_of_a_water_cylinder_is_that_of_its_diameter():
    water = (blob((96, 96, 2), (5.5, 5.5, 1e-3), (0, 0, 0), 100) > np.exp(-0.5)).astype(np.float32)
    grid = Grid.about(water, (5.5, 5.5, 6.5))
    factor = attenuation_factor(0.0096 * grid.down(water), grid)
    assert factor[0, 48, 48] == pytest.approx(np.exp(0.0096 * 200), rel=0.02)


def test_the_lung_is_airy_and_the_air_and_bed_about_the_patient_are_not(exam):
    airy = Case.of(Pair(exam.nac, exam.ac, exam.spacing_mm, exam.ct.astype(np.float32))).airy
    airy = airy.permute(1, 2, 0).numpy()
    assert airy[exam.organs == 3].mean() > 0.9
    assert airy[exam.organs == 0].mean() < 0.002
    assert airy[exam.organs == 7].mean() < 0.05


def test_slices_that_the_ct_misses_or_shows_elsewhere_are_no_target(exam):
    ct = exam.ct.astype(np.float32)
    ct[:, :, :10] = -1000
    ct[:, :, 30:40] = np.roll(ct[:, :, 30:40], 15, axis=1)
    usable = Case.of(Pair(exam.nac, exam.ac, exam.spacing_mm, ct)).with_ct
    assert not usable[:10].any()
    assert not usable[30:40].any()
    assert usable[10:30].all()


def test_a_ct_that_misses_the_patient_is_none_although_it_agrees_with_empty_slices(exam):
    nac, ac = (np.pad(image, ((0, 0), (0, 0), (0, 5))) for image in (exam.nac, exam.ac))
    assert not Case.of(Pair(nac, ac, exam.spacing_mm, np.full(ac.shape, -1000, np.float32))).with_ct.any()


def test_calibration_finds_the_detail_and_sharpness_that_the_references_were_made_with():
    random, scans = np.random.default_rng(0), []
    for _ in range(10):
        base = 1 + 8 * blob((16, 16, 16), (4, 4, 4), random.uniform(-3, 3, 3), random.uniform(6, 10))
        detail = random.normal(0, 0.3, base.shape).astype(np.float32)
        edges = base - ndimage.gaussian_filter(base, 1)
        ac = 3 * (base + 0.6 * detail + 0.2 * edges)
        scans.append((Pair(ac, ac, (4, 4, 4), None, (base > 4).astype(int)), Layers(base, detail, edges)))
    found = fit_calibration(scans)
    assert (found.gain, found.detail, found.sharpness) == pytest.approx((3, 0.6, 0.2), abs=0.02)
    assert fit_calibration(scans[:9]).sharpness == 0


def test_muons_step_is_about_equally_long_in_every_direction_of_the_gradient_and_keeps_the_length():
    kernel = torch.eye(3, 8).flip(1).view(3, 2, 2, 2).requires_grad_()
    kernel.grad = (torch.eye(3, 8) * torch.tensor([[10.0], [1.0], [-0.2]])).view(kernel.shape)
    optimiser = Muon([kernel])
    optimiser.param_groups[0]["lr"] = 0.01
    optimiser.step()
    np.testing.assert_allclose(kernel.detach().flatten(1).diagonal(), [-0.1, -0.1, 0.1], atol=0.035)
    assert kernel.norm().item() == pytest.approx(3**0.5)


@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 99))
def test_orthogonalising_keeps_the_singular_vectors_of_a_tall_or_wide_matrix(rows, columns, seed):
    random = np.random.default_rng(seed)
    left, _, right = np.linalg.svd(random.normal(size=(rows, columns)), full_matrices=False)
    matrix = torch.from_numpy(left * random.uniform(0.1, 1, len(right)) @ right).float()
    values = left.T @ orthogonal(matrix).numpy() @ right.T
    np.testing.assert_allclose(values, np.diag(values.diagonal().clip(0.6, 1.25)), atol=0.01)
