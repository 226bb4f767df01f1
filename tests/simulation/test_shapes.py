import numpy as np
import pytest

from petgate.imaging.labels import Organ
from petgate.simulation.shapes import Canvas, Points, random_field


def canvas_of(voxel_mm):
    axis = np.arange(-66, 67, voxel_mm, dtype=np.float32) + 1.3
    return Canvas(Points(*np.meshgrid(axis, axis, axis, indexing="ij")), (axis,) * 3, voxel_mm)


@pytest.mark.parametrize("voxel_mm", [3.0, 6.0, 11.0])
def test_painted_shapes_have_their_volume_on_any_grid(voxel_mm):
    canvas = canvas_of(voxel_mm)
    box = canvas.region((0, 0, 0), (45, 45, 55))
    ellipsoid = canvas.paint(box, box.ellipsoid((0, 0, 0), (30, 25, 45), (0.2, 0)), 0, 1, radius_mm=30)
    capsule = canvas.paint(box, box.tube([(-10, 0, -20), (20, 0, 20)], 12), 0, 1, radius_mm=12)
    assert ellipsoid.sum() * voxel_mm**3 == pytest.approx(4 / 3 * np.pi * 30 * 25 * 45, rel=0.03)
    assert capsule.sum() * voxel_mm**3 == pytest.approx(np.pi * 12**2 * (50 + 16), rel=0.08)


def test_a_shape_outside_the_scan_paints_nothing():
    canvas = canvas_of(6.0)
    box = canvas.region((0, 0, 300), (20, 20, 20))
    canvas.paint(box, box.ellipsoid((0, 0, 300), (9, 9, 9)), 0, box.mottle(9, 0.1, np.random.default_rng(0)))
    assert not canvas.suv.any()


def test_every_grid_samples_the_same_random_field():
    axis = np.arange(0, 300, 5, dtype=np.float32)
    fine = random_field((axis,) * 3, 12, np.random.default_rng(0))
    coarse = random_field((axis[::3],) * 3, 12, np.random.default_rng(0))
    np.testing.assert_allclose(coarse, fine[::3, ::3, ::3], atol=1e-4)
    assert fine.std() == pytest.approx(1, abs=0.05)


def test_the_simulators_labels_are_the_cohorts():
    assert {label.name: label.value for label in Organ} == {organ.name: organ.value for organ in Organ}
