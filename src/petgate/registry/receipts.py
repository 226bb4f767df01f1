"""Which version a workspace last registered for each of its recipes."""

from pathlib import Path

from petgate import atomic
from petgate.errors import BadInput
from petgate.settings import Record


class Receipt(Record):
    task: str
    number: int
    recipe: str
    run_id: str
    sha256: str


def write_receipt(root: Path, recipe: str, receipt: Receipt) -> None:
    atomic.write_text(_folder(root) / f"{recipe}.json", receipt.model_dump_json(indent=2) + "\n")


def read_receipts(root: Path) -> dict[str, Receipt]:
    receipts = {}
    for path in sorted(_folder(root).glob("*.json")):
        try:
            receipts[path.stem] = Receipt.model_validate_json(path.read_bytes())
        except (OSError, ValueError) as error:
            raise BadInput(path, "it is damaged", "Delete it, and run dvc repro") from error
    return receipts


def has_trained(root: Path, recipe: str) -> bool:
    """A failed registration leaves no receipt, since DVC deletes a stage's outputs before it runs."""
    return any(folder.name == recipe for folder in root.glob("results/models/*"))


def _folder(root: Path) -> Path:
    return root / "results" / "receipts"
