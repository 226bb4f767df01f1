"""Correcting a scan with an attenuation map that another model gives: a pseudo-CT, for one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from petgate.device import default_device
from petgate.imaging.units import Gives
from petgate.models.model import Image, Inputs, Model, Prediction
from petgate.models.physics.calibration import Calibration, GridLayers, Layers, fit_calibration
from petgate.models.physics.grid import Grid
from petgate.models.physics.inversion import Scatter, Solver, invert
from petgate.models.physics.site import ImagingSite, fine_structure, fit_site
from petgate.models.training import Pair, scanner_header
from petgate.quantify.outline import Spacing
from petgate.tomography.filters import blur
from petgate.tomography.reconstruction import ScannerHeader
from petgate.tomography.scanner import Scanner, attenuation_map
from petgate.tomography.sinogram import scatter_fractions
from petgate.workers import threads

_SCANS_FOR_SITE, _SLAB_MM = 2, 120.0


@dataclass(frozen=True)
class MapCorrection:
    """The inversion, with a typical scanner's scatter. Unless it is fitted, it goes by each scan's header."""

    site: ImagingSite = field(default_factory=ImagingSite)
    calibration: Calibration = field(default_factory=Calibration)

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "MapCorrection":
        return cls(ImagingSite.of(stored["site"]), Calibration(**stored["calibration"]))

    @classmethod
    def fitted(cls, pairs: Sequence[Pair]) -> "MapCorrection":
        """To scans with their true CTs, so it learns nothing of any model's errors."""
        if not pairs:
            return cls()
        fitted = cls(fit_site(pairs, _misfit))
        with threads(sharing_torch=True) as workers:
            scans = workers.map(lambda pair: (pair, fitted._with_true_ct(pair)), pairs)
            return replace(fitted, calibration=fit_calibration(scans))

    def correct(self, nac: Image, spacing_mm: Spacing, header: ScannerHeader, mu_per_mm: Image) -> Image:
        """Corrected SUV. It, `nac` and the attenuation at 511 keV are (x, y, z) on one grid."""
        own = self if self.site.has_scanner(header) else MapCorrection()
        return own._layers(nac, spacing_mm, header, mu_per_mm).mixed(own.calibration, nac)

    def _with_true_ct(self, pair: Pair, z: slice = slice(None)) -> Layers:
        assert pair.ct_hu is not None
        mu_per_mm = attenuation_map(pair.ct_hu[..., z])
        return self._layers(pair.nac[..., z], pair.spacing_mm, pair.nac_header, mu_per_mm).on_scan()

    @torch.no_grad()
    def _layers(self, nac: Image, spacing_mm: Spacing, header: ScannerHeader, mu_per_mm: Image) -> GridLayers:
        grid, device = Grid.about(nac, spacing_mm), default_device()
        grid = grid.finer(nac.shape, spacing_mm) or grid
        typical, working = Scanner(grid.matrix, grid.pixel_mm, grid.slice_mm), grid.down(nac).clamp(min=0)
        mu = blur(grid.down(mu_per_mm), (typical.resolution_mm,) * 3, grid.steps_mm, True).clamp(min=0)
        fractions = torch.from_numpy(scatter_fractions(mu.permute(1, 2, 0).numpy(), typical)).to(device)
        found = invert(
            (working / grid.tissue_suv).to(device),
            mu.to(device),
            Scatter(fractions / (1 - fractions), typical.scatter_radial_mm),
            grid,
            self.site.protocol(nac, spacing_mm, header, Solver()),
        )
        factor = found.factor.clamp(min=1).cpu()

        def fine(z: slice) -> Image:
            return (nac[..., z] - grid.up(working, z).numpy()) * grid.up(factor, z).numpy()

        return GridLayers.of(grid, found.activity.cpu() * grid.tissue_suv, mu, torch.zeros_like(mu), fine)


def _misfit(pairs: list[Pair], site: ImagingSite) -> float:
    total = 0.0
    for pair in pairs[:_SCANS_FOR_SITE]:
        middle, reach = pair.ac.shape[2] // 2, round(_SLAB_MM / 2 / pair.spacing_mm[2])
        z = slice(max(middle - reach, 0), middle + reach)
        ac, found = (
            pair.ac[..., z].clip(min=0),
            MapCorrection(site)._with_true_ct(pair, z).mixed(Calibration()),
        )
        theirs, ours = (
            fine_structure(torch.from_numpy(image), pair.spacing_mm).numpy()
            for image in (ac, found * (ac.sum() / found.sum()))
        )
        total += float(np.average(np.abs(ours - theirs), weights=np.sqrt(ac)))
    return total


@dataclass(frozen=True)
class MapModel:
    """A model whose voxels are Hounsfield units or attenuation, as one that gives a corrected PET."""

    maker: Model
    gives: Gives
    correction: MapCorrection = field(default_factory=MapCorrection)

    def predict(self, inputs: Inputs) -> Prediction:
        given, pet = self.maker.predict(inputs), inputs.pet
        if not np.isfinite(given.voxels).all():
            return Prediction(np.full(pet.array.shape, np.nan, np.float32))
        mu_per_mm = attenuation_map(given.voxels) if self.gives == "ct" else given.voxels.clip(min=0)
        with_map = partial(self.correction.correct, pet.array, pet.spacing_mm, scanner_header(pet.provenance))
        return Prediction(with_map(mu_per_mm), attenuation=lambda: mu_per_mm, with_map=with_map)
