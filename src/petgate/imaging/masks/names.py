"""What a structure's name means."""

import re
import unicodedata
from pathlib import Path
from typing import Any, Literal

from pydantic import field_validator

from petgate.imaging.labels import Organ
from petgate.settings import Record, read_settings

Role = Literal[
    "lesion", "ignore", "body", "brain", "lung", "heart", "kidney_left", "kidney_right", "liver", "bladder"
]
ORGAN_OF_ROLE = {"body" if organ is Organ.REST else organ.name.lower(): organ for organ in Organ}

_SIDE = "(l|r|lt|rt|left|right)"
#: Whole names only, as TotalSegmentator, AAPM TG-263 and plain English spell them. "Liver_PRV",
#: "gallbladder" and "GTV_Edema" must stay unknown.
_BUILT_IN: dict[Role, str] = {
    "lesion": r"(lesions?|tumou?rs?|gtv( ?(p|n|t|m|mass|primary|nodes?|tumou?r))?)( ?\d+)?",
    "body": "body|external|body trunc|body extremities",
    "brain": "brain",
    "lung": rf"lungs?|lung {_SIDE}|{_SIDE} lung|lung (upper|middle|lower) lobe {_SIDE}",
    "heart": rf"heart|heart myocardium|heart (atrium|ventricle) {_SIDE}",
    "kidney_left": "kidney (l|lt|left)|(l|lt|left) kidney",
    "kidney_right": "kidney (r|rt|right)|(r|rt|right) kidney",
    "liver": "liver",
    "bladder": "bladder|urinary bladder",
}


class NameMap(Record):
    """A site's own words and numbers. They win over the built-in names."""

    structures: dict[str, Role] = {}  # noqa: RUF012 (pydantic copies it)
    #: If given, this alone says what the numbers in organ label maps mean.
    organ_labels: dict[int, Role] = {}  # noqa: RUF012

    @field_validator("structures", "organ_labels", mode="before")
    @classmethod
    def _in_any_spelling(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {str(name): _plain(str(role)).replace(" ", "_") for name, role in given.items()}

    @field_validator("structures")
    @classmethod
    def _one_role_a_name(cls, given: dict[str, Role]) -> dict[str, Role]:
        roles: dict[str, Role] = {}
        for name, role in given.items():
            if roles.setdefault(_plain(name), role) != role:
                raise ValueError(f"'{name}' is given twice, in two spellings, with different meanings")
        return roles

    def role_of(self, name: str) -> Role | None:
        plain = _plain(name)
        built_in = (role for role, pattern in _BUILT_IN.items() if re.fullmatch(pattern, plain))
        return self.structures.get(plain) or next(built_in, None)


def read_name_map(path: Path | None) -> NameMap:
    return NameMap() if path is None else read_settings(path, NameMap)


def _plain(name: str) -> str:
    """Case, spaces and underscores do not count. A hyphen does: "Lung-GTV" is a subtraction."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
