"""How often `petgate check` refuses a well-aligned exam, and how often it misses a misplaced mask.

    python benchmarks/check.py simulated [PATIENTS] [SEED]
    python benchmarks/check.py real FOLDER [ROUNDS] [SEED]

FOLDER holds an exam's PET_AC and CT as DICOM folders. Without a CT, the body is outlined on the PET, as
`petgate import` does. Each case is a part of an exam, written as a row of a cohort and judged by `check`
itself under the shipped suite. The limits were set on the cases of seeds 100 and 200, and one on 300.

A case is a whole scan, its top 16 to 34 cm, or any 16 to 45 cm. Half of the simulated cases have an organ
map; the others, and the real ones, are outlined on the CT. Head rest, table and blanket are as dense as
tissue and touch the patient. The cells count the cases refused: of 10 simulated patients (6 minutes of one
core), of one PET/CT of ACRIN 6668 in 5 rounds, and of one PET of Soft-tissue-Sarcoma in 4.

    Well aligned, with                       Simulated  ACRIN 6668  Soft-tissue-Sarcoma
    Nothing added                            0/30       0/15        0/12
    A tumour of SUV 15 to 60 under the skin  0/30       0/15        0/12
    A head rest, 1 to 3 cm                   0/30       0/15        0/12
    A table, 1.5 to 4 cm                     2/30       0/15        0/12
    A blanket, 0.5 to 2 cm                   0/30       1/15        0/12
    A narrow CT                              1/30       0/15        1/12
    A short CT                               0/30       0/15        0/12
    Arms moved since the CT                  0/30       0/15        0/12
    A deep breath in the CT                  0/30       0/15        0/12
    Tumour, head rest and one more           1/30       0/15        0/12
    Resolved lesions still drawn             3/30       2/15        1/12
    False alarms                             7/330      3/165       2/132

    Misplaced                                 Simulated  ACRIN 6668  Soft-tissue-Sarcoma
    By 5 mm, which is allowed                 0/60       1/30        0/24
    By 12 mm, left-right                      19/20      10/10       8/8
    By 12 mm, front-back                      19/20      10/10       8/8
    By 12 mm, head-foot                       15/20      8/10        8/8
    By 20 or 40 mm, left-right or front-back  80/80      40/40       32/32
    By 20 or 40 mm, head-foot                 38/40      20/20       16/16
    Flipped, on any axis                      60/60      30/30       24/24
    Another patient's, centred on this one    27/30
    Lesions, by 20 mm                         53/58
    Lesions, flipped                          53/55

Every miss of a head-foot shift is in a part of a scan, where few edges face that way. The sarcoma exam has no
CT, so its outline is the PET's own, which makes it the easier test. No real head-and-neck exam was measured.

The limits were set on other simulated patients and on other parts of the ACRIN exam, except for the 60%,
which was chosen on these cases. On 10 further simulated patients, `check` refused 6 of 330 aligned cases and
28 of 30 masks of another patient. A simulated case takes 0.3 seconds on one core of an AMD EPYC.
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from petgate.cohort.check import check_cohort
from petgate.cohort.manifest import Scan, write_cohort
from petgate.imaging.body import AIR_HU, body_from_pet, organs_from_ct
from petgate.imaging.labels import Organ
from petgate.imaging.nifti import write_nifti
from petgate.imaging.read import read_ct, read_pet
from petgate.imaging.volume import Volume, resample
from petgate.quantify.outline import box_around
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner

SUITE = Path(__file__).parents[1] / "evaluation" / "suites" / "cohort.yaml"
SCANNERS = (Scanner(96, 5.5, 6.5), Scanner(128, 4.69, 3.27, counts_per_kbq=900))
AXES = ("left-right", "front-back", "head-foot")
SHIFTS_MM = (5, 12, 20, 40)
Random = np.random.Generator


@dataclass(frozen=True)
class Exam:
    """Arrays are (x, y, z) on one grid. `check` outlines the body on the CT unless there are `organs`."""

    pet: np.ndarray
    ct: np.ndarray
    body: np.ndarray
    spacing_mm: np.ndarray
    organs: np.ndarray | None = None
    lesions: np.ndarray | None = None

    def volume(self, array: np.ndarray) -> Volume:
        return Volume(np.ascontiguousarray(array), np.diag([*self.spacing_mm, 1]))

    def voxels(self, mm: float, axis: int) -> int:
        return max(round(mm / self.spacing_mm[axis]), 1)

    def changed(self, change: Callable[[np.ndarray], np.ndarray], *names: str) -> "Exam":
        arrays = {name: getattr(self, name) for name in names}
        return replace(self, **{name: change(array) for name, array in arrays.items() if array is not None})

    def with_solid(self, solid: np.ndarray) -> "Exam":
        """Something dense and cold that touches the patient, and so joins the body's outline."""
        solid = solid & ~self.body
        organs = None if self.organs is None else np.where(solid, np.uint8(Organ.REST), self.organs)
        return replace(self, ct=np.where(solid, 0, self.ct), organs=organs)


