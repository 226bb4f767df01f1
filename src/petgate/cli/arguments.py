"""Arguments that several commands share."""

from typing import Annotated

import typer

MODEL_HELP = "A recipe's name (its newest version), or TASK/VERSION such as attenuation/2."

Model = Annotated[str, typer.Argument(help=MODEL_HELP)]
NamedModel = Annotated[str | None, typer.Option(help=f"{MODEL_HELP} Otherwise the champion.")]
AllowUnvalidated = Annotated[
    bool,
    typer.Option(
        "--allow-unvalidated", help="Accept a scan unlike those the model passed on; mark the output."
    ),
]
PolicyOption = Annotated[
    str | None,
    typer.Option(help="The gate's limits: a name in evaluation/, or a file. Otherwise as in params.yaml."),
]
WORKERS_VARIABLE = "PETGATE_WORKERS"
WorkersOption = Annotated[
    str | None,
    typer.Option(
        envvar=WORKERS_VARIABLE,
        metavar="WHERE",
        help="Run on Dask: a number of processes here, a scheduler's tcp://HOST:PORT, or SLURM's FILE.yaml.",
    ),
]
Reason = Annotated[str, typer.Option(help="Why, for the history. Do not name a patient.")]
