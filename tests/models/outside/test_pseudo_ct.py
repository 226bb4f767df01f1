from dataclasses import dataclass

import numpy as np
import phantoms
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petgate.cohort.leakage import Overlap
from petgate.cohort.manifest import Scan
from petgate.cohort.study import Study
from petgate.evaluation.attenuation.maps import summarise_maps
from petgate.evaluation.attenuation.scoring import VoiScorer, VoiScores
from petgate.imaging.volume import Provenance, Volume
from petgate.models.model import Inputs, Prediction
from petgate.models.physics.given_map import MapModel
from petgate.simulation.exam import simulate_exam
from petgate.tomography.scanner import Scanner, attenuation_map, hounsfield_units


@dataclass
class Fixed:
    image: np.ndarray

    def predict(self, inputs):
        return Prediction(self.image)


@given(st.floats(-1000, 3000))
def test_attenuation_turns_back_into_hounsfield_units(hu):
    assert hounsfield_units(attenuation_map(np.float32([hu]))) == pytest.approx(hu, abs=0.01)


def test_a_maps_error_is_told_apart_from_that_of_the_correction():
    """The pseudo-CT is 100 HU low in the body, and has no bed."""
    exam = simulate_exam((3,), 1, Scanner(48, 11.0, 12.0, tof_ps=380))
    liver = int(np.median(np.nonzero(exam.organs == 7)[2]))
    z, affine = np.s_[..., liver - 6 : liver + 6], np.diag([*exam.spacing_mm, 1])
    nac, ac, ct = (
        Volume(np.float32(image[z]), affine, Provenance(tof=True)) for image in (exam.nac, exam.ac, exam.ct)
    )
    study = Study(Scan("P"), ac, nac, exam.organs[z].astype(np.uint16), 0 * exam.organs[z], ct=ct)
    prediction = MapModel(Fixed(np.where(study.organs > 0, ct.array - 100, -1000)), "ct").predict(Inputs(nac))
    scores = VoiScores.collect(
        [VoiScorer(study, phantoms.DEFAULT.limits).score(prediction)], phantoms.DEFAULT.limits, Overlap()
    )
    maps = summarise_maps(scores)
    assert (maps["liver"].mu_mae_hu, maps["body"].outside_percent) == (pytest.approx(100, abs=0.1), 0)
    # 7% less attenuation along 25 cm of water is a sixth less correction.
    assert 12 < scores.by_patient("liver", "me")[0] < 35
    assert abs(maps["liver"].true_ct_me) < 4
