"""Reading a scan in slabs, and what a reading is held to."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from petgate.models.physics.inversion import ScanProtocol
from petgate.models.physics.losses import Case, anatomy_losses, image_losses
from petgate.models.physics.network import Network, Reading, slab_at
from petgate.models.training import Pair
from petgate.tomography.reconstruction import USUAL


class Echo(Network):
    """Answers with what it was shown."""

    def forward(self, nac, evidence, grid, protocol):
        return Reading(nac, nac[:, 0, 0], -nac[:, 0, 0], evidence[0])


@pytest.fixture(scope="module")
def slab():
    """A block of water with SUV 2."""
    inside = np.pad(np.ones((40, 30, 32), np.float32), ((28, 28), (33, 33), (0, 0)))
    pair = Pair(0.4 * inside, 2 * inside, (5.5, 5.5, 6.5), 1000 * (inside - 1))
    return Case.of(pair, ScanProtocol(USUAL, USUAL)).slab(0, (0, 0), torch.device("cpu"))


def test_a_scan_shorter_than_a_slab_is_mirrored_at_its_ends():
    assert slab_at(0, 3).tolist()[:8] == [0, 1, 2, 2, 1, 0, 0, 1]
    assert slab_at(5, 37).tolist() == list(range(5, 37))


@pytest.mark.parametrize("slices", [1, 7, 32, 33, 52, 53, 141])
def test_blending_puts_every_slice_back_in_its_place_at_its_own_level(slices):
    nac = torch.rand(slices, 2, 2, generator=torch.Generator().manual_seed(0))
    reading = Echo().read(nac, 3 * nac[None], None, None)
    torch.testing.assert_close(reading.mu_per_mm, nac)
    torch.testing.assert_close(reading.activity, 3 * nac)
    torch.testing.assert_close((reading.log_odds, -reading.log_radial_mm), (nac[:, 0, 0],) * 2)


@pytest.mark.parametrize(
    ("true_suv", "found_suv", "is_focus"),
    [(0.3, 1.1, False), (8, 10, False), (0.3, 1.9, True), (1.9, 0.3, True), (4, 8.1, True)],
)
def test_only_an_error_that_is_large_in_suv_and_in_ratio_costs_as_a_focus(
    slab, true_suv, found_suv, is_focus
):
    true, found = slab.ac.clone(), slab.ac.clone()
    true[10:12, 46:48, 46:48], found[10:12, 46:48, 46:48] = true_suv / slab.suv, found_suv / slab.suv
    losses = image_losses(found, found, replace(slab, ac=true))
    assert losses["voxels"] > 0
    assert (losses["foci"] > 0) == is_focus


def test_a_bed_that_is_missed_costs_in_the_factor_of_the_body_above_it(slab):
    without = Reading(slab.mu_per_m / 1000, torch.zeros(32), torch.zeros(32), slab.ac)
    with_bed = replace(without, mu_per_mm=without.mu_per_mm.index_fill(2, torch.tensor([28, 29]), 0.0096))
    assert not any(anatomy_losses(with_bed, with_bed, slab).values())
    assert anatomy_losses(without, with_bed, slab)["factor"] > 0.004
