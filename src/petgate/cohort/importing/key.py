"""The pseudonym key: the one place where a patient's name and ID are kept."""

import hashlib
import hmac
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError, model_validator
from scipy.cluster.hierarchy import DisjointSet

from petgate.cohort.importing.acquisition import Acquisition
from petgate.cohort.importing.source import Exam, Person
from petgate.cohort.manifest import cell_text, likely_identity_of
from petgate.errors import BadInput
from petgate.outputs import INTERNAL, writing

KEY_NAME = "pseudonyms.json"
#: No digits and no vowels, so that a pseudonym spells no name and resembles no hospital number.
_LETTERS = "bcdfghjkmnpqrstvwxz"
#: More IDs than this with one name and birth date are an anonymiser's work, not one person's.
_MOST_IDS_OF_ONE_PERSON = 3


class KnownExam(BaseModel):
    folder: str = Field(pattern=r"^exam\d+$")
    day: float | None
    label: str
    source: str
    acquisition: Acquisition | None = None
    #: What an import last gave each cell of its row, to tell a user's edit from a stale cell.
    cells: dict[str, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _facts_as_cells(cls, stored: Any) -> Any:
        """Stored keys may hold `facts`: the same, for fewer columns and not as text."""
        facts = stored.get("facts", {}) if isinstance(stored, dict) else {}
        cells = {name: cell_text(value, Path()) for name, value in facts.items() if value is not None}
        return stored | {"cells": cells} if cells else stored


class KnownPatient(BaseModel):
    pseudonym: str = Field(pattern=r"^[a-z-]+$")
    id: str
    name: str
    born: str
    split: str | None = None
    exams: dict[str, KnownExam] = {}

    def contradicts(self, person: Person) -> bool:
        """Anonymisers give many people one ID. A changed surname or a typing slip is still one person."""
        ours, theirs = _name_parts(self.name), _name_parts(person.name)
        other_name = bool(ours and theirs) and 2 * len(ours & theirs) < min(len(ours), len(theirs))
        return other_name or bool(self.born and person.born and self.born != person.born)


class Key(BaseModel):
    """`patients` is by `Person.identity`."""

    format: Literal[1] = 1
    secret: str = Field(default_factory=secrets.token_hex)
    patients: dict[str, KnownPatient] = {}

    @classmethod
    def read(cls, path: Path) -> "Key":
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except (OSError, ValidationError):
            raise BadInput(path, "the pseudonym key is damaged or unreadable", "Restore your copy") from None

    def write(self, path: Path) -> None:
        with writing(path, INTERNAL) as partial:
            partial.touch(mode=0o600)
            with partial.open("w", encoding="utf-8") as stream:
                stream.write(self.model_dump_json(indent=1) + "\n")
                stream.flush()
                os.fsync(stream.fileno())  # nothing can rebuild it

    def find(self, person: Person) -> KnownPatient | None:
        """By the ID; or by a like ID, such as 48213 for 0048213, with the same name and birth date."""
        if person.identity in self.patients or not (person.name and person.born):
            return self.patients.get(person.identity)
        same = (
            known
            for known in self.patients.values()
            if known.born == person.born
            and _name_parts(known.name) == _name_parts(person.name)
            and likely_identity_of(known.id) == likely_identity_of(person.id)
        )
        return next(same, None)

    def patient(self, person: Person) -> KnownPatient:
        """Found, or else entered. Pseudonyms are random: no list of hospital numbers can be tried on them."""
        taken = {known.pseudonym for known in self.patients.values()}
        while (known := self.find(person)) is None:
            pseudonym = "pt-" + "".join(secrets.choice(_LETTERS) for _ in range(6))
            if pseudonym not in taken:
                self.patients[person.identity] = KnownPatient(
                    pseudonym=pseudonym, id=person.id, name=person.name, born=person.born
                )
        return known

    def possible_twins(self) -> dict[str, list[KnownPatient]]:
        """By pseudonym, the other patients who may be the same person, and so must share the split.

        They have like IDs and nothing that tells them apart; or unlike IDs, with one name and birth date.
        """
        by_id: dict[str, list[KnownPatient]] = defaultdict(list)
        by_person: dict[object, list[KnownPatient]] = defaultdict(list)
        for known in self.patients.values():
            by_id[likely_identity_of(known.id)] += [known] * bool(known.id)
            by_person[_name_parts(known.name), known.born] += [known] * bool(known.name and known.born)
        groups = DisjointSet(known.pseudonym for known in self.patients.values())
        for alike in (*by_id.values(), *(g for g in by_person.values() if len(g) <= _MOST_IDS_OF_ONE_PERSON)):
            for one, other in combinations(alike, 2):
                if not one.contradicts(Person(other.id, other.name, other.born)):
                    groups.merge(one.pseudonym, other.pseudonym)
        named = {known.pseudonym: known for known in self.patients.values()}
        return {name: [named[other] for other in sorted(groups.subset(name) - {name})] for name in named}

    def source_ids(self, patients: Iterable[str]) -> dict[str, list[str] | None]:
        """For each pseudonym among these, every ID that may be that person's; None if this key lacks it."""
        ids, twins = {known.pseudonym: known.id for known in self.patients.values()}, self.possible_twins()
        return {
            name: [ids[name], *(twin.id for twin in twins[name])] if name in ids else None
            for name in patients
            if name in ids or re.fullmatch(f"pt-[{_LETTERS}]{{6}}", name)
        }

    def key_of(self, exam: Exam) -> str:
        """The exam's own, unless its acquisition is known from another reconstruction."""
        patient = self.patient(exam.person)
        if exam.key in patient.exams or exam.acquisition is None:
            return exam.key
        # A table's rows say themselves that two studies are two visits.
        across_studies = exam.line is None and exam.person.name == patient.name
        for key, known in patient.exams.items():
            earlier = known.acquisition or Acquisition.from_key(key, known.day)
            if earlier and earlier.is_same(exam.acquisition, across_studies):
                return key
        return exam.key

    def exam(self, exam: Exam, source: str) -> KnownExam:
        exams = self.patient(exam.person).exams
        folder = exams[exam.key].folder if exam.key in exams else f"exam{len(exams) + 1}"
        source = source.encode(errors="replace").decode()  # a path need not be valid text
        cells = exams[exam.key].cells if exam.key in exams else {}
        exams[exam.key] = KnownExam(
            folder=folder,
            day=exam.day,
            label=exam.label,
            source=source,
            acquisition=exam.acquisition,
            cells=cells,
        )
        return exams[exam.key]

    def seal(self, text: str) -> str:
        """A digest that shows a change, but cannot be matched against a PACS without the key."""
        return hmac.new(self.secret.encode(), text.encode(), hashlib.sha256).hexdigest()[:32]


def _name_parts(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", name.casefold()))
