"""The settings of a reconstruction, and how a header states them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

#: Coarse grids still need this many views, in all and in each subset, to see the body from enough sides.
_FEWEST_VIEWS, _FEWEST_VIEWS_A_SUBSET = 96, 6
#: Half the speed of light.
_MM_PER_PS = 0.15
#: Each setting's range: wider than that of any scanner in use, and narrow enough to compute with.
_RANGES = {
    "iterations": (1, 64),
    "subsets": (1, 64),
    "filter_mm": (0, 30),
    "axial_filter_mm": (0, 30),
    "tof_ps": (100, 1500),
}

_NUMBER = r"(\d+(?:[.,]\d+)?)"


def _count(short: str, word: str) -> str:
    """Before its word, or after it: in `iterations 3 subsets 8`, the 3 is not the subsets'."""
    value = r"[\s:=]+(\d+)(?![\d.,]*\s*(?:mm|ps)|\d)"
    before = rf"(?<![\d.])(\d+)\s*(?:{short}|{word}s?)(?![a-z])(?![\s:=]+\d+(?![\d.,]|\s*[a-z]))"
    return rf"{before}|(?:^|[^\d\s])\s*{word}s?{value}|{word}s?{value}(?!\s*[a-z])"


#: As Siemens (`PSF+TOF 2i21s XYZ Gauss5.00`), people (`3 iterations, 24 subsets`) and petgate write them.
_STATED = {
    "iterations": _count("i|it|iter", "iteration") + r"|(?<![a-z\d])i(\d+)s\d",
    "subsets": _count("s|ss|subs?", "subset") + r"|(?<![a-z\d])i\d+s(\d+)",
    "filter_mm": rf"(?<![z\d.,]){_NUMBER}\s*mm|gauss\w*?\W*{_NUMBER}|all.?pass()",
    "axial_filter_mm": rf"(?<![a-z])z{_NUMBER}\s*mm|xyz\W*gauss\w*?\W*{_NUMBER}|all.?pass()",
    "tof_ps": rf"{_NUMBER}\s*ps(?![a-z])",
}
#: Headers seldom state the timing resolution. The makers' figures in ps, by a word of the model's name.
_TIMING_PS = {
    r"vision|quadra|trinion": 214,
    r"mct|horizon": 540,
    r"discovery\W*(690|710|mi\W*dr)": 550,
    r"discovery\W*mi|signa": 380,
    r"vereos": 310,
    r"gemini|ingenuity": 550,
}
_USUAL_TIMING_PS = 400.0


@dataclass(frozen=True)
class Reconstruction:
    """OSEM and a Gaussian post-filter. Widths are full widths at half maximum."""

    iterations: int = 2
    subsets: int = 16
    filter_mm: float = 6.0
    axial_filter_mm: float = 4.5
    tof_ps: float | None = None  # the timing resolution, if time of flight is used

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise ValueError(f"{name} is {value}; it must be from {low} to {high}")

    def __str__(self) -> str:
        words = [f"OSEM {self.iterations}i {self.subsets}s {self.filter_mm:g}mm"]
        if self.axial_filter_mm != Reconstruction.axial_filter_mm:
            words.append(f"z{self.axial_filter_mm:g}mm")
        return " ".join([*words, f"TOF {self.tof_ps:g}ps"] if self.tof_ps else words)

    @property
    def filters_mm(self) -> tuple[float, float, float]:
        """Along (z, x, y)."""
        return self.axial_filter_mm, self.filter_mm, self.filter_mm

    @property
    def tof_mm(self) -> float:
        """How well a decay is placed along its line; 0 without time of flight."""
        return _MM_PER_PS * (self.tof_ps or 0)

    def views(self, matrix: int) -> int:
        """Over 180 degrees, for slices of `matrix` × `matrix` pixels."""
        return max(matrix, _FEWEST_VIEWS, _FEWEST_VIEWS_A_SUBSET * self.subsets)

    def as_stated(self, header: "ScannerHeader") -> "Reconstruction":
        """These settings, but for those that a header states."""
        stated = header.settings
        if header.tof and "tof_ps" not in stated and not self.tof_ps:
            known = (ps for name, ps in _TIMING_PS.items() if re.search(name, header.scanner or "", re.I))
            stated["tof_ps"] = next(known, _USUAL_TIMING_PS)
        return replace(self, **stated)


USUAL = Reconstruction()


@dataclass(frozen=True)
class ScannerHeader:
    """What an image's header, sidecar or row of a cohort says. None means that it does not say."""

    scanner: str | None = None  # maker and model
    reconstruction: str | None = None  # such as `OSEM 2i 30s 5.14mm`
    tof: bool | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """The fields of `Reconstruction` that it gives. One that is ambiguous or out of range is left out."""
        stated: dict[str, Any] = {}
        for name, pattern in _STATED.items():
            matches = re.finditer(pattern, self.reconstruction or "", re.IGNORECASE)
            values = {float(match[match.lastindex or 0].replace(",", ".") or 0) for match in matches}
            low, high = _RANGES[name]
            if len(values) == 1 and low <= (value := values.pop()) <= high:
                stated[name] = int(value) if name in ("iterations", "subsets") else value
        return stated | {"tof_ps": None} if self.tof is False else stated

    @property
    def timed(self) -> bool | None:
        """Whether time of flight was used. A timing resolution among the settings says so too."""
        return True if self.settings.get("tof_ps") else self.tof


SILENT = ScannerHeader()


def plain(wording: object) -> str:
    """For comparing two headers: letter case, spaces and punctuation do not count; a decimal point does."""
    return re.sub(r"[^\w.]|_", "", str(wording).casefold())


def stated_values(values: Iterable[Any]) -> tuple[Any, ...]:
    """The distinct values that some headers give for one fact, in order; None states nothing."""
    return tuple(sorted(set(values) - {None}))
