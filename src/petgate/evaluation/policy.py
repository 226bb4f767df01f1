"""A gate's policy file, with the name and hash that a verdict records."""

from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from petgate import hashing
from petgate.settings import Record, read_settings

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Policy(Generic[R]):
    name: str
    sha256: str
    rules: R


def read_policy(path: Path, kind: type[R]) -> Policy[R]:
    rules = read_settings(path, kind)
    return Policy(path.stem, hashing.of_path(path), rules)
