"""`petgate report`, and the policies that gate on subgroups."""

import json
import re
import shutil
import zipfile
from dataclasses import replace
from xml.etree import ElementTree

import docx
import pandas as pd
import phantoms
import pytest
from commands import petgate
from lxml import html

from petgate.cohort.manifest import read_cohort, write_cohort
from petgate.evaluation.attenuation.rules import GATE
from petgate.evaluation.attenuation.scoring import VoiScores
from petgate.evaluation.exports import write_report
from petgate.evaluation.sample_size import SampleSize
from petgate.evaluation.stored import read_evaluation
from petgate.workflows.report import of_model
from petgate.workflows.workspace import Workspace

CENTRES = "=A&B_1", "50% <i>"


def add_columns(table, cells):
    scans = read_cohort(table).scans
    write_cohort(table, [replace(s, typed=dict(s.typed) | cells(n)) for n, s in enumerate(scans)])


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """In the first centre every liver reads 6% low, which the mean over both lets pass."""
    folder = tmp_path_factory.mktemp("reported")
    studies = [
        replace(s, scan=replace(s.scan, patient=f"Okafor {n:02}")) for n, s in enumerate(phantoms.holdout(10))
    ]
    add_columns(
        phantoms.save_cohort(studies, folder),
        lambda n: {"Centre": CENTRES[n % 2], "MRN": f"77001{n}", "note": f"seen with Adaeze {n}"},
    )

    def predict(image, study):
        image[study.organs == 7] *= (0.94, 1)[studies.index(study) % 2]
        return image

    phantoms.save_predictions(studies, folder / "tool", predict)
    options = "--cohort", "cohort.csv", "--predictions", "tool", "--out", "results", "--no-figures"
    assert petgate("evaluate", *options, cwd=folder).status == 0
    shutil.rmtree(folder / "tool")
    assert petgate("report", "--results", "results", "--out", "report", cwd=folder).status == 0
    return folder


def test_the_subgroup_that_a_mean_hides_is_named_at_the_top_and_is_in_the_table(reported):
    finding = "By Centre: the liver ME is +6.0% for =A&B_1, against 0.0% for 50% <i>"
    for folder in ("results", "report"):
        page = html.parse(reported / folder / "report.html").getroot()
        assert [one.text[: len(finding)] for one in page.xpath("//*[@id='trends-found']/li")] == [finding]
        table = pd.read_csv(reported / folder / "subgroups.csv")
        assert list(table) == ["factor", "level", "voi", "patients", "me", "me_low", "me_high"]
        liver = table.query("factor == 'Centre' and voi == 'liver'").set_index("level")
        assert liver.loc["'=A&B_1", ["patients", "me"]].tolist() == pytest.approx([5, 6])
        assert set(table["factor"]) == {"sex", "bmi", "Centre", "lesion_size", "lesion_site"}
    claim = " ".join(page.get_element_by_id("claim").text_content().split())
    # Half at 6% and half at 0: 2.262 × √10 / √10 either side of 3.
    assert all(part in claim for part in ("+3.0% (+0.7 to +5.3) in the liver", "Leakage was not checked"))


def test_a_narrow_pass_says_how_many_patients_would_settle_it(reported):
    # An SD of √10, and a point to the limit: t(40) × √10 / √41 = 0.998.
    assert SampleSize.of(read_evaluation(reported / "results").verdict).settling == 41
    assert "About <b>41</b> hold-out patients" in (reported / "report/report.html").read_text()


def test_no_file_of_a_report_holds_a_name_a_record_number_or_a_note(reported):
    files = [file for file in (reported / "report").rglob("*.*") if file.suffix != ".docx"]
    with zipfile.ZipFile(reported / "report/report.docx") as word:
        texts = [word.read(name).decode() for name in word.namelist() if name.endswith(".xml")]
    texts += [file.read_text() for file in (*files, reported / "results/covariates.csv")]
    assert not any(re.search(r"Okafor |Adaeze |\b77001\d\b", text) for text in texts)


def test_the_word_file_the_csv_and_the_latex_hold_the_pages_tables_with_text_as_text(reported):
    page, word = html.parse(reported / "report/report.html"), docx.Document(reported / "report/report.docx")
    assert (len(word.tables), len(word.inline_shapes)) == tuple(
        len(page.xpath(f"//{n}")) for n in ("table", "img")
    )
    rows = [[cell.text for cell in row.cells] for table in word.tables for row in table.rows]
    assert any(row[:3] == ["Centre", "=A&B_1", "5"] and "+6.0\n+6.0 to +6.0" in row for row in rows)
    table = pd.read_csv(reported / "report/tables/subgroups.csv").set_index("Level")
    assert table.loc["'=A&B_1", "ME, % (positive reads low): liver, high"] == 6
    latex = (reported / "report/tables/subgroups.tex").read_text()
    assert all(text in latex for text in (r"& =A\&B\_1 &", r"& 50\% $<$i$>$ &", r"+6.0\\(+6.0 to +6.0)"))


