"""What a recipe says of a model from elsewhere."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from petgate.cohort.manifest import SPLITS
from petgate.imaging.units import Gives
from petgate.settings import Record

_Millimetres = Annotated[float, Field(ge=0.5, le=50)]
_Voxels = Annotated[int, Field(ge=1, le=1024)]
_ONNX_KEYS = ("spacing_mm", "window", "overlap", "units")


def _lower(text: Any) -> Any:
    return text.lower() if isinstance(text, str) else text


def _arguments(command: Any) -> Any:
    if not isinstance(command, list | tuple):
        raise ValueError('no shell runs it, so write a list, such as [python, run.py, "{input}", "{output}"]')
    # Without its quotes, YAML reads {input} as a mapping.
    return [
        f"{{{next(iter(w))}}}" if isinstance(w, dict) and [*w.values()] in ([None], [""]) else w
        for w in command
    ]


def one_id(text: str) -> str:
    """Whatever is wrongly taken for a patient's ID would check nothing, and would look checked."""
    if not text or re.search(r"[,;|\t\n]| - |\d[eE][+]\d", text):
        raise ValueError("an ID is empty, is several in one, or has been rounded by a spreadsheet")
    if not "".join(text.split()).isprintable():
        raise ValueError("an ID holds an invisible character")
    return text


def _entries(trained_on: Any) -> Any:
    """One that stands alone, or looks like a path, is a table."""
    if not isinstance(trained_on, list | tuple):
        return [TrainingCohort.of(trained_on)]
    is_path = re.compile(r"\.(csv|tsv|txt|xlsx?|json|ya?ml)$|(^|[a-z.~])/", re.IGNORECASE).search
    return [
        one_id(one) if isinstance(one, str) and not is_path(one) else TrainingCohort.of(one)
        for one in trained_on
    ]


class TrainingCohort(Record):
    cohort: str  # a table with the column `patient`
    splits: tuple[str, ...] = ()  # otherwise every row

    @classmethod
    def of(cls, entry: Any) -> "TrainingCohort":
        entry = entry if isinstance(entry, dict) else {"cohort": str(entry)}
        splits = [splits] if isinstance(splits := entry.get("splits", SPLITS), str) else splits
        if (
            "cohort" not in entry
            or {*entry} - {"cohort", "splits"}
            or not (splits and all(s in SPLITS for s in splits))
        ):
            raise ValueError("write a table with some of its splits as {cohort: FILE, splits: [train]}")
        return cls(cohort=str(entry["cohort"]), splits=tuple(splits) if "splits" in entry else ())


class Scale(Record):
    """What the network's 0 and 1 stand for: in SUV, and for its output in the unit of `gives`."""

    input: tuple[float, float] = (0, 1)
    output: tuple[float, float] = (0, 1)
    clip: bool = False  # whether its input is held between the two

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if not all(low < high for low, high in (self.input, self.output)):
            raise ValueError("input and output must each be [low, high]")
        return self


class OutsideRecipe(Record):
    """Sizes are along `axes`."""

    command: Annotated[tuple[str, ...], BeforeValidator(_arguments)] = ()
    onnx: str | None = None
    files: str | None = None
    gives: Annotated[Gives, BeforeValidator(_lower)] = "ac"
    trained_on: Annotated[tuple[str | TrainingCohort, ...], BeforeValidator(_entries)] | None = None
    #: Towards which each axis of the array runs, as nibabel spells it.
    axes: Annotated[str, BeforeValidator(lambda text: str(text).upper())] = "RAS"
    timeout_s: float = Field(600, gt=0, le=86_400)  # for one scan
    spacing_mm: tuple[_Millimetres, _Millimetres, _Millimetres] | None = None
    window: tuple[_Voxels, _Voxels, _Voxels] | None = None
    overlap: float = Field(0.5, ge=0, le=0.9)  # of a window
    units: Scale = Scale()

    @model_validator(mode="after")
    def _is_one_model(self) -> Self:
        if bool(self.command) == bool(self.onnx):
            raise ValueError("give either command or onnx")
        if sorted(self.axes.translate(str.maketrans("LPI", "RAS"))) != sorted("RAS"):
            raise ValueError("axes must be three letters, one each of R or L, A or P, and S or I")
        words, fields = " ".join(self.command), type(self).model_fields
        if words and "{folder}" not in words and not ("{input}" in words and "{output}" in words):
            raise ValueError("command must have {input} and {output}, or their {folder}")
        for key in _ONNX_KEYS if self.command else ("timeout_s",):
            if getattr(self, key) != fields[key].default:
                raise ValueError(f"{key} does not apply to {'a command' if self.command else 'onnx'}")
        return self
