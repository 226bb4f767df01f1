"""YAML settings, checked against a typed record."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from petgate.errors import BadInput

T = TypeVar("T")
MAX_SETTINGS_BYTES = 1_000_000


class Record(BaseModel):
    """Frozen, and strict about its keys: a mistyped one must not leave a default in force."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def if_known() -> Any:
    """A field that stored records may lack. It is then None, and is left out when they are written."""
    return Field(None, exclude_if=lambda value: value is None)


def read_settings(path: Path, kind: type[T], as_text: bool = False) -> T:
    """With `as_text`, each value is as it was typed: 007 is not 7."""
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise BadInput(path, f"it is larger than {MAX_SETTINGS_BYTES:,} bytes", "Name a settings file")
        # ruamel refuses a key given twice, and reads 2e-4 as a number; PyYAML does neither.
        content = YAML(typ="base" if as_text else "safe", pure=True).load(path.read_bytes())
    except OSError as error:
        raise BadInput(path, f"it cannot be read ({error.strerror})", "Check the path") from error
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it is not UTF-8 text"
        raise BadInput(
            path, f"it is not valid YAML{where} ({problem})", "Correct it; indent with spaces"
        ) from error
    return validate(content, kind, path)


def validate(content: Any, kind: type[T], source: Path) -> T:
    try:
        return TypeAdapter(kind).validate_python(content)
    except ValidationError as error:
        causes = "; ".join(_explain(detail) for detail in error.errors())
        raise BadInput(source, causes, "Correct the file") from error


def _explain(detail: Any) -> str:
    key = ".".join(str(part) for part in detail["loc"]) or "its content"
    if detail["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"{key} is not a known key"
    if detail["type"] == "missing":
        return f"{key} is missing"
    given = f" (it is {detail['input']!r})" if isinstance(detail["input"], str | int | float) else ""
    return f"{key}: {detail['msg'].removeprefix('Value error, ')}{given}"
