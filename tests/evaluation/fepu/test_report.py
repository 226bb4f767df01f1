import numpy as np
import phantoms
from drawn import blobs, label_positions, pixels
from evaluations import evaluation_on, save_holdout

from petgate.cohort.manifest import Scan
from petgate.cohort.study import Study
from petgate.evaluation.fepu.figures import draw_projection
from petgate.evaluation.fepu.gallery import ProjectionGallery
from petgate.evaluation.fepu.rules import GATE
from petgate.evaluation.fepu.scoring import RegionScorer
from petgate.evaluation.figures import style
from petgate.imaging.labels import Label
from petgate.imaging.volume import Volume
from petgate.models.fepu.classifier import Classification
from petgate.models.fepu.images import Images
from petgate.models.fepu.kind import FepuRecipe
from petgate.models.fepu.model import Labelling, Survey
from petgate.models.fepu.reference import Reference
from petgate.models.fepu.regions import Region
from petgate.models.model import Prediction

POLICY = GATE.read_policy(phantoms.ROOT / "evaluation" / "fepu.yaml")


def labelled(line, lesion=Label.OTHER, kidney=Label.KIDNEY_LEFT, patient="a"):
    """A lesion at the patient's right, front and head, and the left kidney at the opposite corner."""
    shape = (40, 30, 30)
    organs, lesions = np.ones(shape, int), np.zeros(shape, int)
    lesions[26:36, 18:28, 22:27], organs[4:14, 2:12, 3:8] = 1, 5
    pet = np.where((lesions > 0) | (organs == 5), 9.0, 1.0)
    images = Images(pet, None, None, pet > 0, (4.0, 4.0, 8.0), (slice(None),) * 3)
    volume = Volume(pet, np.diag([4.0, 4, 8, 1]))
    study = Study(Scan(patient, line=line), volume, None, organs.astype(np.uint16), lesions.astype(np.uint16))
    regions = [Region(np.nonzero(mask), n, n, False) for n, mask in enumerate((lesions, organs == 5))]
    survey = Survey(images, None, Reference("given", 4, 2), regions, sure=False)
    labelling = Labelling(survey, [Classification(lesion, 1.0), Classification(kidney, 1.0)], FepuRecipe())
    return study, Prediction(labelling.paint(shape), labelling)


def gallery_of(study, prediction):
    scorer = RegionScorer(study, POLICY.limits)
    return scorer.gallery(prediction, scorer.score(prediction))


def report_of(study, prediction, folder):
    return evaluation_on(save_holdout([study], folder, "fepu"), [prediction], POLICY).report()


def test_a_lesion_at_the_patients_right_front_and_head_is_projected_there_and_square():
    with style():
        figure = draw_projection(gallery_of(*labelled(2)).projections[0])
        shown = pixels(figure)
    for image, (near, far) in zip(figure.axes[0].images, ("RL", "RL", "AP", "AP"), strict=True):
        [(across, down, width, height)] = blobs(shown, image, lambda rgb: rgb[..., 0] > rgb[..., 2] + 100)
        assert (across < 0.3, down < 0.3, abs(width - height) <= 2) == (True, True, True)
        assert label_positions(image) == {near: 0, far: 1}


def test_a_hidden_lesion_outranks_a_missed_organ_which_outranks_a_right_scan():
    scans = [labelled(2), labelled(3, kidney=Label.OTHER), labelled(4), labelled(5, lesion=Label.HEART)]
    galleries = [gallery_of(*scan) for scan in scans]
    assert [one.line for one in sum(galleries, ProjectionGallery()).projections] == [5, 3, 2]
    [projection] = galleries[3].projections
    assert projection.hidden == projection.wrong["selective"] == [(30.5, 22.5, 24)]


def test_the_page_shows_the_hidden_lesion_and_keeps_an_id_as_text(page, tmp_path):
    page.set_content(report_of(*labelled(2, lesion=Label.HEART, patient="<b>x</b>"), tmp_path))
    assert "Known lesions are missing" in page.inner_text("#why")
    assert "<b>x</b>" in page.inner_text("#worst-1 figcaption")
    assert page.inner_text("#hidden tr:has-text('<b>x</b>')").split()[-1] == "heart"
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 1000)") == [True] * 3


def test_a_hold_out_with_no_region_still_gets_a_report(tmp_path):
    study, _ = labelled(2)
    assert "Some scans could not be labelled" in report_of(study, None, tmp_path)
