import numpy as np
import phantoms
import pytest
from evaluations import evaluation_on, save_holdout
from scipy import stats

from petgate.evaluation.attenuation.task import TASK
from petgate.evaluation.comparison import Comparison, Entrant, where_worse
from petgate.evaluation.tables import short

STUDIES = phantoms.holdout(10)


def metrics(gain=1.0, noise=0.0, seed=0):
    def predict(image, study):
        return image * np.random.default_rng([seed, study.scan.line]).normal(gain, noise, image.shape)

    return phantoms.scores_of(STUDIES, predict).metrics


def test_a_larger_bias_of_either_sign_is_worse_and_a_smaller_is_not():
    assert "body |ME| is 3% against 1%" in where_worse(TASK, metrics(0.97), metrics(1.01))[0]
    assert where_worse(TASK, metrics(1.01), metrics(0.97)) == []


def test_more_noise_is_worse():
    assert any(
        "lesion NMSE" in finding for finding in where_worse(TASK, metrics(noise=0.02), metrics(noise=0.01))
    )


def test_equals_are_not_told_apart():
    assert where_worse(TASK, metrics(), metrics()) == []
    assert where_worse(TASK, metrics(noise=0.02, seed=1), metrics(noise=0.02, seed=2)) == []


@pytest.fixture(scope="module")
def entrant(tmp_path_factory):
    studies = phantoms.holdout(5, visits=2)
    holdout = save_holdout(studies, tmp_path_factory.mktemp("holdout"))

    def with_gains(name, gains):
        images = (one.ac.array * gain for one, gain in zip(studies, gains.flat, strict=True))
        evaluation = evaluation_on(holdout, images, name=name)
        return Entrant(name, evaluation.verdict, evaluation.tables["metrics"], pretrained=False)

    return with_gains


def test_paired_tests_are_scipys_on_each_patients_mean_absolute_error(entrant):
    random = np.random.default_rng(0)
    rough, fine = (random.normal(1, sd, (5, 2)).astype(np.float32) for sd in (0.2, 0.02))
    [((model, other), tests)] = Comparison.of([entrant("rough", rough), entrant("fine", fine)]).tests.items()
    expected = stats.ttest_rel(*(100 * np.abs(1 - gains).mean(axis=1) for gains in (rough, fine)))
    test = tests["liver |ME|"]
    assert (model.name, other.name, test.patients) == ("rough", "fine", 5)
    assert (test.p, test.low, test.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval()), rel=1e-3
    )
    # Seven VOIs of two errors each; the phantom has no brain.
    first = min(tests.values(), key=lambda one: one.p)
    assert first.p_holm == pytest.approx(14 * first.p)


def test_a_model_with_no_finite_prediction_ranks_last_and_is_never_called_different(entrant):
    broken, exact = entrant("broken", np.full(10, np.nan)), entrant("exact", np.ones(10))
    comparison = Comparison.of([broken, exact])
    assert list(comparison.tests) == [(broken, exact)]
    assert {test.shown for test in comparison.tests[broken, exact].values()} == {"–"}
    assert comparison.draw().png.startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("value", "spec", "text"),
    [(3.14159, ".2f", "3.14"), (123.456, ".2f", "123.5"), (-250.4, "+.1f", "-250"), (-4e5, "+.1f", "-4e05")],
)
def test_a_large_figure_loses_decimals_and_not_its_size(value, spec, text):
    assert short(value, spec) == text
