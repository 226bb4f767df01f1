"""Header values, straight from their bytes: pydicom's conversion costs more than parsing the file."""

import math
import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache
from typing import Any

from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag

DAY_S = 86_400


@dataclass(frozen=True)
class Moment:
    """A DateTime value, or a Time value with no `day`."""

    day: date | None
    clock_s: float  # since midnight
    zone_s: int | None = None  # ahead of UTC; None where it is written without an offset

    def after(self, seconds: float) -> "Moment":
        days, clock_s = divmod(self.clock_s + seconds, DAY_S)
        ordinal = self.day.toordinal() + int(days) if self.day else 0
        day = date.fromordinal(ordinal) if 0 < ordinal <= date.max.toordinal() else None
        return Moment(day, clock_s, self.zone_s)

    def in_zone(self, zone_s: int | None) -> "Moment":
        """Unchanged unless both zones are known."""
        if zone_s is None or self.zone_s is None:
            return self
        moved = self.after(zone_s - self.zone_s)
        return Moment(moved.day, moved.clock_s, zone_s)

    def to_datetime(self) -> datetime:
        """On today's date if it has none."""
        return datetime.combine(self.day or date.today(), time()) + timedelta(seconds=self.clock_s)


@dataclass(frozen=True)
class PrivateTag:
    maker: str  # a pattern for the manufacturer's name
    creator: str
    group: int
    element: int


GE_SCAN_TIME = PrivateTag(r"GE\b|GEMS", "GEMS_PETD_01", 0x0009, 0x0D)
GE_INJECTION_TIME = PrivateTag(r"GE\b|GEMS", "GEMS_PETD_01", 0x0009, 0x3B)
SIEMENS_DECAY_TIME = PrivateTag(r"SIEMENS|CPS|CTI", "SIEMENS MED PT", 0x0071, 0x22)
PHILIPS_SUV_FACTOR = PrivateTag("PHILIPS", "Philips PET Private Group", 0x7053, 0x00)
PHILIPS_ACTIVITY_FACTOR = PrivateTag("PHILIPS", "Philips PET Private Group", 0x7053, 0x09)


@cache
def _tag(name: str | int) -> BaseTag:
    return Tag(name)


def _value(dataset: Dataset, name: str | int) -> Any:
    element = dataset.get_item(_tag(name), keep_deferred=True)
    return None if element is None else element.value


def code(dataset: Dataset, name: str | int) -> str:
    """An ASCII value (a code, number, time or UID) as it is written; empty if absent."""
    value = _value(dataset, name)
    if isinstance(value, bytes):
        return value.decode("latin-1").strip(" \0")
    if isinstance(value, MultiValue):
        return "\\".join(map(str, value))
    return "" if value is None else str(value)


def codes(dataset: Dataset, name: str) -> tuple[str, ...]:
    return tuple(word.strip().upper() for word in code(dataset, name).split("\\") if word.strip())


def text(dataset: Dataset, name: str) -> str:
    """Free text, in the file's character set."""
    return str(dataset.get(name) or "").strip()


def numbers(dataset: Dataset, name: str) -> tuple[float, ...]:
    """Decimal or integer strings; what is not a finite number is NaN."""
    written = code(dataset, name)
    return tuple(_float(part) for part in written.split("\\")) if written else ()


def number(dataset: Dataset, name: str) -> float | None:
    return to_number(code(dataset, name))


def to_number(written: str) -> float | None:
    value = _float(written)
    return None if math.isnan(value) else value


def unsigned(dataset: Dataset, name: str) -> int:
    """A 16-bit binary value; 0 if absent."""
    value = _value(dataset, name)
    if isinstance(value, bytes):
        return int.from_bytes(value[:2], "big" if dataset.original_encoding[1] is False else "little")
    return value if isinstance(value, int) else 0


def made_by(dataset: Dataset, tag: PrivateTag) -> bool:
    return bool(re.match(tag.maker, code(dataset, "Manufacturer").upper()))


def private(dataset: Dataset, tag: PrivateTag) -> str:
    """A vendor's value as text; empty if absent."""
    place = _private_place(dataset, tag)
    return code(dataset, place) if place else ""


def private_number(dataset: Dataset, tag: PrivateTag) -> float | None:
    """A vendor's binary number. pydicom knows the types of GE's, also in a file that does not state them."""
    place = _private_place(dataset, tag)
    value = dataset[place].value if place and place in dataset else None
    return float(value) if isinstance(value, int | float) else None


def _private_place(dataset: Dataset, tag: PrivateTag) -> int | None:
    """In the block that its creator reserves; anonymisers often drop the creator."""
    creators = [code(dataset, tag.group << 16 | block) for block in range(0x10, 0x14)]
    if tag.creator in creators:
        return tag.group << 16 | (0x10 + creators.index(tag.creator)) << 8 | tag.element
    return tag.group << 16 | 0x1000 | tag.element if not creators[0] and made_by(dataset, tag) else None


def to_clock_s(written: str) -> float | None:
    """Seconds since midnight of a TM value. An hour without its minutes is too coarse to decay by."""
    match = re.fullmatch(r"([01]\d|2[0-3]):?([0-5]\d)(?::?([0-6]\d(?:\.\d*)?))?(?:[+-]\d\d:?\d\d)?", written)
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3] or 0) if match else None


def to_zone_s(written: str) -> int | None:
    """The offset from UTC that a value ends in."""
    match = re.search(r"([+-])(0\d|1[0-4]):?([0-5]\d)$", written)
    return int(f"{match[1]}1") * (int(match[2]) * 3600 + int(match[3]) * 60) if match else None


def to_moment(written: str) -> Moment | None:
    """Of a DT value; None unless it goes down to the minute."""
    clock_s = to_clock_s(written[8:])
    return None if clock_s is None else Moment(to_date(written), clock_s, to_zone_s(written))


def local_moment(dataset: Dataset, name: str) -> Moment | None:
    """A DT value in the zone that the file states for its plain times, or else in that of its acquisition."""
    moment = to_moment(code(dataset, name))
    if moment is None or moment.zone_s is None:
        return moment
    zone_s = to_zone_s(code(dataset, "TimezoneOffsetFromUTC"))
    return moment.in_zone(to_zone_s(code(dataset, "AcquisitionDateTime")) if zone_s is None else zone_s)


def to_date(written: str) -> date | None:
    try:
        return date.fromisoformat(written.replace(".", "")[:8])
    except ValueError:
        return None


def _float(written: str) -> float:
    try:
        value = float(written)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan
