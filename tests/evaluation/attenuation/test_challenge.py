import numpy as np
import phantoms

from petgate.evaluation.attenuation.challenge import where_worse

STUDIES = phantoms.holdout(10)


def metrics(gain=1.0, noise=0.0, seed=0):
    def predict(image, study):
        return image * np.random.default_rng([seed, study.scan.line]).normal(gain, noise, image.shape)

    return phantoms.scores_of(STUDIES, predict).metrics


def test_a_larger_bias_of_either_sign_is_worse_and_a_smaller_is_not():
    assert "body |ME| is 3% against 1%" in where_worse(metrics(0.97), metrics(1.01))[0]
    assert where_worse(metrics(1.01), metrics(0.97)) == []


def test_more_noise_is_worse():
    assert any("lesion NMSE" in finding for finding in where_worse(metrics(noise=0.02), metrics(noise=0.01)))


def test_equals_are_not_told_apart():
    assert where_worse(metrics(), metrics()) == []
    assert where_worse(metrics(noise=0.02, seed=1), metrics(noise=0.02, seed=2)) == []
