"""`pretrain`."""

from pathlib import Path
from typing import Annotated

import typer

from petgate.cli.console import console, tracker


def pretrain(
    out: Annotated[Path, typer.Argument(help="A .safetensors file, for a recipe's `pretrained`.")],
    patients: Annotated[
        int, typer.Option(min=2, max=5000, help="How many to simulate. Each takes about 17 MB of memory.")
    ] = 600,
    anatomy_iterations: Annotated[
        int, typer.Option(min=1, help="Of the network that finds the anatomy.")
    ] = 10_000,
    iterations: Annotated[int, typer.Option(min=1, help="Of the network that refines the image.")] = 5_000,
) -> None:
    """Pretrain `physics` on simulated patients and scanners. The defaults made the shipped weights."""
    from petgate.workflows.pretraining import write_pretrained

    with tracker("Simulating and training") as report:
        total = patients + anatomy_iterations + iterations
        write_pretrained(
            out,
            patients,
            anatomy_iterations,
            iterations,
            simulating=lambda done, _: report(done, total),
            training=lambda done, _: report(patients + done, total),
        )
    console.print(f"Wrote {out}.")
