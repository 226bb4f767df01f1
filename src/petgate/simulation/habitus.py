"""The outside of the body: its outline, its fat, and the weight that follows from them."""

from dataclasses import dataclass

import numpy as np

from petgate.simulation.projector import Floats
from petgate.simulation.shapes import Points, Profile, blend

REFERENCE_HEIGHT_MM = 1750.0

#: The trunk and neck under the fat.
_TRUNK: Profile = (
    (-925, 40, 15, -40),
    (-900, 135, 52, -92),
    (-860, 160, 70, -110),
    (-790, 153, 82, -104),
    (-720, 138, 88, -90),
    (-660, 134, 93, -90),
    (-580, 146, 102, -100),
    (-500, 152, 107, -106),
    (-430, 158, 102, -108),
    (-360, 156, 82, -103),
    (-315, 146, 58, -96),
    (-290, 122, 48, -90),
    (-268, 80, 44, -80),
    (-245, 58, 46, -70),
    (-150, 56, 52, -66),
)
#: The space inside the ribs, the abdominal wall and the pelvis.
_CAVITY: Profile = (
    (-885, 25, 25, -45),
    (-840, 55, 54, -65),
    (-780, 85, 67, -55),
    (-720, 112, 73, -45),
    (-660, 117, 78, -60),
    (-600, 128, 86, -77),
    (-540, 133, 89, -84),
    (-470, 131, 88, -87),
    (-400, 121, 76, -84),
    (-350, 102, 50, -73),
    (-318, 72, 24, -55),
    (-298, 35, 2, -30),
)
#: How thick the fat is at each height, against the patient's own figure.
_FAT_HEIGHTS = (-1700, -1200, -960, -840, -700, -540, -380, -260, -120)
_FAT_PATTERN = {
    "M": (0.15, 0.4, 0.7, 0.95, 1.2, 0.8, 0.7, 0.4, 0.15),
    "F": (0.15, 0.55, 1.1, 1.35, 1.1, 0.75, 0.65, 0.35, 0.15),
}
#: The same for the muscle of a brawny trunk, which is thickest about the shoulder blades.
_BRAWN_HEIGHTS, _BRAWN_PATTERN = (-880, -620, -480, -380, -310, -260), (0, 0.2, 0.8, 1, 0.8, 0)
_BELLY_Z, _BELLY_LENGTH_MM = -680.0, 120.0

_LEAN_G_ML, _FAT_G_ML = 1.05, 0.93
#: What the outline counts as flesh but is air in the lungs or fat between the organs.
_LIGHTER_INSIDE_KG = 3.5
_SURVEY_STEP_MM = 20.0


@dataclass(frozen=True)
class Habitus:
    sex: str
    height_cm: float
    #: Width and depth against the reference body's.
    breadth: float
    depth: float
    limb_girth: float
    fat_mm: float
    belly_mm: float
    breast_mm: float
    arms_up: bool
    brawn_mm: float = 0.0

    @property
    def scale(self) -> tuple[float, float, float]:
        """The patient's millimetres for each of the reference body's, on each axis."""
        return (self.breadth, self.depth, 10 * self.height_cm / REFERENCE_HEIGHT_MM)

    def arm(self, raised_mm: float) -> list[tuple[float, float, float]]:
        """The right shoulder, elbow and wrist. `raised_mm` lifts the elbow off the bed."""
        if self.arms_up:
            return [(152, -15, -335), (168, 35 + raised_mm, -45), (30, 25, 130)]
        aside = 0.4 * self.fat_mm
        return [(162, -15, -345), (178 + aside, raised_mm - 15, -650), (150 + aside, 75 + self.fat_mm, -880)]

    def outline(self, points: Points, raised_mm: float = 0.0) -> tuple[Floats, Floats]:
        """Distances to the skin and to the muscle under the fat."""
        right = points.mirrored()
        girth = self.limb_girth
        legs = right.tube([(86, -12, -885), (100, 0, -1260), (85, -25, -1720)], [76 * girth, 52 * girth, 32])
        arms = right.tube(self.arm(raised_mm), [52 * girth, 35 * girth, 25])
        head = blend(
            points.ellipsoid((0, 5, -92), (73, 94, 88)), points.ellipsoid((0, 40, -162), (60, 62, 70)), 15
        )
        trunk = blend(points.column(self._with_belly(_TRUNK)), legs, 12)
        if self.brawn_mm:
            flanks = np.clip(right.x / 140, 0.15, 1) * np.clip(0.7 - points.y / 130, 0.25, 1.1)
            trunk = trunk - self.brawn_mm * points.by_height(_BRAWN_HEIGHTS, _BRAWN_PATTERN) * flanks
        fat_mm = self.fat_mm * points.by_height(_FAT_HEIGHTS, _FAT_PATTERN[self.sex])
        skin = blend(np.minimum(trunk - fat_mm, head - 4), arms - 0.4 * self.fat_mm - 2, 10)
        if self.breast_mm:
            breasts = right.ellipsoid((88, 80 + 0.6 * self.fat_mm, -470), (62, self.breast_mm, 62))
            skin = blend(skin, breasts, 15)
        return skin, np.minimum(np.minimum(trunk, head), arms)

    def cavity(self, points: Points) -> Floats:
        return points.column(self._with_belly(_CAVITY))

    def survey(self) -> tuple[float, float]:
        """The whole body's weight in kg, head to foot, and its furthest reach in mm from the long axis."""
        spans = ((_SURVEY_STEP_MM / 2, 300), (-200, 240), (-1780, 200))  # the right half is enough
        xs, ys, zs = (np.arange(low, high, _SURVEY_STEP_MM, dtype=np.float32) for low, high in spans)
        x, y, z = np.meshgrid(xs, ys, zs, indexing="ij")
        skin, muscle = self.outline(Points(x, y, z))
        body, lean = (float(np.clip(0.5 - d / _SURVEY_STEP_MM, 0, 1).sum()) for d in (skin, muscle))
        cell_l = 2 * _SURVEY_STEP_MM**3 / 1e6
        weight_kg = cell_l * (lean * _LEAN_G_ML + (body - lean) * _FAT_G_ML) - _LIGHTER_INSIDE_KG
        near_skin = np.abs(skin) < _SURVEY_STEP_MM / 2
        reach_mm = (np.hypot(x * self.breadth, y * self.depth) - skin)[near_skin].max()
        return weight_kg * float(np.prod(self.scale)), float(reach_mm)

    def _with_belly(self, profile: Profile) -> Profile:
        bulges = [self.belly_mm * np.exp(-(((row[0] - _BELLY_Z) / _BELLY_LENGTH_MM) ** 2)) for row in profile]
        return [
            (z, half_width + 0.4 * bulge, front + bulge, back)
            for (z, half_width, front, back), bulge in zip(profile, bulges, strict=True)
        ]
