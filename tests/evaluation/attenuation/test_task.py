import numpy as np
import phantoms
import pytest

from petgate.evaluation.attenuation.task import TASK


def test_patients_count_alike_and_a_scan_that_is_not_finite_is_owned_up_to():
    gains = {("P00", "1"): 0.9, ("P00", "2"): 0.7, ("P01", "1"): 1.0, ("P01", "2"): np.nan}
    scores = phantoms.scores_of(
        phantoms.holdout(2, 2), lambda image, study: image * gains[study.scan.patient, study.scan.visit]
    )
    pooled = TASK.pool(scores)
    # The patients' errors are 20 and 0.
    assert [pooled.figures["liver_me"], pooled.figures["liver_me_sd"]] == pytest.approx(
        [10, 200**0.5], abs=1e-4
    )
    assert pooled.figures["body_psnr"] < 50
    assert (pooled.figures["scans_unscored"], "leave out 1 scans" in pooled.table.note) == (1, True)
