"""Each rule of the default policy, at and just past its limit, with every other rule met."""

import numpy as np
import pandas as pd
import pytest
from phantoms import ROOT
from sklearn.metrics import balanced_accuracy_score

from petgate.cohort.leakage import Overlap
from petgate.cohort.manifest import Scan
from petgate.cohort.study import Study
from petgate.evaluation.comparison import where_worse
from petgate.evaluation.fepu.rules import GATE
from petgate.evaluation.fepu.scoring import WORDS, RegionScore, RegionScorer, RegionScores, confusion
from petgate.evaluation.fepu.task import TASK
from petgate.imaging.labels import Label, Organ
from petgate.imaging.volume import Volume
from petgate.models.fepu.classifier import Classification
from petgate.models.fepu.images import Images
from petgate.models.fepu.kind import FepuRecipe
from petgate.models.fepu.model import Labelling, Survey
from petgate.models.fepu.reference import Reference
from petgate.models.fepu.regions import Region
from petgate.models.model import Prediction

LIMITS = GATE.read_policy(ROOT / "evaluation" / "fepu.yaml").limits
SIZES = {"other": 100, "brain": 20, "bladder": 20, "heart": 20, "kidney_left": 120, "kidney_right": 120}


def scores(wrong=(), sizes=(), patients=5, lesions=100, hidden=0, labelled=True, **overlap):
    """400 regions, of which `wrong` says how many of each class are mislabelled."""
    wrong = dict(wrong)
    regions = [
        {
            "truth": truth,
            "label": truth if n >= wrong.get(truth, 0) else "heart" if truth == "other" else "other",
        }
        for truth, size in (SIZES | dict(sizes)).items()
        for n in range(size)
    ]
    counts = {"regions": len(regions), "wrong": sum(wrong.values()), "other": SIZES["other"]}
    counts |= {"other_called_organ": wrong.get("other", 0), "lesions": lesions, "lesions_hidden": hidden}
    scans = [RegionScore({"patient": "0", "line": 2, "labelled": labelled} | counts, regions, [{}] * lesions)]
    for n in range(1, patients):
        scans.append(
            RegionScore(
                {"patient": str(n), "line": n + 2, "labelled": True} | dict.fromkeys(counts, 0), [], []
            )
        )
    return RegionScores.collect(
        scans, LIMITS, Overlap(**{"shared_patients": (), "shared_images": ()} | overlap)
    )


@pytest.mark.parametrize(
    ("name", "verdict", "within", "beyond"),
    [
        ("accuracy", "fail", {"wrong": {"kidney_left": 40}}, {"wrong": {"kidney_left": 41}}),
        ("balanced accuracy", "fail", {"wrong": {"heart": 18}}, {"wrong": {"heart": 19}}),
        ("other called an organ", "fail", {"wrong": {"other": 7}}, {"wrong": {"other": 8}}),
        ("lesions hidden", "fail", {"hidden": 5}, {"hidden": 6}),
        ("patients", "insufficient", {"patients": 5}, {"patients": 4}),
        ("heart regions", "insufficient", {"sizes": {"heart": 10}}, {"sizes": {"heart": 9}}),
        ("brain regions", "insufficient", {}, {"sizes": {"brain": 0}}),
        ("lesions above the threshold", "insufficient", {"lesions": 10}, {"lesions": 0}),
        ("scans without labels", "fail", {}, {"labelled": False}),
        ("scans of a training patient", "fail", {}, {"shared_patients": (2,)}),
        ("copies of a training image", "fail", {}, {"shared_images": (2,)}),
        ("copies of another hold-out image", "fail", {}, {"repeated": (3,)}),
    ],
)
def test_each_rule_alone_refuses_what_is_past_its_limit(name, verdict, within, beyond):
    assert GATE.decide(scores(**within)).verdict == "pass"
    decision = GATE.decide(scores(**beyond))
    assert (decision.verdict, [c.name for c in decision.checks if c.outcome != "pass"]) == (verdict, [name])


def test_too_little_evidence_says_how_many_patients_would_do():
    assert GATE.decide(scores(sizes={"bladder": 4})).patients_needed == 13


def test_balanced_accuracy_is_scikit_learns():
    truths, labels = np.random.default_rng(0).choice(WORDS, (2, 200), p=[0.5, 0.1, 0.1, 0.1, 0.1, 0.1])
    assert confusion(truths, labels).balanced_accuracy == pytest.approx(
        100 * balanced_accuracy_score(truths, labels)
    )


@pytest.mark.parametrize(
    ("given", "threshold_suv", "hidden_as"),
    [
        (Label.OTHER, 4, None),
        (Label.BONE, 4, None),
        (Label.HEART, 4, "heart"),
        (None, 4, "nothing"),
        (None, 20, "nothing"),
    ],
)
def test_a_lesion_is_hidden_whatever_step_lost_it(given, threshold_suv, hidden_as):
    """The liver's SUV is 2, so the true threshold is 3: lesion 1 is above it, and lesion 2 is not."""
    pet, organs, lesions = np.full((30, 12, 12), 2.0), np.ones((30, 12, 12), int), np.zeros((30, 12, 12), int)
    organs[:12], lesions[15:19, 4:8, 4:8], lesions[24:26, 4:6, 4:6] = 7, 1, 2
    organs[28:, 10:, 10:] = Organ.BLADDER
    pet[lesions == 1] = 9
    images = Images(pet, None, None, pet > 0, (4.0, 4.0, 4.0), (slice(None),) * 3)
    study = Study(Scan("a"), Volume(pet, np.diag([4.0, 4, 4, 1])), None, organs, lesions)
    regions = [Region(np.nonzero(lesions == 1), 1, 1, given == Label.BONE)] if given else []
    survey = Survey(images, None, Reference("given", threshold_suv, 2), regions, sure=False)
    labelling = Labelling(survey, [Classification(given, 1.0)] * len(regions), FepuRecipe())
    score = RegionScorer(study, LIMITS).score(Prediction(labelling.paint(pet.shape), labelling))
    assert [(row["lesion"], row["hidden_as"]) for row in score.lesions] == [(1, hidden_as)]
    assert (score.scan["lesions_hidden"], score.scan["other_called_organ"]) == (
        bool(hidden_as),
        given == Label.HEART,
    )


def test_a_challenger_is_worse_only_if_it_is_so_across_patients():
    champion = pd.DataFrame({"patient": list("abcdefgh"), "wrong": [0, 1] * 4, "regions": 40, "other": 20})
    champion = champion.assign(other_called_organ=0, lesions_hidden=0, lesions=[0, *[4] * 7])
    everywhere = champion.assign(wrong=[3, 3, 2, 4, 3, 3, 2, 5])
    assert [finding.split(" is ")[0] for finding in where_worse(TASK, everywhere, champion)] == [
        "the share of regions labelled wrongly"
    ]
    assert not where_worse(TASK, champion, everywhere)
    assert not where_worse(TASK, champion.assign(wrong=[20, 1, 0, 1, 0, 1, 0, 1]), champion)