def test_every_chart_is_an_svg_without_a_bitmap(reported):
    charts = {file.stem: ElementTree.parse(file) for file in (reported / "report/figures").iterdir()}
    assert set(charts) == {"forest", "trends", "errors", "joint-histograms", "bland-altman", "lesions"}
    assert not any(chart.findall(".//{*}image") for chart in charts.values())


def test_a_report_replaces_only_an_earlier_unedited_one(reported, tmp_path):
    out = shutil.copytree(reported / "report", tmp_path / "report")
    write_report(read_evaluation(reported / "results").without_pictures(), out)
    assert not list((out / "figures").iterdir())
    signed = docx.Document(out / "report.docx")
    signed.core_properties.last_modified_by = "A physicist"
    signed.save(out / "report.docx")
    (tmp_path / "paper/tables").mkdir(parents=True)
    (tmp_path / "paper/tables/mine.csv").write_text("a,b\n")
    for place, said in (
        (out, "report.docx"),
        (tmp_path / "paper", "tables"),
        ("results", "holds an evaluation"),
    ):
        result = petgate("report", "--results", "results", "--out", place, cwd=reported)
        assert (result.status, said in result.text) == (2, True)


def test_a_folder_with_a_scan_taken_out_gives_no_report(reported, tmp_path):
    results = shutil.copytree(reported / "results", tmp_path / "results")
    pd.read_csv(results / "metrics.csv").query("line != 2").to_csv(results / "metrics.csv", index=False)
    result = petgate("report", "--results", results, "--out", "out", cwd=tmp_path)
    assert (result.status, "not the 10 of verdict.json" in result.text) == (2, True)


def test_an_earlier_releases_evaluation_gives_a_report_that_says_what_is_missing():
    folder = next(phantoms.ROOT.glob("tests/stored/format-1/registry/mlruns/*/*/artifacts/evaluations/*"))
    page = read_evaluation(folder).without_pictures().report()
    assert all(text in page for text in ("stored without the scans&#39; covariates", 'id="agreement"'))


@pytest.mark.parametrize(
    ("section", "verdict"),
    [
        ("{max_abs_me_percent: 7}", "pass"),
        ("{max_abs_me_percent: 5}", "fail"),
        ("{factors: [centre]}", "fail"),
        ("{factors: [lesion_site]}", "pass"),
        ("{factors: [center]}", "insufficient"),
        ("{factors: [sex]}", "insufficient"),
    ],
)
def test_a_policy_may_gate_on_subgroups_and_a_factor_that_it_names_must_be_there(section, verdict, reported):
    default = (phantoms.ROOT / "evaluation/default.yaml").read_text()
    (policy := reported / "own.yaml").write_text(f"{default}subgroups: {section}\n")
    stored = read_evaluation(reported / "results")
    scores = VoiScores(stored.tables, GATE.read_policy(policy).limits, details=stored.details)
    assert GATE.decide(scores).verdict == verdict


def test_a_verdict_that_gates_on_subgroups_is_stale_once_they_change(gated):
    with (gated / "evaluation/default.yaml").open("a") as policy:
        policy.write("subgroups: {factors: [arms]}\n")
    add_columns(gated / "data/cohort.csv", lambda n: {"arms": ("up", "down")[n % 2]})
    petgate("evaluate", "exact", "--no-figures", cwd=gated)
    assert json.loads((gated / "results/evaluations/exact/verdict.json").read_text())["verdict"] == "pass"
    add_columns(gated / "data/cohort.csv", lambda n: {"arms": ("up", "down")[n < 5]})
    result = petgate("promote", "exact", cwd=gated)
    assert (result.status, "ages or own columns changed" in result.text) == (3, True)


def test_a_models_report_has_the_registrys_figures_and_the_workspaces_pictures(gated):
    (gated / "results/evaluations/biased/metrics.csv").write_text("changed\n")
    page = of_model(Workspace(gated), "biased").report()
    assert ("-10.0% (-10.0 to -10.0) in the body" in page, 'id="worst-body"' in page) == (True, True)
    assert ("Smith-" in page, "Changed since" in page) == (False, False)
    for file in gated.glob("mlruns/**/metrics.csv"):
        file.write_text("changed\n")
    assert petgate("report", "biased", "--out", "out", cwd=gated).status == 3
