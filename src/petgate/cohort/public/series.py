"""Which of a public study's series are its NAC, its AC, its CT and its masks, before any is downloaded.

The index gives only a series' description, number, files and size. `import` then goes by the headers, so a
wrong choice here is refused there.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

_UNCORRECTED = re.compile(r"nac(?![a-z])|\bnc\b|\bno[tn]? ?(ac|attn?|atten|corr)\b|uncorr")
_CORRECTION = re.compile(r"(un)?corr\w*|(ct|n|m|no ?|non ?)?ac\b|\bsuv\b|\bnoattn\b")
#: Pictures, reformats, and scans of other parts than the trunk.
_NO_TRUNK = (
    r"\b(mips?|cor|coronals?|sag|sagittals?|proj\w*|fus(ed|ion)? (ax|cor|sag|tra)\w*|fused|range|"
    r"legs?|ext|exter|extremity|brain|h n|head ?neck)\b"
)
#: Gated, transmission, registered and rescaled images.
_NO_PET = re.compile(
    _NO_TRUNK
    + r"|gate|\bbin|phase|transmission|\b(atten|seg|tr|resamp|transformed|transverse|axial|x 1000)\b"
)
#: Sharp kernels, breath-holds and cine series. `Atten Cor` is no coronal view.
_NO_CT = re.compile(
    r"\blung (win|recon|insp)|\b(ct|mm|insp|exp|recon) lung\b|^lung$|b[678]0|breath|phase|\bt \d"
    r"|70cm fov 3 27|ac for pet"
)
_FOR_CORRECTION = re.compile(r"ctac|atten|\bac\b|fov")
#: Fewer slices are a single bed position: a phantom, or a second look.
_FEWEST_SLICES = 60
#: The same matrix gives files of the same size, but for their headers.
_SIZES_AGREE = 0.15
#: A CT of the PET's range has between these many slices for each of the PET's.
_CT_SLICES = (0.6, 3.0)


@dataclass(frozen=True)
class PublicSeries:
    uid: str
    kind: str  # the name of its SOP class
    description: str
    number: float
    files: int
    size_mb: float
    bucket: str
    folder: str  # in the bucket
    doi: str  # of the data set that it is part of

    @property
    def words(self) -> str:
        return re.sub(r"[^a-z0-9]+", " ", self.description.casefold()).strip()

    @property
    def is_mask(self) -> bool:
        return self.kind.startswith("Segmentation")

    @property
    def is_corrected_mask(self) -> bool:
        return self.is_mask and "corrected" in self.words


@dataclass(frozen=True)
class PublicExam:
    patient: str
    date: str  # shifted by the archive
    study_uid: str
    series: dict[str, PublicSeries]  # nac and ac; and ct and seg, if it has them

    @property
    def size_mb(self) -> float:
        return sum(series.size_mb for series in self.series.values())


def choose_exam(patient: str, date: str, study_uid: str, study: Sequence[PublicSeries]) -> PublicExam | None:
    """The longest pair of a study, or None if it has no NAC and AC on what seems to be one grid."""
    pets = [
        series
        for series in study
        if series.kind.startswith("Positron")
        and series.files >= _FEWEST_SLICES
        and not _NO_PET.search(series.words)
    ]
    nacs = [pet for pet in pets if _UNCORRECTED.search(pet.words)]
    pairs = [
        (nac, ac)
        for nac in nacs
        for ac in pets
        if ac not in nacs and ac.files == nac.files and abs(ac.size_mb / nac.size_mb - 1) < _SIZES_AGREE
    ]
    if not pairs:
        return None
    nac, ac = min(pairs, key=lambda pair: _rank_pair(*pair))
    chosen = {"nac": nac, "ac": ac, "ct": _choose_ct(ac, study), "seg": _choose_masks(study)}
    return PublicExam(patient, date, study_uid, {name: series for name, series in chosen.items() if series})


def _rank_pair(nac: PublicSeries, ac: PublicSeries) -> tuple[float, ...]:
    """The scanner's own AC is named as its NAC is, and numbered beside it. Later ones are experiments."""
    nac_words, ac_words = (_CORRECTION.sub("", one.words).split() for one in (nac, ac))
    likeness = SequenceMatcher(None, nac_words, ac_words).ratio()
    return -nac.files, -likeness, abs(nac.number - ac.number), nac.number, len(ac.words)


def _choose_ct(pet: PublicSeries, study: Sequence[PublicSeries]) -> PublicSeries | None:
    def rank(ct: PublicSeries) -> tuple[float, ...]:
        unlike = math.ceil(10 * abs(math.log(ct.files / pet.files)))
        return bool(_NO_CT.search(ct.words)), unlike, not _FOR_CORRECTION.search(ct.words), ct.number

    cts = [
        ct
        for ct in study
        if ct.kind.startswith("CT Image")
        and _CT_SLICES[0] <= ct.files / pet.files <= _CT_SLICES[1]
        and not re.search(_NO_TRUNK, re.sub(r"atten cor", "", ct.words))
    ]
    return min(cts, key=rank, default=None)


def _choose_masks(study: Sequence[PublicSeries]) -> PublicSeries | None:
    """Of FDG-avid tumour; the others are of nodules, drawn on a CT."""
    masks = [series for series in study if series.is_mask and "fdg tumor" in series.words]
    return max(masks, key=lambda mask: ("radiologist" in mask.words, mask.is_corrected_mask), default=None)
