"""The pseudonym key: the one place where a patient's name and ID are kept."""

import hashlib
import hmac
import os
import re
import secrets
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from petgate import atomic
from petgate.cohort.importing.exam import Exam, Facts, Person
from petgate.errors import BadInput

KEY_NAME = "pseudonyms.json"
#: No digits and no vowels, so that a pseudonym spells no name and resembles no hospital number.
_LETTERS = "bcdfghjkmnpqrstvwxz"


class KnownExam(BaseModel):
    folder: str = Field(pattern=r"^exam\d+$")
    day: float | None
    label: str
    source: str
    facts: Facts = Facts()  # as last written to the cohort, to tell a user's edit from a stale cell


class KnownPatient(BaseModel):
    pseudonym: str = Field(pattern=r"^[a-z-]+$")
    id: str
    name: str
    born: str
    split: str | None = None
    exams: dict[str, KnownExam] = {}

    def contradicts(self, person: Person) -> bool:
        """Anonymisers give many people one ID. A changed surname or a typing slip is still one person."""
        ours, theirs = (set(re.findall(r"\w+", name.casefold())) for name in (self.name, person.name))
        other_name = bool(ours and theirs) and 2 * len(ours & theirs) < min(len(ours), len(theirs))
        return other_name or bool(self.born and person.born and self.born != person.born)


class Key(BaseModel):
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
        with atomic.staged(path) as partial:
            partial.touch(mode=0o600)
            with partial.open("w", encoding="utf-8") as stream:
                stream.write(self.model_dump_json(indent=1) + "\n")
                stream.flush()
                os.fsync(stream.fileno())  # nothing can rebuild it

    def patient(self, person: Person) -> KnownPatient:
        """Pseudonyms are random: no list of hospital numbers can be tried against them."""
        taken = {known.pseudonym for known in self.patients.values()}
        while person.identity not in self.patients:
            pseudonym = "pt-" + "".join(secrets.choice(_LETTERS) for _ in range(6))
            if pseudonym not in taken:
                known = KnownPatient(pseudonym=pseudonym, id=person.id, name=person.name, born=person.born)
                self.patients[person.identity] = known
        return self.patients[person.identity]

    def exam(self, exam: Exam, source: str) -> KnownExam:
        exams = self.patient(exam.person).exams
        folder = exams[exam.key].folder if exam.key in exams else f"exam{len(exams) + 1}"
        source = source.encode(errors="replace").decode()  # a path need not be valid text
        facts = exams[exam.key].facts if exam.key in exams else Facts()
        exams[exam.key] = KnownExam(folder=folder, day=exam.day, label=exam.label, source=source, facts=facts)
        return exams[exam.key]

    def seal(self, text: str) -> str:
        """A digest that shows a change, but cannot be matched against a PACS without the key."""
        return hmac.new(self.secret.encode(), text.encode(), hashlib.sha256).hexdigest()[:32]
