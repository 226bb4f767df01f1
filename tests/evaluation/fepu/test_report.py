from dataclasses import replace

import numpy as np
import phantoms
from drawn import blobs, label_positions, pixels

from petgate.cohort.manifest import Scan
from petgate.evaluation.drawing import style
from petgate.evaluation.fepu.exams import Exam
from petgate.evaluation.fepu.figures import draw_projection
from petgate.evaluation.fepu.gallery import worst
from petgate.evaluation.fepu.harness import conclude, examine
from petgate.evaluation.fepu.limits import Rules
from petgate.evaluation.holdout import Holdout
from petgate.evaluation.policy import read_policy
from petgate.evaluation.trial import Trial
from petgate.imaging.volume import Volume
from petgate.models.fepu.classifier import Decision
from petgate.models.fepu.images import Images
from petgate.models.fepu.labels import Label
from petgate.models.fepu.model import Labelling
from petgate.models.fepu.recipe import Recipe
from petgate.models.fepu.reference import Reference
from petgate.models.fepu.regions import Region
from petgate.models.fepu.survey import Survey
from petgate.models.fepu.truth import Truth

POLICY = read_policy(phantoms.ROOT / "evaluation" / "fepu.yaml", Rules)


def examined(line, lesion=Label.OTHER, kidney=Label.KIDNEY_LEFT, patient="a"):
    """A lesion at the patient's right, front and head, and the left kidney at the opposite corner."""
    shape = (40, 30, 30)
    organs, lesions = np.ones(shape, int), np.zeros(shape, int)
    lesions[26:36, 18:28, 22:27], organs[4:14, 2:12, 3:8] = 1, 5
    pet = np.where((lesions > 0) | (organs == 5), 9.0, 1.0)
    images = Images(pet, None, None, pet > 0, (4.0, 4.0, 8.0), (slice(None),) * 3)
    volume = Volume(pet, np.diag([4.0, 4, 8, 1]))
    exam = Exam(Scan(patient, line=line), volume, images, organs, Truth.of(None, organs, lesions))
    regions = [Region(np.nonzero(mask), n, n, False) for n, mask in enumerate((lesions, organs == 5))]
    survey = Survey(images, None, Reference("given", 4, 2), regions, sure=False)
    return examine(exam, Labelling(survey, [Decision(lesion, 1.0), Decision(kidney, 1.0)]), line)


def report_of(*scans):
    trial = Trial.of("fepu", "", None, Holdout(tuple(scan.sketched[0] for scan in scans)), POLICY)
    return conclude(trial, Recipe(), scans).report()


def test_a_lesion_at_the_patients_right_front_and_head_is_projected_there_and_square():
    with style():
        figure = draw_projection(examined(2).projection)
        shown = pixels(figure)
    for image, (near, far) in zip(figure.axes[0].images, ("RL", "RL", "AP", "AP"), strict=True):
        [(across, down, width, height)] = blobs(shown, image, lambda rgb: rgb[..., 0] > rgb[..., 2] + 100)
        assert (across < 0.3, down < 0.3, abs(width - height) <= 2) == (True, True, True)
        assert label_positions(image) == {near: 0, far: 1}


def test_a_hidden_lesion_outranks_a_missed_organ_which_outranks_a_right_scan():
    scans = [examined(2), examined(3, kidney=Label.OTHER), examined(4), examined(5, lesion=Label.HEART)]
    assert [one.line for one in worst(scan.projection for scan in scans)] == [5, 3, 2]
    assert scans[3].projection.hidden == scans[3].projection.wrong["selective"] == [(30.5, 22.5, 24)]


def test_the_page_shows_the_hidden_lesion_and_keeps_an_id_as_text(page):
    page.set_content(report_of(examined(2, lesion=Label.HEART, patient="<b>x</b>")))
    assert "Known lesions are missing" in page.inner_text("#why")
    assert "<b>x</b>" in page.inner_text("#worst-1 figcaption")
    assert page.inner_text("tr:has-text('<b>x</b>')").split()[-1] == "heart"
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 1000)") == [True] * 3


def test_a_hold_out_with_no_region_still_gets_a_report():
    scan = examined(2)
    score = replace(scan.score, scan=scan.score.scan | {"labelled": False}, regions=[])
    assert "Some scans could not be labelled" in report_of(replace(scan, score=score, projection=None))
