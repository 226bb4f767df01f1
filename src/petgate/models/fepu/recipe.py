"""The settings of a FEPU model."""

from pydantic import Field, PositiveFloat

from petgate.settings import Record


class Recipe(Record):
    atlases: int = Field(5, ge=1, le=30)
    #: The size of each codebook of HOG descriptors; fewer if the training set has few.
    words: int = Field(1500, ge=2, le=10_000)
    #: Folds by patient, which choose C, gamma and both levels of weights.
    folds: int = Field(4, ge=2, le=20)
    costs: tuple[PositiveFloat, ...] = Field((5.0, 30.0), min_length=1)
    #: As multiples of one over the mean squared distance between two regions' features.
    gammas: tuple[PositiveFloat, ...] = Field((1.5, 4.0), min_length=1)
    #: A region is called an organ only with at least this probability.
    least_probability: float = Field(0.65, ge=0, lt=1)
