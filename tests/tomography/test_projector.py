import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from petgate.tomography.projector import Projector

MATRIX, PIXEL_MM, VIEWS = 64, 5.0, 64
#: 380 ps.
TOF_PIXELS = 57 / PIXEL_MM
CENTRES = np.arange(MATRIX) - 31.5
RADIUS_MM = torch.from_numpy(np.hypot(*np.meshgrid(CENTRES, CENTRES)) * PIXEL_MM)
DISC = ((100 - RADIUS_MM) / PIXEL_MM + 0.5).clamp(0, 1).float()[None]
NOTHING = torch.tensor(0.0)


@pytest.fixture(scope="module")
def timed():
    return Projector(MATRIX, VIEWS, 8, TOF_PIXELS)


@pytest.fixture(params=["timed", "untimed"])
def projector(request, timed):
    return timed if request.param == "timed" else timed.untimed


def sinogram_of(image, projector):
    """(view, line, timing bin), of one slice."""
    return projector.project(projector.pixels(image)).view(VIEWS, MATRIX, -1).numpy()


def test_timed_projection_agrees_with_walking_along_each_line(timed):
    image = ndimage.gaussian_filter(np.random.default_rng(0).random((MATRIX, MATRIX)) ** 20, 2)
    image *= ndimage.gaussian_filter((RADIUS_MM < 125).numpy() * 1.0, 2)
    along = np.arange(-32, 32, 0.25)
    edges = (np.arange(timed.timing_bins + 1) - timed.timing_bins / 2) * timed.bin_pixels
    shares = np.diff(stats.norm.cdf(edges, along[:, None], TOF_PIXELS / 2.3548), axis=1)
    slow = np.zeros((VIEWS, MATRIX, timed.timing_bins))
    for view, angle in enumerate(timed.angles):
        for line, across in enumerate(CENTRES):
            x = 31.5 + across * np.cos(angle) - along * np.sin(angle)
            y = 31.5 + across * np.sin(angle) + along * np.cos(angle)
            slow[view, line] = 0.25 * ndimage.map_coordinates(image, [x, y], order=1) @ shares
    fast = sinogram_of(torch.from_numpy(image).float()[None], timed)
    assert np.abs(fast - slow).max() < 0.03 * slow.max()
    assert np.linalg.norm(fast - slow) < 0.015 * np.linalg.norm(slow)


def test_a_disc_projects_to_its_chords_in_every_view(projector):
    inner = np.abs(CENTRES) < 17
    chords = 2 * np.sqrt(20**2 - CENTRES[inner] ** 2)
    np.testing.assert_allclose(sinogram_of(DISC, projector).sum(2)[:, inner], [chords] * VIEWS, rtol=0.02)


def test_twenty_centimetres_of_water_let_one_pair_in_seven_through(projector):
    survival = projector.survival(0.0096 * DISC, PIXEL_MM).view(VIEWS, MATRIX)
    np.testing.assert_allclose(survival[:, 32], np.exp(-1.92), rtol=0.01)


def test_one_view_sums_along_y_and_the_one_at_right_angles_along_x(projector):
    image = torch.zeros(1, MATRIX, MATRIX)
    image[0, 40, 20] = 1
    lines = sinogram_of(image, projector).sum(2).argmax(1)[np.argsort(projector.angles)]
    assert (lines[0], lines[VIEWS // 2]) == (40, 20)


@given(st.integers(4, 20), st.integers(5, 24), st.integers(1, 5), st.none() | st.floats(1, 30))
def test_backprojection_is_the_adjoint_of_projection_and_so_its_gradient(matrix, views, subsets, tof):
    projector, random = Projector(matrix, views, subsets, tof), torch.Generator().manual_seed(matrix)
    pixels = projector.pixels(torch.rand(2, matrix, matrix, generator=random)).requires_grad_()
    weights = torch.rand(views * matrix, projector.timing_bins, 2, generator=random)
    total = (projector.project(pixels) * weights).sum()
    total.backward()
    torch.testing.assert_close(pixels.grad, projector.backproject(weights))
    assert (pixels.grad * pixels).sum().item() == pytest.approx(total.item(), rel=1e-4)


def test_osem_recovers_a_disc_through_attenuation_and_background(projector):
    survival, background = (
        projector.survival(0.0096 * DISC, PIXEL_MM),
        torch.tensor(2 / projector.timing_bins),
    )
    counts = survival * projector.project(projector.pixels(3 * DISC)) + background
    (image,) = projector.image(projector.osem(counts, 6, background, survival))
    np.testing.assert_allclose(image[RADIUS_MM < 80], 3, rtol=0.05)
    assert image[RADIUS_MM > 115].max() < 0.1


def test_without_correction_a_disc_is_cold_inside_and_less_so_with_time_of_flight(timed):
    middles = []
    for projector in (timed.untimed, timed):
        counts = projector.survival(0.0096 * DISC, PIXEL_MM) * projector.project(projector.pixels(DISC))
        (image,) = projector.image(projector.osem(counts, 4, NOTHING))
        middles.append(image[RADIUS_MM < 20].mean())
        assert image[(RADIUS_MM - 93).abs() < 3].mean() > 2 * middles[-1]
    assert 1.2 * middles[0] < middles[1] < np.exp(-1.92)


def test_timing_confuses_a_place_only_with_about_one_and_a_half_widths_of_its_line(timed):
    """Two Gaussians of that width overlap over 1.5 of it; the bins add 8%."""
    middles = [p.image(p.confusable(p.pixels(DISC)))[0, 32, 32].item() for p in (timed.untimed, timed)]
    assert middles == pytest.approx([40, 1.5 * 1.08 * TOF_PIXELS], rel=0.04)


@given(st.floats(1e-3, 1e4))
def test_osem_scales_with_its_data(timed, gain):
    counts = timed.project(timed.pixels(DISC))
    np.testing.assert_allclose(
        timed.osem(gain * counts, 1, NOTHING) / gain, timed.osem(counts, 1, NOTHING), atol=1e-3
    )


def test_an_empty_sinogram_gives_an_empty_image(projector):
    assert projector.osem(torch.zeros(VIEWS * MATRIX, projector.timing_bins, 2), 2, NOTHING).max() < 1e-8


def test_an_image_of_another_grid_and_more_subsets_than_views_are_refused(timed):
    with pytest.raises(ValueError, match=r"expected \(slices, 64, 64\)"):
        timed.pixels(torch.zeros(1, 32, 32))
    with pytest.raises(ValueError, match="cannot split"):
        Projector(8, views=4, subsets=5)