def part(exam: Exam, name: str, random: Random) -> slice:
    """The slices of a shorter scan."""
    slices = exam.pet.shape[2]
    if name == "whole":
        return slice(0, slices)
    length = min(exam.voxels(random.uniform(*{"top": (160, 340), "any": (160, 450)}[name]), 2), slices)
    start = slices - length if name == "top" else random.integers(slices - length + 1)
    return slice(start, start + length)


def cut(exam: Exam, slices: slice) -> Exam:
    return exam.changed(lambda array: array[:, :, slices], "pet", "ct", "body", "organs", "lesions")


def hot_tumour(exam: Exam, random: Random) -> Exam:
    """SUV 15 to 60 and 3 to 8 cm wide, just under the skin."""
    depth_mm, radius_mm = ndimage.distance_transform_edt(exam.body, exam.spacing_mm), random.uniform(15, 40)
    centre = random.choice(np.argwhere(exam.body & (np.abs(depth_mm - min(radius_mm, depth_mm.max())) < 6)))
    offsets_mm = (np.moveaxis(np.indices(exam.pet.shape), 0, -1) - centre) * exam.spacing_mm
    tumour = (np.linalg.norm(offsets_mm, axis=-1) < radius_mm) & exam.body
    uptake = ndimage.gaussian_filter(np.float32(random.uniform(15, 60)) * tumour, 3.5 / exam.spacing_mm)
    return replace(exam, pet=exam.pet + uptake)


def _layer(exam: Exam, mm: float, side: int) -> np.ndarray:
    """So thick, on the patient's front (1) or back (-1)."""
    return np.any([np.roll(exam.body, side * n, 1) for n in range(1, exam.voxels(mm, 1) + 1)], axis=0)


def head_rest(exam: Exam, random: Random) -> Exam:
    """1 to 3 cm thick, moulded to the back of the scan's top 15 to 30 cm."""
    rest = _layer(exam, random.uniform(10, 30), -1)
    rest[:, :, : -exam.voxels(random.uniform(150, 300), 2)] = False
    return exam.with_solid(rest)


