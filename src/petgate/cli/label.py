"""`petgate label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from petgate.cli.arguments import AllowUnvalidated, NamedModel
from petgate.cli.console import console, new_table
from petgate.errors import BadInput

_FOR_SUL = "For SUL; replaces a DICOM header's."


def label(
    pet: Annotated[Path, Argument(help="Corrected FDG PET: a NIfTI file in SUVbw, or a DICOM folder.")],
    out: Annotated[Path, Argument(help="The label map, a .nii.gz; a .csv, .json and .png go beside it.")],
    ct: Annotated[Path | None, Option(help="The exam's CT, on any grid: NIfTI or a DICOM folder.")] = None,
    model: NamedModel = None,
    threshold: Annotated[
        float | None, Option(help="The lowest SUVbw to label. Otherwise PERCIST's, from the liver.")
    ] = None,
    allow_unvalidated: AllowUnvalidated = False,
    weight_kg: Annotated[float | None, Option("--weight-kg", "--weight", help=_FOR_SUL)] = None,
    height_cm: Annotated[float | None, Option("--height-cm", "--height", help=_FOR_SUL)] = None,
    sex: Annotated[str | None, Option(help=f"M or F. {_FOR_SUL}")] = None,
) -> None:
    """Label brain, heart, kidneys and bladder, and measure the uptake that is left."""
    from petgate.imaging.dicom.patient import Supplied
    from petgate.imaging.nifti import require_result_place
    from petgate.models.fepu.storage import load_model
    from petgate.registry.store import Store
    from petgate.workflows.choice import choose, load
    from petgate.workflows.label_files import companions, totals_by_label, write_labelled
    from petgate.workflows.labelling import label_scan
    from petgate.workflows.workspace import Workspace

    supplied, beside = Supplied(weight_kg, height_cm, sex and sex.upper()), companions(out)
    for source in filter(None, (pet, ct)):
        if not source.exists():
            raise BadInput(source, "no such file or folder", "Check the path")
        if out.exists() and out.samefile(source):
            raise BadInput(out, "it is an input", "Name another file")
    require_result_place(out, "fepu")
    store = Store(Workspace.find().root)
    choice = choose(store, "fepu", model)
    done = label_scan(load(store, choice, load_model), pet, ct, threshold, allow_unvalidated, supplied)
    summary, findings = write_labelled(done, out)

    table = new_table("Label", "Regions", "Volume, mL", "SUVmax")
    for total in totals_by_label(findings):
        table.add_row(total.label.word, str(total.regions), f"{total.volume_ml:.1f}", f"{total.suvmax:.1f}")
    console.print(table)
    sul = f", SUL {summary.threshold_sul:.2f}" if summary.threshold_sul else ""
    console.print(f"Threshold: SUV {summary.threshold_suv:.2f}{sul} ({summary.reference}).")
    console.print(
        f"Tumour volume: {summary.tumour_volume_ml:.1f} mL; lesion glycolysis: {summary.tumour_tlg:.0f}. "
        f"Ureters, bowel, brown fat and doubtful regions ({summary.doubtful_regions}) count in it."
    )
    for note in summary.notes:
        console.print(note, style="yellow")
    names = ", ".join(path.name for path in beside.values())
    console.print(f"Wrote {out} ({names}) with {choice}.", soft_wrap=True)
