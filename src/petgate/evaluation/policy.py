"""A gate's policy file, with the name and hash that a verdict records."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from petgate import hashing
from petgate.settings import Record, read_settings

R = TypeVar("R", bound=Record)
#: These names stand for fixed limits, so a verdict under other limits must not carry them.
_SHIPPED = {"default": "01a3027fc2c7bd00", "equivalence": "bc5abf481d78420c", "fepu": "3e2b7ba30cdd63c5"}


@dataclass(frozen=True)
class Policy(Generic[R]):
    name: str
    sha256: str
    rules: R


def read_policy(path: Path, kind: type[R]) -> Policy[R]:
    rules = read_settings(path, kind)
    name = path.stem
    if name in _SHIPPED and not limits_sha256(rules).startswith(_SHIPPED[name]):
        name += " (modified)"
    return Policy(name, hashing.of_path(path), rules)


def limits_sha256(rules: Record) -> str:
    return hashing.of_record(rules.model_dump(mode="json", exclude_none=True))
