"""A labelled scan as a table of regions, and the tumour burden that is left without the organs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine

from petgate.imaging.labels import ORGANS, SUSPECT, Label
from petgate.imaging.volume import Volume
from petgate.models.fepu.images import Reals
from petgate.models.fepu.model import Labelling
from petgate.models.fepu.regions import Region
from petgate.quantify.lesion import Lesion, peak_kernel
from petgate.quantify.outline import Spacing


@dataclass(frozen=True)
class Finding:
    region: int
    label: str
    probability: float  # NaN where the classifier was not asked
    flag: str  # why a reader should look at it
    volume_ml: float
    suvmax: float
    suvmean: float
    suvpeak: float
    sulpeak: float  # NaN without weight, height and sex
    tlg: float  # total lesion glycolysis: mean SUVbw × mL
    in_tumour_volume: bool
    cluster: int  # regions of one cluster touch
    source: str
    #: The hottest voxel, in the scanner's coordinates: to the right, front and head.
    x_mm: float
    y_mm: float
    z_mm: float


def list_findings(labelling: Labelling, pet: Volume, sul_per_suv: float | None) -> list[Finding]:
    """Suspect regions first, each kind by falling glycolysis.

    Args:
        labelling: Of `pet`.
        pet: SUVbw, as the model was given it.
        sul_per_suv: Lean mass over weight, if known.
    """
    survey = labelling.survey
    images, corner = survey.images, [span.start or 0 for span in survey.images.box]
    pairs = list(zip(survey.regions, labelling.classifications, strict=True))
    pairs.sort(key=lambda pair: (pair[1].label not in SUSPECT, -images.pet[pair[0].voxels].sum()))
    organs = [
        (region, classification.label) for region, classification in pairs if classification.label in ORGANS
    ]
    hosts = {region.focus: (label, images.pet[region.voxels].max()) for region, label in organs}
    neighbours = {region.cluster: label for region, label in reversed(organs)}
    # A peak's sphere must not take in the bladder next door.
    without_organs = images.pet.copy()
    for region, _ in organs:
        without_organs[region.voxels] = survey.reference.threshold_suv
    findings = []
    for number, (region, classification) in enumerate(pairs, 1):
        suv = images.pet[region.voxels].astype(np.float64)
        # The skull around a brain is over the threshold by blur alone: it has no peak of its own.
        host, host_suv = hosts.get(region.focus, (Label.OTHER, 0.0))
        spill = region.in_bone and suv.max() < host_suv
        if spill:
            flag = f"spill-over from {host.word}"
        elif classification.doubted:
            flag = f"doubtful: may be {classification.doubted.word}"
        elif classification.label in SUSPECT and region.cluster in neighbours:
            flag = f"touches {neighbours[region.cluster].word}"
        else:
            flag = "not classified" if survey.frame is None and not region.in_bone else ""
        peak = _suvpeak(
            without_organs if classification.label in SUSPECT else images.pet, images.spacing_mm, region
        )
        x, y, z = apply_affine(pet.affine, np.transpose(region.voxels)[suv.argmax()] + corner).tolist()
        findings.append(
            Finding(
                region=number,
                label=classification.label.word,
                probability=classification.probability,
                flag=flag,
                volume_ml=suv.size * pet.voxel_ml,
                suvmax=float(suv.max()),
                suvmean=float(suv.mean()),
                suvpeak=peak,
                sulpeak=peak * (sul_per_suv or math.nan),
                tlg=float(suv.sum()) * pet.voxel_ml,
                in_tumour_volume=classification.label in SUSPECT and not spill,
                cluster=region.cluster,
                source=classification.source or "",
                x_mm=x,
                y_mm=y,
                z_mm=z,
            )
        )
    return findings


def burden(findings: Sequence[Finding]) -> tuple[float, float]:
    """Volume in mL and glycolysis of all that is not an organ. Ureters, bowel and brown fat are in it."""
    suspect = [finding for finding in findings if finding.in_tumour_volume]
    return math.fsum(f.volume_ml for f in suspect), math.fsum(f.tlg for f in suspect)


def _suvpeak(pet: Reals, spacing_mm: Spacing, region: Region) -> float:
    room = [side // 2 for side in peak_kernel(spacing_mm).shape]
    box = tuple(slice(max(a.min() - n, 0), a.max() + n + 1) for a, n in zip(region.voxels, room, strict=True))
    mask = np.zeros(pet[box].shape, bool)
    mask[tuple(axis - span.start for axis, span in zip(region.voxels, box, strict=True))] = True
    return Lesion(box, mask, np.zeros_like(mask), spacing_mm).measure(pet).suvpeak
