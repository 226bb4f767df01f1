from dataclasses import replace

import numpy as np
import pytest

from petgate.imaging.body import body_mask
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import resample
from petgate.tomography.scanner import Scanner, attenuation_map
from petgate.tomography.sinogram import count, expected_sinogram, reconstruct_ac, reconstruct_nac, scan

COARSE, FINE, TIMED = Scanner(48, 11.0, 12.0), Scanner(96, 5.5, 6.0), Scanner(48, 11.0, 12.0, tof_ps=380)


def cylinder(scanner, diameter_mm, length_mm=48):
    """Water at SUV 1, as (SUV, HU)."""
    centres_mm = (np.arange(scanner.matrix) - (scanner.matrix - 1) / 2) * scanner.pixel_mm
    outside_mm = np.hypot(*np.meshgrid(centres_mm, centres_mm)) - diameter_mm / 2
    disc = np.clip(0.5 - outside_mm / scanner.pixel_mm, 0, 1).astype(np.float32)
    suv = np.repeat(disc[:, :, None], round(length_mm / scanner.slice_mm), axis=2)
    return suv, 1000 * (suv - 1)


def test_air_lung_water_and_bone_attenuate_as_published():
    mu = attenuation_map(np.array([-3024, -1000, -750, 0, 500], np.int16))
    np.testing.assert_allclose(mu, [0, 0, 0.0024, 0.0096, 0.012], atol=2e-4)


@pytest.mark.parametrize(("diameter_mm", "fraction"), [(150, 0.15), (290, 0.25), (420, 0.35)])
@pytest.mark.parametrize("scanner", [COARSE, TIMED])
def test_scatter_rises_with_size(diameter_mm, fraction, scanner):
    sinogram = expected_sinogram(*cylinder(scanner, diameter_mm), scanner)
    assert sinogram.scatter.sum() / (sinogram.prompts - sinogram.randoms).sum() == pytest.approx(
        fraction, abs=0.005
    )
    assert sinogram.randoms / sinogram.prompts.mean() == pytest.approx(0.15, abs=0.001)


def test_ac_reads_the_true_suv_and_nac_shows_scatter_in_the_air():
    suv, hu = cylinder(FINE, 280)
    sinogram = expected_sinogram(suv, hu, FINE)
    ac, nac = reconstruct_ac(sinogram, FINE), reconstruct_nac(sinogram, FINE)
    assert ac[36:60, 36:60].mean() == pytest.approx(1, abs=0.02)
    assert nac[44:52, 44:52].mean() < 0.1
    assert nac[10:16, 44:52].mean() > 2 * ac[10:16, 44:52].mean()


@pytest.mark.parametrize("scanner", [COARSE, FINE, TIMED])
def test_counts_follow_from_the_activity_whatever_the_grid(scanner):
    suv, _ = cylinder(scanner, 200, length_mm=240)
    expected = expected_sinogram(suv, np.full_like(suv, -1000), scanner)
    noisy = count(expected, 3.0, scanner, np.random.default_rng(0))
    # Poisson: each bin's squared error over its mean is, on average, the size of one count.
    one_count = ((noisy.prompts - expected.prompts) ** 2 / expected.prompts).mean()
    trues = (expected.prompts - expected.scatter - expected.randoms).sum() / one_count
    kbq = 3.0 * np.pi * 10**2 * 24
    assert trues == pytest.approx(scanner.counts_per_kbq * kbq, rel=0.03)


def test_nac_and_ac_share_their_noise():
    expected = expected_sinogram(*cylinder(FINE, 200), FINE)
    noisy = count(expected, 3.0, FINE, np.random.default_rng(0))
    ac, nac = (
        (f(noisy, FINE) - f(expected, FINE))[38:58, 38:58].ravel() for f in (reconstruct_ac, reconstruct_nac)
    )
    assert np.corrcoef(ac, nac)[0, 1] > 0.8


def test_time_of_flight_keeps_the_suv_and_a_protocol_may_leave_it_out_of_the_nac():
    suv, hu = cylinder(COARSE, 280)
    (untimed, _), (timed, ac), (mixed, same_ac) = (
        scan(suv, hu, 1e4, scanner, np.random.default_rng(0))
        for scanner in (COARSE, TIMED, replace(TIMED, nac_tof=False))
    )
    middle = np.s_[19:29, 19:29]
    assert ac[middle].mean() == pytest.approx(1, abs=0.02)
    np.testing.assert_array_equal(same_ac, ac)
    assert timed[middle].mean() > 1.3 * untimed[middle].mean()
    np.testing.assert_allclose(mixed, untimed, atol=0.01)


def test_a_real_ac_and_ct_reproject_to_the_real_nac(real_data):
    folder = real_data("acrin-042")
    nac, ac = read_pet(folder / "PET_NAC"), read_pet(folder / "PET_AC")
    ct = resample(read_ct(folder / "CT"), onto=ac, outside=-1000.0)
    # The real AC already carries its scanner's blur and filter.
    scanner = Scanner(128, 4.6875, 3.27, resolution_mm=0, filter_mm=0, axial_filter_mm=0)
    body = body_mask(ct)
    simulated = reconstruct_nac(expected_sinogram(ac.array, ct.array, scanner), scanner)[body]
    assert np.corrcoef(simulated, nac.array[body])[0, 1] >= 0.95
    assert simulated.sum() == pytest.approx(nac.array[body].sum(), rel=0.15)


@pytest.mark.parametrize(
    "setting",
    [
        {"pixel_mm": 0},
        {"counts_per_kbq": float("nan")},
        {"filter_mm": -1},
        {"scatter_fraction": (0.4, 0.2)},
        {"randoms_fraction": 1},
        {"subsets": 97},
        {"tof_ps": 0.38},
    ],
)
def test_an_impossible_scanner_is_refused_by_the_settings_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Scanner(**{"matrix": 48, "pixel_mm": 11.0, "slice_mm": 12.0} | setting)
