"""A trained `physics` model, and how it corrects a scan."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from petgate.models.attenuation.model import AttenuationModel
from petgate.models.attenuation.physics.grid import Grid
from petgate.models.attenuation.physics.inversion import blur, invert
from petgate.models.attenuation.physics.networks import Anatomist, Refiner
from petgate.models.attenuation.physics.recipe import PhysicsRecipe
from petgate.models.attenuation.preprocessing import Image
from petgate.quantify.outline import Spacing

_EDGE_MM = (9.0, 8.0, 8.0)


class Networks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.anatomist, self.refiner = Anatomist(), Refiner()

    def evidence(self, nac: Tensor, grid: Grid) -> Tensor:
        """All that comes before the refiner, from a working image in units of typical tissue."""
        nac = nac.to(next(self.parameters()).device).float()
        mu_per_mm, scatter = self.anatomist.survey(nac, grid)
        return Refiner.evidence(mu_per_mm, scatter, invert(nac, mu_per_mm, scatter, grid), grid)


@dataclass(frozen=True)
class Calibration:
    """Three numbers for a site, fitted on its training and validation scans."""

    gain: float = 1.0  # of the AC's calibration over the NAC's
    detail: float = 1.0  # how much the AC keeps of what is finer than the working grid
    sharpness: float = 0.0  # the weight of an unsharp mask


@dataclass(frozen=True, eq=False)
class Layers:
    """On a scan's grid. Their weighted sum is the corrected image."""

    base: Image
    detail: Image
    edges: Image

    def mixed(self, calibration: Calibration) -> Image:
        total = self.base + calibration.detail * self.detail + calibration.sharpness * self.edges
        return (calibration.gain * total).clip(min=0)


@dataclass(frozen=True, eq=False)
class PhysicsModel(AttenuationModel):
    recipe: PhysicsRecipe
    calibration: Calibration
    network: Networks

    @classmethod
    def untrained(cls, settings: dict[str, Any], folder: Path) -> "PhysicsModel":
        return cls(PhysicsRecipe(**settings["recipe"]), Calibration(**settings["calibration"]), Networks())

    def _correct(self, nac: Image, spacing_mm: Spacing) -> Image:
        grid = Grid.about(nac, spacing_mm)
        working = grid.down(nac).clamp(min=0) / grid.tissue_suv
        return self.layers(nac, working, self.network.evidence(working, grid), grid).mixed(self.calibration)

    @torch.no_grad()
    def layers(self, nac: Image, working: Tensor, evidence: Tensor, grid: Grid) -> Layers:
        refined = self.network.refiner.refine(working, evidence).cpu() * grid.tissue_suv
        edges = refined - blur(refined, _EDGE_MM, grid.steps_mm)
        finer = nac - grid.up(working.float() * grid.tissue_suv).numpy()
        finer *= grid.up(Refiner.factor(evidence).cpu()).numpy()
        return Layers(grid.up(refined).numpy(), finer.astype("float32", copy=False), grid.up(edges).numpy())