def table(exam: Exam, random: Random) -> Exam:
    """A solid board 1.5 to 4 cm thick, pressed against the back."""
    top, board = np.flatnonzero(exam.body.any(axis=(0, 2)))[0] + 1, np.zeros_like(exam.body)
    edge = max(len(board) // 2 - exam.voxels(220, 0), 1)
    board[edge:-edge, max(top - exam.voxels(random.uniform(15, 40), 1), 0) : top + 1] = True
    return exam.with_solid(board)


def blanket(exam: Exam, random: Random) -> Exam:
    """Or a bolus, or a mask: 0.5 to 2 cm, on the front."""
    return exam.with_solid(_layer(exam, random.uniform(5, 20), 1))


def _only(exam: Exam, kept: np.ndarray) -> Exam:
    return replace(exam, ct=np.where(kept, exam.ct, AIR_HU)).changed(lambda organs: organs * kept, "organs")


def narrow_ct(exam: Exam, random: Random) -> Exam:
    """A field of view of 30 to 45 cm, which cuts off arms and shoulders."""
    x, y = (np.indices(exam.pet.shape[:2]).T - np.divide(exam.pet.shape[:2], 2)).T
    kept = np.hypot(x, y) * exam.spacing_mm[0] < random.uniform(150, 225)
    return _only(exam, kept[:, :, None])


def short_ct(exam: Exam, random: Random) -> Exam:
    """It covers 40 to 80% of the PET's length."""
    z, share = np.linspace(0, 1, exam.pet.shape[2]), random.uniform(0.4, 0.8)
    start = random.uniform(0, 1 - share)
    return _only(exam, (z >= start) & (z <= start + share))


def moved_arms(exam: Exam, random: Random) -> Exam:
    """Whatever lies over 15 cm from the midline has moved 1.5 to 4 cm forwards since the CT."""
    x = np.arange(len(exam.pet)) - np.nonzero(exam.body)[0].mean()
    arms = (np.abs(x) * exam.spacing_mm[0] > 150)[:, None, None]
    return replace(
        exam, pet=np.where(arms, np.roll(exam.pet, exam.voxels(random.uniform(15, 40), 1), 1), exam.pet)
    )


def deep_breath(exam: Exam, random: Random) -> Exam:
    """In the CT the lungs reach 1 to 2.5 cm further down."""
    lungs = (organs_from_ct(exam.volume(exam.ct)) if exam.organs is None else exam.organs) == Organ.LUNG
    deeper = ndimage.shift(lungs, (0, 0, -exam.voxels(random.uniform(10, 25), 2)), order=0)
    deeper &= ndimage.binary_erosion(exam.body, np.ones((5, 5, 1)))
    breathed = exam.changed(lambda organs: np.where(deeper, np.uint8(Organ.LUNG), organs), "organs")
    return replace(breathed, ct=np.where(deeper, -800, exam.ct))


def resolved_lesions(exam: Exam, random: Random) -> Exam:
    """One to three spheres of 1.5 to 4 cm are still drawn where nothing is left to see."""
    lesions, quiet = np.zeros(exam.pet.shape, np.uint8), ndimage.maximum_filter(exam.pet, 5) < 3
    places = np.argwhere(ndimage.binary_erosion(exam.body, iterations=2) & quiet)
    for number in range(1, random.integers(2, 5) if len(places) else 0):
        offsets_mm = (np.moveaxis(np.indices(lesions.shape), 0, -1) - random.choice(places)) * exam.spacing_mm
        lesions[(np.linalg.norm(offsets_mm, axis=-1) < random.uniform(7.5, 20)) & exam.body] = number
    return replace(exam, lesions=lesions)


def several(exam: Exam, random: Random) -> Exam:
    """A head rest and a hot tumour, and one more."""
    another = (table, blanket, narrow_ct, short_ct, moved_arms)[random.integers(5)]
    return another(head_rest(hot_tumour(exam, random), random), random)


def nothing(exam: Exam, random: Random) -> Exam:
    return exam


NUISANCES = (
    *(nothing, hot_tumour, head_rest, table, blanket, narrow_ct, short_ct),
    *(moved_arms, deep_breath, several, resolved_lesions),
)


def shifted(exam: Exam, axis: int, mm: float, *names: str) -> Exam:
    """A CT by just that much, and a mask by the nearest whole number of voxels."""
    by = np.eye(3)[axis] * mm / exam.spacing_mm
    return exam.changed(
        lambda a: ndimage.shift(a, by, order=int(a.dtype.kind == "f"), mode="nearest"), *names
    )


def swapped(exam: Exam, other: Exam) -> Exam:
    """With another patient's CT and organs, laid as well as their centres allow."""
    scale = exam.spacing_mm / other.spacing_mm
    offset = np.argwhere(other.body).mean(axis=0) - scale * np.argwhere(exam.body).mean(axis=0)
    theirs = replace(exam, ct=other.ct, organs=None if exam.organs is None else other.organs)
    return theirs.changed(
        lambda a: ndimage.affine_transform(a, scale, offset, exam.pet.shape, order=0, mode="nearest"),
        "ct",
        "organs",
    )


def cases(full: Exam, other: Exam | None, random: Random) -> Iterator[tuple[str, str, Exam]]:
    """Each with the row and the column that it counts for."""

    def either() -> Exam:
        return full if random.random() < 0.5 else replace(full, organs=None)

    for nuisance in NUISANCES:
        for name in ("whole", "top", "any"):
            yield (
                nuisance.__name__.replace("_", " "),
                name,
                nuisance(cut(either(), part(full, name, random)), random),
            )
    for axis, direction in enumerate(AXES):
        for length in ("whole", "part"):
            faults = {f"shifted {mm} mm": mm * random.choice([-1, 1]) for mm in SHIFTS_MM} | {"flipped": None}
            for fault, mm in faults.items():
                exam = replace(either(), lesions=None)
                slices = part(full, "whole" if length == "whole" else random.choice(["top", "any"]), random)
                if mm:
                    exam = cut(shifted(exam, axis, mm, "ct", "organs"), slices)
                else:
                    exam = cut(exam, slices).changed(lambda a, axis=axis: np.flip(a, axis), "ct", "organs")
                yield fault, f"{direction}, {length}", exam
        for mm in (20, None) if full.lesions is not None else ():
            for length in ("whole", "part"):
                exam = cut(either(), part(full, "whole" if length == "whole" else "any", random))
                flipped = exam.changed(lambda a, axis=axis: np.flip(a, axis), "lesions")
                if exam.lesions.any():
                    fault = f"lesions shifted {mm} mm" if mm else "lesions flipped"
                    yield (
                        fault,
                        f"{direction}, {length}",
                        shifted(exam, axis, mm, "lesions") if mm else flipped,
                    )
    for name in ("whole", "top", "any") if other else ():
        yield (
            "another patient's",
            name,
            cut(swapped(replace(either(), lesions=None), other), part(full, name, random)),
        )


def refusals(exams: list[Exam]) -> tuple[list[str], float]:
    """What `check` has against each, and the processor seconds that it took."""
    with tempfile.TemporaryDirectory() as folder:
        scans = []
        for number, exam in enumerate(exams):
            arrays = {"ac": exam.pet, "lesions": exam.lesions}
            arrays |= {"ct": exam.ct.astype(np.int16)} if exam.organs is None else {"organs": exam.organs}
            paths = {
                name: Path(folder, f"{number}-{name}.nii") for name in arrays if arrays[name] is not None
            }
            for name, path in paths.items():
                write_nifti(exam.volume(arrays[name]), path)
            scans.append(Scan(f"p{number}", **paths))
        write_cohort(Path(folder, "cohort.csv"), scans)
        start = time.process_time()
        errors = check_cohort(Path(folder, "cohort.csv"), SUITE).errors
        seconds = time.process_time() - start
    causes = [""] * len(exams)
    for error in errors:
        if "duplicate" not in error.cause:  # as parts of one exam are
            causes[error.line - 2] = error.cause
    return causes, seconds


def trimmed(exam: Exam) -> Exam:
    """Less most of the air, which only costs time. The middle stays where it is, and so does a flip."""
    box = box_around(exam.body, [exam.voxels(45, 0), exam.voxels(45, 1), 0])
    x, y = (
        max(min(side.start, size - side.stop), 0) for side, size in zip(box[:2], exam.pet.shape, strict=False)
    )
    return exam.changed(
        lambda a: a[x : len(a) - x, y : a.shape[1] - y], "pet", "ct", "body", "organs", "lesions"
    )


def simulated(number: int, seed: int) -> Exam:
    one = simulate_exam((seed, number), 1, SCANNERS[number % 4 == 3])
    ct = one.ct.astype(np.float32)
    return trimmed(Exam(one.ac, ct, one.organs > 0, np.array(one.spacing_mm), one.organs, one.lesions))


def real(folder: Path) -> Exam:
    pet = read_pet(folder / "PET_AC")
    if (folder / "CT").exists():
        ct = resample(read_ct(folder / "CT"), pet, outside=AIR_HU)
    else:
        ct = pet.with_array(np.where(body_from_pet(pet), np.float32(0), np.float32(AIR_HU)))
    return trimmed(Exam(pet.array, ct.array, organs_from_ct(ct) > 0, np.array(pet.spacing_mm)))


def show(title: str, counts: dict[tuple[str, str], list[bool]], wanted: Callable[[str], bool]) -> None:
    cells = {key: found for key, found in counts.items() if wanted(key[0])}
    rows, columns = (list(dict.fromkeys(key[side] for key in cells)) for side in (0, 1))
    print(f"\n| {title} | {' | '.join(columns)} | all |\n|{'---|' * (len(columns) + 2)}")
    for row in rows:
        found = [cells.get((row, column), []) for column in columns]
        found.append([one for cell in found for one in cell])
        print(f"| {row} | " + " | ".join(f"{sum(cell)}/{len(cell)}" if cell else "" for cell in found) + " |")


def main(folder: Path | None, count: int = 10, seed: int = 300) -> None:
    exam = real(folder) if folder else simulated(count, seed)
    refused, total_s = defaultdict(list), 0.0
    for number in range(count):
        exam, other = (exam, None) if folder else (simulated(number, seed), exam)
        rows, columns, exams = zip(*cases(exam, other, np.random.default_rng([seed, number])), strict=True)
        causes, seconds = refusals(list(exams))
        total_s += seconds
        for row, column, cause in zip(rows, columns, causes, strict=True):
            refused[row, column].append(bool(cause))
            if cause and row.replace(" ", "_") in (one.__name__ for one in NUISANCES):
                print(f"False alarm in round {number} ({row}, {column}): {cause}", file=sys.stderr)
    aligned = [one.__name__.replace("_", " ") for one in NUISANCES]
    show("Aligned, yet refused", refused, lambda row: row in aligned)
    show("Misplaced, and refused", refused, lambda row: row not in (*aligned, "another patient's"))
    if not folder:
        show("Refused", refused, lambda row: row == "another patient's")
    print(f"\n{total_s / sum(map(len, refused.values())):.3f} processor seconds a case")


if __name__ == "__main__":
    if sys.argv[1] == "real":
        main(Path(sys.argv[2]), *map(int, sys.argv[3:]))
    else:
        main(None, *map(int, sys.argv[2:]))
