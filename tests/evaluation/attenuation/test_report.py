"""report.html as a browser shows it."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import phantoms
import pytest
from commands import petgate
from evaluations import evaluation_on, save_holdout

NAMES = ("<img src=x>", "=1+1", r"$\frac$ & <b>x")


def evaluate(folder, *more):
    options = "--cohort", "cohort.csv", "--predictions", "tool", "--out", "out"
    return petgate("evaluate", *options, *more, cwd=folder)


def evaluation_of(studies, predict, folder):
    return evaluation_on(
        save_holdout(studies, folder), (predict(one.ac.array.copy(), one) for one in studies)
    )


def test_the_page_gives_the_verdict_then_the_worst_scans_loads_nothing_and_keeps_ids_as_text(tmp_path, page):
    studies = [*phantoms.holdout(10), phantoms.study(0, 2), phantoms.study(1, 2)]
    names = {f"P0{number}": name for number, name in enumerate(NAMES)}
    studies = [
        replace(s, scan=replace(s.scan, patient=names.get(s.scan.patient, s.scan.patient))) for s in studies
    ]
    phantoms.save_cohort(studies, tmp_path)

    def predict(image, study):
        image[study.organs == 7] *= 0.5 if study.scan.patient == NAMES[0] else 0.9
        image[study.lesions == 2] *= 0.8 if study.scan.patient in NAMES[1:] else 1
        return image

    phantoms.save_predictions(studies, tmp_path / "tool", predict)
    assert evaluate(tmp_path).status == 3
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (tmp_path / "out" / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.inner_text("h1") == "predictions: fail"
    # One patient's liver is 50% low and nine are 10% low.
    assert "Uptake is off on average. |ME| in the liver: 14% (reads low)" in page.inner_text("#why")
    assert "+14.0 ± 12.6" in page.inner_text("#vois tr:has-text('liver')")
    assert NAMES[0] in page.inner_text("#worst-organ figcaption")
    assert all(name in page.inner_text("#worst-lesions figcaption") for name in NAMES[1:])
    assert page.locator("figure").evaluate_all("all => all.map(one => one.id)") == [
        *("forest", "bland-altman", "joint-histograms", "lesions", "worst-body", "worst-organ", "errors"),
        *("worst-lesions", "change"),
    ]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 1000)")
    page.click("#why li:has-text('grossly wrong') a")
    assert page.inner_text("tr:target").split("\t")[:2] == ["2", NAMES[0]]
    assert page.inner_text("body").startswith("Patient data.")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 within its margins
    assert page.evaluate("document.documentElement.scrollWidth") == 688
    for table in ("metrics", "changes", "percist"):
        patients = set(pd.read_csv(tmp_path / "out" / f"{table}.csv")["patient"])
        assert ("'=1+1" in patients, "=1+1" in patients) == (True, False)
    assert "1+1" not in (tmp_path / "out" / "verdict.json").read_text()


def test_an_anonymous_copy_has_the_charts_but_no_id_and_no_picture_of_a_real_scan(tmp_path):
    studies = [
        replace(s, scan=replace(s.scan, patient=f"Smith-{n}")) for n, s in enumerate(phantoms.holdout(2))
    ]
    phantoms.save_cohort(studies, tmp_path)
    phantoms.save_predictions(studies, tmp_path / "tool")
    assert evaluate(tmp_path, "--anonymous").status == 3
    assert not any("Smith-" in file.read_text() for file in (tmp_path / "out").iterdir())
    report = (tmp_path / "out" / "report.html").read_text()
    assert re.findall('<figure id="(.*?)"', report) == [
        "bland-altman",
        "joint-histograms",
        "lesions",
        "errors",
    ]
    assert "leaves out the pictures" in report


def test_one_simulated_scan_does_not_let_pictures_of_real_ones_into_an_anonymous_copy(tmp_path):
    real, made_up = phantoms.study(0, lesion_suv=()), phantoms.simulated(phantoms.study(1, lesion_suv=()))

    def predict(image, study):
        image[study.organs == (3 if study is real else 1)] *= 0.5
        return image

    evaluation = evaluation_of([real, made_up], predict, tmp_path).anonymous()
    assert [one.name for one in evaluation.pictures() if one.lines] == ["worst-body"]
    assert "Simulated data" in evaluation.report()


def test_a_real_reference_beside_a_simulated_nac_is_not_pictured_in_an_anonymous_copy(tmp_path):
    real = phantoms.study(0)
    mixed = replace(real, nac=phantoms.simulated(real).nac)
    evaluation = evaluation_of([mixed], lambda image, study: 0.5 * image, tmp_path)
    assert any(one.lines for one in evaluation.pictures())
    assert not any(one.lines for one in evaluation.anonymous().pictures())


@pytest.mark.parametrize(
    ("predict", "said"),
    [
        (lambda image, study: None, "Some scans were not corrected"),
        (lambda image, study: image * np.nan, "voxels that are not numbers"),
        (lambda image, study: image * 0, "It loses uptake that is there"),
        (lambda image, study: image * 5e3, "It shows uptake that is not there"),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_hopeless_prediction_still_gets_a_report_that_says_why(predict, said, tmp_path):
    study = replace(phantoms.study(), nac=None)
    assert said in evaluation_of([study], predict, tmp_path).report()
