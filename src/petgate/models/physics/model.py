"""A `physics` model: how it corrects a scan, and its files."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from petgate.device import default_device
from petgate.models.model import Image, Prediction, read_model_settings
from petgate.models.physics.calibration import Calibration, GridLayers
from petgate.models.physics.grid import Grid
from petgate.models.physics.inversion import ScanProtocol, Solver, attenuation_factor, invert
from petgate.models.physics.kind import PhysicsRecipe
from petgate.models.physics.network import Network, Reading, evidence_of
from petgate.models.physics.site import ImagingSite
from petgate.models.training import NETWORK_FORMAT, NetworkModel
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
        layers, attenuation, protocol = self.layers(nac, spacing_mm, header)
        untimed = "" if protocol.nac.tof_ps else ", without time of flight"
        notes = [f"Its reconstruction was taken to be {protocol.nac}{untimed}."] * (
            self.site == ImagingSite()
        )
        return Prediction(layers.mixed(self.calibration, nac), notes=notes, attenuation=attenuation)

    @torch.no_grad()
    def layers(
        self, nac: Image, spacing_mm: Spacing, header: ScannerHeader = SILENT
    ) -> tuple[GridLayers, Callable[[], Image], ScanProtocol]:
        """As `correct`: the image's parts, what gives its map per mm, and the settings that it took."""
        grid, device = Grid.about(nac, spacing_mm), self.network.device
        working = grid.down(nac).clamp(min=0)
        scaled = (working / grid.tissue_suv).to(device)
        protocol = self.site.protocol(nac, spacing_mm, header, self.solver)
        reading = self.network.read(scaled, None, grid, protocol)
        for _ in range(self.recipe.readings - 1):
            inverted, evidence = reading, evidence_of(scaled, reading, grid, protocol)
            reading = self.network.read(scaled, evidence, grid, protocol)

        factor = attenuation_factor(reading.mu_per_mm, grid, protocol).clamp(min=1).cpu()
        mu_per_mm, detail, finest, sharp = reading.mu_per_mm.cpu(), torch.zeros_like(working), grid, None
        if self.solver.own_voxels and (finer := grid.finer(nac.shape, spacing_mm)):
            finest, working = finer, finer.down(nac).clamp(min=0)
            sharp, detail = (
                invert_on(finer, working, grid, inverted, protocol),
                -grid.tissue_suv * evidence[0].cpu(),
            )

        def fine(z: slice) -> Image:
            rest = (nac[..., z] - finest.up(working, z).numpy()) * grid.up(factor, z).numpy()
            return rest if sharp is None else rest + finest.up(sharp, z).numpy()

        layers = GridLayers.of(grid, reading.activity.cpu() * grid.tissue_suv, mu_per_mm, detail, fine)
        return layers, lambda: grid.up(mu_per_mm).clamp(min=0).numpy(), protocol


def invert_on(finer: Grid, nac: Tensor, grid: Grid, reading: Reading, protocol: ScanProtocol) -> Tensor:
    """The inversion of a (z, x, y) NAC on a `finer` grid, in SUV, with a reading that was made on `grid`."""
    device, scatter = reading.mu_per_mm.device, reading.scatter(grid).in_slices(len(nac))
    mu_per_mm = grid.onto(finer, reading.mu_per_mm.cpu()).clamp(min=0).to(device)
    inversion = invert((nac / finer.tissue_suv).to(device), mu_per_mm, scatter, finer, protocol)
    return finer.tissue_suv * inversion.activity.cpu()
