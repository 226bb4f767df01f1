"""A workspace in which models can pass the unchanged default policy.

Its NAC is a quarter of the AC's square root, which `check` accepts. Its models are a user's own network that
undoes that, and applies a known gain.
"""

import json
from dataclasses import replace

import numpy as np
import phantoms
from commands import petgate

from petgate.registry.store import Store
from petgate.workflows.workspace import create_workspace

NETWORK = """
import torch

class Gain(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(gain))

    def forward(self, image):
        return torch.asinh((self.gain.detach() + 0 * self.gain) * torch.sinh(image) ** 2)

def build(width):
    return Gain(1 + width / 1000)
"""
GAIN_PER_THOUSAND = {"exact": 1, "close": 20, "biased": 100}


def study(patient, split="holdout"):
    one = phantoms.study(patient, tracer="FDG")
    scan = replace(one.scan, patient=f"Smith-{patient}", split=split)
    return replace(one, scan=scan, nac=one.ac.with_array(np.sqrt(one.ac.array) / 4))


def corrected(nac, recipe):
    """What that recipe's model makes of a NAC array."""
    return (1 + GAIN_PER_THOUSAND[recipe] / 1000) * (4 * nac) ** 2


STUDIES = [*(study(patient) for patient in range(10)), study(50, "train"), study(51, "validation")]


def build(root):
    create_workspace(root, "smoke")
    phantoms.save_cohort(STUDIES, root / "data")
    (root / "models" / "gain.py").write_text(NETWORK)
    for name, width in GAIN_PER_THOUSAND.items():
        recipe = f"network: gain.py\nobjective: supervised\niterations: 1\nwidth: {width}\n"
        (root / "models" / f"{name}.yaml").write_text(recipe)
        for command in (["train"], ["evaluate", "--no-figures" if name == "close" else "--figures"]):
            result = petgate(*command, name, cwd=root)
            assert result.status == 0, result.output


def alias(root):
    """What MLflow itself says."""
    version = Store(root).client.get_registered_model("attenuation").aliases.get("champion")
    return version and int(version)


def history(root):
    return json.loads(petgate("history", "--json", cwd=root).output)


def stored(root, version, name):
    """A file among a version's artifacts."""
    run_id = Store(root).client.get_model_version("attenuation", str(version)).run_id
    [file] = (root / "mlruns" / "attenuation" / run_id).rglob(name)
    return file
