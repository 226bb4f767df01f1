"""A model from another framework: trains a small MONAI network, and exports it with its recipe.

In a workspace, after `pip install monai onnx`:

    python models/examples/monai_unet.py [ITERATIONS]
    petgate register monai
    petgate evaluate monai

It uses nothing of petgate's. It shows the way in, and is far too small to pass the gate.
"""

import csv
import sys
from pathlib import Path

import torch
from monai import transforms
from monai.networks.nets import UNet

SPACING_MM, WINDOW = [8, 8, 8], [64, 48, 16]
NAC_SUV, AC_SUV = 0.5, 2  # what the network sees as 1
RECIPE = f"""onnx: monai.onnx
spacing_mm: {SPACING_MM}
window: {WINDOW}
units: {{input: [0, {NAC_SUV}], output: [0, {AC_SUV}]}}
trained_on:
  - {{cohort: ../data/cohort.csv, splits: [train]}}
"""

keys = ["nac", "ac"]
read = transforms.Compose(
    [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.Orientationd(keys, "RAS", labels=None),  # the recipe's `axes`
        transforms.Spacingd(keys, SPACING_MM),
        transforms.SpatialPadd(keys, WINDOW),
        transforms.ToTensord(keys, track_meta=False),
    ]
)
with Path("data/cohort.csv").open(encoding="utf-8") as table:
    rows = [row for row in csv.DictReader(table) if row["split"] == "train" and row["nac"]]
scans = [read({key: Path("data", row[key]) for key in keys}) for row in rows]
pairs = [torch.stack([scan["nac"] / NAC_SUV, scan["ac"] / AC_SUV]) for scan in scans]

torch.manual_seed(0)
network = UNet(3, 1, 1, channels=(8, 16, 32), strides=(2, 2), num_res_units=2, norm="batch")
optimiser = torch.optim.Adam(network.parameters(), 3e-3)
for iteration in range(int(sys.argv[1]) if sys.argv[1:] else 1000):
    patch = pairs[iteration % len(pairs)]
    for axis, side in enumerate(WINDOW, 2):
        patch = patch.narrow(axis, int(torch.randint(patch.shape[axis] - side + 1, ())), side)
    optimiser.zero_grad()
    torch.nn.functional.l1_loss(network(patch[:1]), patch[1:]).backward()
    optimiser.step()

torch.onnx.export(network.eval(), (torch.zeros(1, 1, *WINDOW),), "models/monai.onnx", dynamo=False)
Path("models/monai.yaml").write_text(RECIPE)
print("Wrote models/monai.onnx and models/monai.yaml.")
