import json
from dataclasses import replace

import phantoms
import pytest
from commands import petgate

from petgate.cohort.manifest import read_cohort, write_cohort
from petgate.errors import BadInput


def exclude(table, reasons):
    scans = read_cohort(table).scans
    write_cohort(table, [replace(scan, exclude=reasons.get(scan.line, scan.exclude)) for scan in scans])


def test_exclusions_are_counted_and_one_made_after_scoring_is_marked(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    studies = phantoms.holdout(12)
    table = phantoms.save_cohort(studies, tmp_path)
    phantoms.save_predictions(
        studies, tmp_path / "tool", lambda image, one: image * (2 if one is studies[1] else 1)
    )
    (tmp_path / "0-nac.nii.gz").unlink()  # an excluded row's files are not checked
    exclude(table, {2: "Mrs <b>Okafor</b> moved"})
    command = "evaluate", "--cohort", table, "--predictions", "tool", "--out", "out", "--no-figures"
    first = petgate(*command, cwd=tmp_path)
    assert (first.status, "Scans excluded: 1 of 12 (cohort line 2)." in first.text) == (3, True)
    assert "after a model" not in first.text

    exclude(table, {3: "an outlier"})
    for image in tmp_path.glob("1-*.nii.gz"):  # it is still known, without its files
        image.unlink()
    second = petgate(*command, cwd=tmp_path)
    assert (second.status, "had been scored on them: 1 (cohort line 3)" in second.text) == (0, True)
    verdict, page = ((tmp_path / "out" / name).read_text() for name in ("verdict.json", "report.html"))
    assert json.loads(verdict)["excluded"] == [
        {"line": 2, "after_scoring": False},
        {"line": 3, "after_scoring": True},
    ]
    assert ("Mrs &lt;b&gt;Okafor" in page, "After a model was scored" in page, "Okafor" in verdict) == (
        True,
        True,
        False,
    )
    petgate(*command, "--anonymous", cwd=tmp_path)
    assert "Okafor" not in (tmp_path / "out" / "report.html").read_text()


def test_the_registry_tells_a_colleague_that_a_scan_had_been_scored(gated, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(gated / "colleague"))
    exclude(gated / "data" / "cohort.csv", {4: "motion"})
    result = petgate("evaluate", "exact", "--no-figures", cwd=gated)
    assert "had been scored on them: 1 (cohort line 4)" in result.text


def test_no_is_no_reason_and_yes_needs_one(tmp_path):
    (table := tmp_path / "cohort.csv").write_text(
        "patient;split;Excluded\na;train;No\nb;train;FALSE\nc;train;moved\n"
    )
    assert [scan.patient for scan in read_cohort(table).split("train")] == ["a", "b"]
    table.write_text("patient,exclude\na,x\n")
    with pytest.raises(BadInput, match="Write the reason"):
        read_cohort(table)
