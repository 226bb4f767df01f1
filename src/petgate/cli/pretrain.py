"""`pretrain`."""

from pathlib import Path
from typing import Annotated

import typer

from petgate.cli.console import console, tracker


def pretrain(
    out: Annotated[Path, typer.Argument(help="A .safetensors file, for a recipe's `pretrained`.")],
    patients: Annotated[
        int, typer.Option(min=2, max=100_000, help="How many to simulate. Three iterations take one.")
    ] = 2700,
    anatomy_iterations: Annotated[
        int, typer.Option(min=0, help="At the start, which learn only the attenuation and scatter.")
    ] = 150,
    iterations: Annotated[int, typer.Option(min=1, help="After those, which learn the image too.")] = 7200,
) -> None:
    """Pretrain `physics` on simulated patients and scanners. The defaults made the shipped weights."""
    from petgate.workflows.pretraining import write_pretrained

    with tracker("Simulating and training") as report:
        write_pretrained(out, patients, anatomy_iterations, iterations, report)
    console.print(f"Wrote {out}.")
