import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petgate.tomography.projector import Projector

MATRIX, PIXEL_MM, VIEWS = 64, 5.0, 64
CENTRES_MM = (np.arange(MATRIX) - 31.5) * PIXEL_MM
RADIUS_MM = np.hypot(*np.meshgrid(CENTRES_MM, CENTRES_MM))
DISC = np.clip((100 - RADIUS_MM) / PIXEL_MM + 0.5, 0, 1).astype(np.float32)[:, :, None]


@pytest.fixture(scope="module")
def projector():
    return Projector(MATRIX, PIXEL_MM, VIEWS, subsets=8)


def test_a_disc_projects_to_its_chords_in_every_view(projector):
    inner = np.abs(CENTRES_MM) < 85
    chords_mm = 2 * np.sqrt(100**2 - CENTRES_MM[inner] ** 2)
    np.testing.assert_allclose(projector.project(DISC)[:, inner, 0], [chords_mm] * VIEWS, rtol=0.02)


def test_twenty_centimetres_of_water_let_one_pair_in_seven_through(projector):
    assert projector.survival(0.0096 * DISC)[:, 32] == pytest.approx(np.exp(-1.92), rel=0.01)


def test_the_first_view_sums_along_y_and_the_middle_view_along_x(projector):
    image = np.zeros((MATRIX, MATRIX, 1), np.float32)
    image[40, 20] = 1
    sinogram = projector.project(image)
    assert (sinogram[0].argmax(), sinogram[VIEWS // 2].argmax()) == (40, 20)


@given(st.integers(4, 20), st.integers(5, 24), st.integers(1, 5), st.integers(0, 1000))
def test_backprojection_is_the_adjoint_of_projection(matrix, views, subsets, seed):
    rng = np.random.default_rng(seed)
    projector = Projector(matrix, 3.0, views, subsets)
    image, sinogram = rng.random((matrix, matrix, 2), np.float32), rng.random((views, matrix, 2), np.float32)
    forward = np.vdot(projector.project(image), sinogram)
    assert forward == pytest.approx(np.vdot(image, projector.backproject(sinogram)), rel=1e-4)


def test_osem_recovers_a_disc_through_attenuation_and_background(projector):
    survival = projector.survival(0.0096 * DISC)
    background = np.full_like(survival, 10)
    image = projector.osem(survival * projector.project(3 * DISC) + background, 6, survival, background)
    assert image[RADIUS_MM < 80] == pytest.approx(3, rel=0.05)
    assert image[RADIUS_MM > 115].max() < 0.1


def test_without_correction_a_uniform_disc_is_cold_inside_and_bright_at_the_rim(projector):
    image = projector.osem(projector.survival(0.0096 * DISC) * projector.project(DISC), 4)
    assert image[RADIUS_MM < 20].mean() < 0.15
    assert image[np.abs(RADIUS_MM - 93) < 3].mean() > 2 * image[RADIUS_MM < 20].mean()


@given(st.floats(1e-3, 1e4))
def test_osem_scales_with_its_data(projector, gain):
    sinogram = projector.project(DISC)
    np.testing.assert_allclose(
        projector.osem(gain * sinogram, 1) / gain, projector.osem(sinogram, 1), atol=1e-3
    )


def test_an_empty_sinogram_gives_an_empty_image(projector):
    assert projector.osem(np.zeros((VIEWS, MATRIX, 2), np.float32), 2).max() < 1e-9


def test_arrays_of_another_grid_are_refused(projector):
    with pytest.raises(ValueError, match=r"expected \(64, 64, slices\)"):
        projector.project(np.zeros((32, 32, 1), np.float32))
    with pytest.raises(ValueError, match="the sinogram is"):
        projector.osem(np.zeros((32, 64, 1), np.float32), 1)


def test_more_subsets_than_views_are_refused():
    with pytest.raises(ValueError, match="cannot split"):
        Projector(8, 1.0, views=4, subsets=5)
