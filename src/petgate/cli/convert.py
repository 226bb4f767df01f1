"""`petgate convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from petgate.cli.console import console
from petgate.imaging.lean_mass import Formula
from petgate.imaging.units import Units


def convert(
    dicom: Annotated[Path, Argument(help="A folder with the series, at any depth.")],
    out: Annotated[Path, Argument(help="The .nii.gz to write; a .json goes beside it.")],
    units: Annotated[
        Units | None,
        Option(case_sensitive=False, metavar="UNITS", help="For PET: suvbw (the default), sul or bqml."),
    ] = None,
    series: Annotated[
        int | None, Option(help="If the folder holds several: its number in the list that is printed.")
    ] = None,
    weight_kg: Annotated[
        float | None, Option("--weight-kg", "--weight", help="Replaces the header's.")
    ] = None,
    height_cm: Annotated[
        float | None, Option("--height-cm", "--height", help="Replaces the header's.")
    ] = None,
    sex: Annotated[str | None, Option(help="M or F; replaces the header's.")] = None,
    dose_mbq: Annotated[
        float | None, Option("--dose-mbq", "--dose", help="At injection; replaces the header's.")
    ] = None,
    uptake_min: Annotated[
        float | None, Option(help="From injection to the scan's start; replaces the header's.")
    ] = None,
    formula: Annotated[
        Formula,
        Option(
            case_sensitive=False, metavar="NAME", help="SUL's lean mass: janmahasatian, james or james120."
        ),
    ] = Formula.JANMAHASATIAN,
) -> None:
    """Convert one DICOM series to NIfTI: PET in SUV, or CT.

    A JSON sidecar shows how the values were derived. It needs no workspace.
    """
    from petgate.imaging.dicom.convert import convert_series
    from petgate.imaging.dicom.patient import Supplied

    supplied = Supplied(weight_kg, height_cm, sex and sex.upper(), dose_mbq, uptake_min)
    done = convert_series(dicom, out, units, supplied, formula, series)
    console.print(f"{done.kind}: {done.volume.describe_grid()}", soft_wrap=True)
    console.print(f"{done.units} max {done.volume.array.max():.3f}")
    for notice in done.notices:
        console.print(notice, style="yellow", soft_wrap=True)
    console.print(f"Wrote {out} and {done.sidecar.name}", soft_wrap=True)
