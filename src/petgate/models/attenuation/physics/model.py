"""A trained `physics` model, and how it corrects a scan."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from petgate.models.attenuation.model import AttenuationModel
from petgate.models.attenuation.physics.format2 import TwoNetworks
from petgate.models.attenuation.physics.grid import Grid
from petgate.models.attenuation.physics.inversion import blur
from petgate.models.attenuation.physics.network import Network
from petgate.models.attenuation.physics.recipe import PhysicsRecipe
from petgate.models.attenuation.preprocessing import Image
from petgate.quantify.outline import Spacing

_EDGE_MM = (9.0, 8.0, 8.0)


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
    network: Network | TwoNetworks

    @classmethod
    def untrained(cls, settings: dict[str, Any], folder: Path) -> "PhysicsModel":
        network = TwoNetworks() if settings["format"] == 2 else Network()
        return cls(PhysicsRecipe(**settings["recipe"]), Calibration(**settings["calibration"]), network)

    def _correct(self, nac: Image, spacing_mm: Spacing) -> Image:
        return self.layers(nac, spacing_mm).mixed(self.calibration)

    def layers(self, nac: Image, spacing_mm: Spacing) -> Layers:
        grid = Grid.about(nac, spacing_mm)
        working = grid.down(nac).clamp(min=0)
        activity, factor = self.network.correct(working / grid.tissue_suv, grid)
        activity = activity * grid.tissue_suv
        edges = activity - blur(activity, _EDGE_MM, grid.steps_mm)
        finer = (nac - grid.up(working).numpy()) * grid.up(factor).numpy()
        return Layers(grid.up(activity).numpy(), finer.astype("float32", copy=False), grid.up(edges).numpy())
