"""A `physics` model: how it corrects a scan, and its files."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import torch

from petgate.models.model import Image, Prediction, read_model_settings
from petgate.models.physics.calibration import Calibration, Layers
from petgate.models.physics.grid import Grid
from petgate.models.physics.inversion import ScanProtocol, Solver, attenuation_factor, invert
from petgate.models.physics.kind import PhysicsRecipe
from petgate.models.physics.network import Network, Reading, evidence_of
from petgate.models.physics.site import ImagingSite
from petgate.models.training import NETWORK_FORMAT, NetworkModel, default_device
from petgate.models.weights import load_pretrained, save_pretrained
from petgate.quantify.outline import Spacing
from petgate.tomography.reconstruction import SILENT, ScannerHeader

#: A gain within this factor of 1 is a scanner's calibration. Beyond it, it is the unit of the site's NACs.
_CALIBRATIONS_DIFFER_BY = 2.0
_START = "pretrained.safetensors"
#: What a model of format 3 was trained with, and does not state.
_FORMAT_3 = {
    "site": asdict(ImagingSite(reads_headers=False)),
    "solver": {"rounds": 4, "memory": 1.0, "mirrored": False, "own_voxels": False},
}


def new_network(seed: int, weights: Path | None = None) -> Network:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        network = Network()
    if weights:
        load_pretrained(network, weights)
    return network.to(default_device())


@dataclass(frozen=True, eq=False)
class PhysicsModel(NetworkModel):
    network: Network
    recipe: PhysicsRecipe
    calibration: Calibration = field(default_factory=Calibration)
    site: ImagingSite = field(default_factory=ImagingSite)
    solver: Solver = field(default_factory=Solver)
    #: The network before it was fine-tuned. That learns a site's bed, so any other scanner gets this one.
    start: Network | None = None

    @classmethod
    def pretrained(cls, weights: Path) -> "PhysicsModel":
        """With a file of `petgate pretrain` as it is, fitted to no site."""
        return cls(new_network(0, weights), PhysicsRecipe("physics", True, iterations=0))

    @classmethod
    def load(cls, folder: Path) -> "PhysicsModel":
        """From the files that `save` wrote."""
        settings = _FORMAT_3 | read_model_settings(folder, NETWORK_FORMAT)
        return cls(
            Network(),
            PhysicsRecipe(**settings["recipe"]),
            Calibration(**settings["calibration"]),
            ImagingSite.of(settings["site"]),
            Solver(**settings["solver"]),
            new_network(0, folder / _START) if (folder / _START).exists() else None,
        ).with_weights(folder)

    def save(self, folder: Path) -> None:
        super().save(folder)
        if self.start:
            save_pretrained(self.start, {"patients": []}, folder / _START)

    def _predict(self, nac: Image, spacing_mm: Spacing, header: ScannerHeader) -> Prediction:
        if self.start and not self.site.has_scanner(header):
            gain = self.calibration.gain
            unit = gain if max(gain, 1 / gain) > _CALIBRATIONS_DIFFER_BY else 1.0
            general = PhysicsModel(self.start, self.recipe, Calibration(unit), solver=self.solver)
            prediction = general._predict(nac, spacing_mm, header)
            note = "It is from another scanner, so the weights from before fine-tuning were used."
            return replace(prediction, notes=[*prediction.notes, note])
        layers, mu_per_mm, protocol = self.layers(nac, spacing_mm, header)
        untimed = "" if protocol.nac.tof_ps else ", without time of flight"
        notes = [f"Its reconstruction was taken to be {protocol.nac}{untimed}."] * (
            self.site == ImagingSite()
        )
        return Prediction(layers.mixed(self.calibration), notes=notes, mu_per_mm=mu_per_mm)

    @torch.no_grad()
    def layers(
        self, nac: Image, spacing_mm: Spacing, header: ScannerHeader = SILENT
    ) -> tuple[Layers, Image, ScanProtocol]:
        """As `correct`: the image's parts, the attenuation per mm, and the settings that it took."""
        grid, device = Grid.about(nac, spacing_mm), self.network.device
        working = grid.down(nac).clamp(min=0)
        scaled = (working / grid.tissue_suv).to(device)
        protocol = self.site.protocol(nac, spacing_mm, header, self.solver)
        reading = self.network.read(scaled, None, grid, protocol)
        for _ in range(self.recipe.readings - 1):
            inverted, evidence = reading, evidence_of(scaled, reading, grid, protocol)
            reading = self.network.read(scaled, evidence, grid, protocol)

        factor = grid.up(attenuation_factor(reading.mu_per_mm, grid, protocol).clamp(min=1).cpu()).numpy()
        finer = grid.finer(nac.shape, spacing_mm) if self.solver.own_voxels else None
        if finer:
            on_own_voxels = invert_on(finer, nac, grid, inverted, protocol)
            detail = on_own_voxels - grid.tissue_suv * grid.up(evidence[0].cpu()).numpy()
            detail += (nac - finer.up(finer.down(nac).clamp(min=0)).numpy()) * factor
        else:
            detail = (nac - grid.up(working).numpy()) * factor
        activity = reading.activity.cpu() * grid.tissue_suv
        layers = Layers.of(activity, detail, reading.mu_per_mm.cpu(), grid)
        return layers, grid.up(reading.mu_per_mm.cpu()).clamp(min=0).numpy(), protocol


def invert_on(finer: Grid, nac: Image, grid: Grid, reading: Reading, protocol: ScanProtocol) -> Image:
    """The (x, y, z) inversion of a scan on a `finer` grid, with a reading that was made on `grid`."""
    device = reading.mu_per_mm.device
    images = (nac / finer.tissue_suv, grid.up(reading.mu_per_mm.cpu()).numpy())
    scaled, mu_per_mm = (finer.down(image).clamp(min=0).to(device) for image in images)
    inversion = invert(scaled, mu_per_mm, reading.scatter(grid).in_slices(len(scaled)), finer, protocol)
    return finer.tissue_suv * finer.up(inversion.activity.cpu()).numpy()
