"""What is kept of each scan for the report, and how it is drawn."""

import functools
import operator
import pickle
from dataclasses import replace

import numpy as np
import phantoms
import pytest
from drawn import blobs, label_positions, pixels
from hypothesis import given
from hypothesis import strategies as st

from petgate.evaluation.attenuation.charts import draw_histograms
from petgate.evaluation.attenuation.figures import draw_lesions, draw_scan, focus_strip
from petgate.evaluation.attenuation.gallery import PlaneGallery
from petgate.evaluation.attenuation.scoring import VoiScorer
from petgate.evaluation.figures import SIMULATED, new_figure, png, style
from petgate.imaging.labels import Organ
from petgate.imaging.volume import Volume
from petgate.models.model import Prediction

GAINS = (1.02, 0.7, 1.1, 0.95, 1.2, 0.99)


def gallery_of(study, image):
    scorer, prediction = VoiScorer(study, phantoms.DEFAULT.limits), Prediction(image)
    return scorer.gallery(prediction, scorer.score(prediction))


@functools.cache
def galleries():
    studies = phantoms.holdout(len(GAINS))
    return [gallery_of(one, one.ac.array * gain) for one, gain in zip(studies, GAINS, strict=True)]


def test_a_ball_at_the_patients_right_front_and_head_is_drawn_there_round_and_dark():
    spacing_mm, shape = np.array([2.0, 4.0, 6.0]), (120, 50, 60)
    mm = np.moveaxis(np.indices(shape), 0, -1) * spacing_mm
    ball = np.linalg.norm(mm - (180, 140, 270), axis=-1) < 40
    ac = Volume(np.where(ball, 9, 0.2).astype(np.float32), np.diag([*spacing_mm, 1]))
    study = replace(
        phantoms.study(),
        ac=ac,
        nac=None,
        organs=np.where(ball, Organ.BRAIN, Organ.REST).astype(np.uint16),  # or it would be taken for a face
        lesions=np.zeros(shape, np.uint16),
    )
    prediction = ac.array.copy()
    prediction[90, 35, 45] = 8
    with style():
        figure = draw_scan(gallery_of(study, prediction).scans["body"])
        shown, sheet = pixels(figure), figure.axes[0]
    # The prediction's coronal, sagittal and axial planes, which have no cross drawn on them.
    for image, (near, far) in zip(sheet.images[3:6], ("RL", "AP", "RL"), strict=True):
        [(across, down, width, height)] = blobs(shown, image, lambda rgb: rgb.max(axis=-1) < 10)
        assert (across < 0.4, down < 0.4, width / height) == (True, True, pytest.approx(1, abs=0.1))
        assert label_positions(image) == {near: 0, far: 1}
    for axes in figure.axes[-3:]:
        x, suv = axes.lines[0].get_data()
        assert (x[suv > 5].mean(), -x.min() < x.max()) == (pytest.approx(0, abs=3), True)
    assert [axes.get_xlabel().split()[0] for axes in figure.axes[-3:]] == ["head", "right", "front"]


def test_the_cuts_go_through_what_is_wrong():
    study = phantoms.study()
    prediction = study.ac.array.copy()
    prediction[20:23, 12:15, 34:37], prediction[3, 3, 3] = 8, 20
    prediction[study.organs == 5] *= 0.2
    cuts = gallery_of(study, prediction).scans
    assert (cuts["body"].voxel, cuts["invented"].voxel) == ((3, 3, 3), (21, 13, 35))
    assert study.organs[cuts["organ"].voxel] == study.organs[cuts["erased"].voxel] == 5
    assert cuts["organ"].finding.endswith("the left kidney reads 80.0% low")
    assert cuts["invented"].finding.endswith("3.4 mL")


@given(st.permutations(range(len(GAINS))))
def test_the_worst_scans_and_lesions_are_kept_in_whatever_order_they_come(order):
    total = functools.reduce(operator.add, (galleries()[n] for n in order), PlaneGallery())
    lines = [one.scan.line for one in phantoms.holdout(len(GAINS))]
    assert {kind: cut.line for kind, cut in total.scans.items()} == {"body": lines[1], "organ": lines[1]}
    assert [cut.line for cut in total.lesions] == [lines[1], lines[1], lines[4], lines[4]]
    assert (total.histograms["body"].sum(), total.histograms["lesion"].sum()) == (
        6 * 24 * 16 * 40,
        6 * 2 * 64,
    )


def test_what_is_kept_holds_no_volume_and_does_not_grow_with_the_scans():
    few, many = (sum(galleries() * times, PlaneGallery()) for times in (1, 10))
    assert len(pickle.dumps(many)) < 1.1 * len(pickle.dumps(few))
    planes = [
        plane for cut in (*many.scans.values(), *many.lesions) for p in cut.planes.values() for plane in p
    ]
    assert all(plane.base is None for plane in planes)


def test_a_joint_histogram_has_the_reference_across_and_the_prediction_up():
    study = phantoms.study()
    study = replace(study, ac=study.ac.with_array(np.full(phantoms.SHAPE, 2.0, np.float32)))
    liver = gallery_of(study, study.ac.array / 4).tables()["histograms"].query("voi == 'liver'")
    with style():
        [image] = draw_histograms(liver, False).axes[0].images
    [(row, column)] = np.argwhere(~image.get_array().mask)
    edges = np.logspace(*image.get_extent()[:2], image.get_array().shape[0] + 1)
    assert image.origin == "lower"
    assert (edges[column], edges[row]) == pytest.approx((2, 0.5), rel=0.025)


def test_each_focus_has_a_picture_with_the_reference_first_and_the_focus_in_the_middle():
    study = phantoms.study()
    prediction = study.ac.array.copy()
    prediction[20:23, 12:15, 34:37], prediction[10:12, 3:5, 2:5] = 8, 8
    larger, smaller = (gallery_of(study, prediction) + PlaneGallery()).foci
    assert (larger.severity, smaller.severity) == (27 * 0.125, 12 * 0.125)
    middles = [panel[55, 57, 0] for panel in np.split(focus_strip(larger), 4, axis=1)]
    assert middles == pytest.approx([255 * (1 - 0.8 / 8), 0] * 2, abs=8)


def test_a_figure_of_simulated_scans_says_so_and_one_of_real_scans_does_not():
    for study, marked in ((phantoms.study(), False), (phantoms.simulated(phantoms.study()), True)):
        gallery = gallery_of(study, study.ac.array)
        for figure in (draw_scan(gallery.scans["body"]), draw_lesions(gallery.lesions[:1])):
            assert (SIMULATED in [text.get_text() for text in figure.texts]) == marked


def test_dollars_in_a_name_are_no_formula():
    with style():
        assert png(new_figure(r"$\nonsense$", 1, False)).startswith(b"\x89PNG")
