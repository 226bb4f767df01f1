"""The parts that are not learned."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from petgate.models.muon import Muon, orthogonal
from petgate.models.physics import inversion
from petgate.models.physics.calibration import Layers, fit_calibration
from petgate.models.physics.grid import Grid
from petgate.models.physics.inversion import ScanProtocol, Scatter, attenuation_factor, invert
from petgate.models.physics.losses import Case
from petgate.models.training import Pair
from petgate.simulation.exam import build_phantom, examine, simulate_exam
from petgate.simulation.lesions import Tumour
from petgate.simulation.patient import draw_patient
from petgate.tomography.filters import blur
from petgate.tomography.scanner import Scanner, attenuation_map
from petgate.tomography.sinogram import scatter_fractions

SCANNER = Scanner(96, 5.5, 13.0)
TUMOUR = Tumour("lung", (75, -20, -440), 30, 30, 10, 0, 1, 1, 0)
PROTOCOL = ScanProtocol(SCANNER.nac, SCANNER.ac)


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
    seen = grid.projector(torch.device("cpu")).pixels(grid.down(image)).sum() * np.prod(grid.steps_mm)
    assert seen == pytest.approx(600 * 300 * 20, rel=0.005)


def chest_on(scanner):
    """Its exam, and a function that inverts it with the true attenuation and scatter."""
    patient = replace(draw_patient((11,)), scan_range=(-520, -400))
    exam = examine((11,), patient, 1, phantom_of(patient, scanner), scanner)
    grid, mu_per_mm = Grid.about(exam.nac, exam.spacing_mm), attenuation_map(exam.ct)
    grid = grid.finer(exam.nac.shape, exam.spacing_mm) or grid
    fractions = torch.from_numpy(scatter_fractions(mu_per_mm, scanner))
    scatter = Scatter(fractions / (1 - fractions), scanner.scatter_radial_mm)
    mu = blur(grid.down(mu_per_mm), (scanner.resolution_mm,) * 3, grid.steps_mm, mirrored=True)

    def inverted(settings):
        found = invert(grid.down(exam.nac), mu, scatter, grid, ScanProtocol(settings, settings))
        return grid.up(found.activity).numpy()

    return exam, inverted


def phantom_of(patient, scanner):
    with patch("petgate.simulation.exam.draw_lesions", return_value=[TUMOUR]):
        return build_phantom((11,), patient, 1, 2.2, scanner)


def lesion_psnr_db(exam, found):
    inside = exam.lesions > 0
    return 10 * np.log10(exam.ac[inside].max() ** 2 / np.mean((exam.ac - found)[inside] ** 2))


@pytest.mark.parametrize(
    "scanner",
    [
        Scanner(96, 5.5, 6.5, tof_ps=380),
        Scanner(128, 4.1, 6.5, iterations=3, subsets=21, filter_mm=4),
    ],
    ids=lambda scanner: str(scanner.nac),
)
def test_with_the_true_map_and_the_scanners_own_settings_the_inversion_restores_a_chest(scanner):
    exam, inverted = chest_on(scanner)
    found = inverted(scanner.nac)
    for organ in (1, 3, 4, 7):
        assert found[exam.organs == organ].sum() == pytest.approx(
            exam.ac[exam.organs == organ].sum(), rel=0.04
        )
    assert lesion_psnr_db(exam, found) > max(35, lesion_psnr_db(exam, inverted(SCANNER.nac)) + 1)


def test_a_scan_that_is_inverted_in_parts_comes_out_as_if_whole(monkeypatch):
    scanner = Scanner(96, 5.5, 3.25)
    _, inverted = chest_on(scanner)
    whole = inverted(scanner.nac)
    monkeypatch.setattr(inversion, "_MARGIN_MM", 16)
    monkeypatch.setattr(inversion, "_LARGEST_SINOGRAM", 1)
    in_parts = inverted(scanner.nac)
    assert 0 < np.abs(in_parts - whole).sum() < 0.02 * whole.sum()


@given(st.integers(60, 200), st.floats(2.8, 5.2), st.floats(3.3, 6), st.floats(-60, 60))
def test_a_finer_scan_is_inverted_on_its_very_voxels(matrix, pixel_mm, slice_mm, aside_mm):
    spacing_mm = pixel_mm, pixel_mm, slice_mm
    image = blob((matrix, matrix + 3, 5), spacing_mm, (aside_mm, 0, 0), 25)
    image *= np.random.default_rng(0).random(image.shape, np.float32)
    finer = Grid.about(image, spacing_mm).finer(image.shape, spacing_mm)
    np.testing.assert_allclose(finer.up(finer.down(image)), image, atol=1e-5)


def test_the_factor_in_the_middle_of_a_water_cylinder_is_that_of_its_diameter():
    water = (blob((96, 96, 2), (5.5, 5.5, 1e-3), (0, 0, 0), 100) > np.exp(-0.5)).astype(np.float32)
    grid = Grid.about(water, (5.5, 5.5, 6.5))
    factor = attenuation_factor(0.0096 * grid.down(water), grid, PROTOCOL)
    assert factor[0, 48, 48] == pytest.approx(np.exp(0.0096 * 200), rel=0.02)


def test_the_lung_is_airy_and_the_air_and_bed_about_the_patient_are_not(exam):
    airy = Case.of(Pair(exam.nac, exam.ac, exam.spacing_mm, exam.ct.astype(np.float32)), PROTOCOL).airy
    airy = airy.permute(1, 2, 0).numpy()
    assert airy[exam.organs == 3].mean() > 0.9
    assert airy[exam.organs == 0].mean() < 0.002
    assert airy[exam.organs == 7].mean() < 0.05


def test_slices_that_the_ct_misses_or_shows_elsewhere_are_no_target(exam):
    ct = exam.ct.astype(np.float32)
    ct[:, :, :10] = -1000
    ct[:, :, 30:40] = np.roll(ct[:, :, 30:40], 15, axis=1)
    usable = Case.of(Pair(exam.nac, exam.ac, exam.spacing_mm, ct), PROTOCOL).with_ct
    assert not usable[:10].any()
    assert not usable[30:40].any()
    assert usable[10:30].all()


def test_a_ct_that_misses_the_patient_is_none_although_it_agrees_with_empty_slices(exam):
    nac, ac = (np.pad(image, ((0, 0), (0, 0), (0, 5))) for image in (exam.nac, exam.ac))
    assert not Case.of(
        Pair(nac, ac, exam.spacing_mm, np.full(ac.shape, -1000, np.float32)), PROTOCOL
    ).with_ct.any()


def test_calibration_finds_the_gain_detail_and_flatness_that_the_references_were_made_with():
    random, scans = np.random.default_rng(0), []
    for _ in range(10):
        base = 1 + 8 * blob((16, 16, 16), (4, 4, 4), random.uniform(-3, 3, 3), random.uniform(6, 10))
        detail = random.normal(0, 0.3, base.shape).astype(np.float32)
        edges = base - ndimage.gaussian_filter(base, 1)
        peaks = (base - 0.7 * base.max()).clip(min=0)
        lungs = base * (np.arange(16) < 1)[:, None, None]
        ac = 3 * (base + 0.6 * detail - 0.2 * peaks - 0.1 * lungs)
        pair = Pair(ac, ac, (70, 4, 15), None, (base > 4).astype(int), lungs=lungs > 0)
        scans.append((pair, Layers(base, detail, edges, peaks, lungs)))
    found = fit_calibration(scans)
    assert (found.gain, found.detail, found.sharpness, found.flatness) == pytest.approx(
        (3, 0.6, 0, 0.2), abs=0.04
    )
    assert found.lungs == pytest.approx(-0.1, abs=0.015)
    # A model that finds only half of each lung takes twice as much off that half.
    halved = [(pair, replace(layers, lungs=layers.lungs * (np.arange(16) % 2))) for pair, layers in scans]
    assert fit_calibration(halved).lungs == pytest.approx(-0.2, abs=0.03)
    assert (fit_calibration(scans[:9]).flatness, fit_calibration(scans[:9]).lungs) == (0, 0)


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
