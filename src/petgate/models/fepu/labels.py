"""What the numbers in a map of labelled regions mean."""

from enum import IntEnum


class Label(IntEnum):
    """An organ has the same number here as in an organ mask."""

    OTHER = 1
    BRAIN = 2
    HEART = 4
    KIDNEY_LEFT = 5
    KIDNEY_RIGHT = 6
    BLADDER = 8
    BONE = 9

    @property
    def word(self) -> str:
        return self.name.lower()


#: What the classifier chooses among, in the order of every table of scores. Bone is read off the CT.
CLASSES = (Label.OTHER, Label.BRAIN, Label.BLADDER, Label.HEART, Label.KIDNEY_LEFT, Label.KIDNEY_RIGHT)
ORGANS = CLASSES[1:]
#: Where disease must end up.
SUSPECT = (Label.OTHER, Label.BONE)
