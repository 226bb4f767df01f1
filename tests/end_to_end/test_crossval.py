import json

import pandas as pd
import pytest
from commands import run


def test_the_pipeline_runs_only_on_request_and_pools_fepus_regions(workspace):
    assert "crossval" not in (workspace / "demo.log").read_text()
    (workspace / "pipelines/crossval/params.yaml").write_text('recipes: [fepu]\noptions: "--folds 2"\n')
    result = run("dvc", "repro", "--single-item", "pipelines/crossval/dvc.yaml", cwd=workspace)
    assert result.status == 0, result.output
    assert all(words in result.text for words in ("2-fold over 4 patients", "(simulated data)", "90.5"))
    folder = workspace / "results" / "crossval" / "fepu"
    regions, summary = pd.read_csv(folder / "regions.csv"), json.loads((folder / "summary.json").read_text())
    assert sorted(set(regions["patient"])) == [f"sim0-t0{number}" for number in (1, 2, 3, 4)]
    assert summary["accuracy"] == pytest.approx(100 * (regions["truth"] == regions["label"]).mean(), abs=1e-3)
    assert summary["data"] == "simulated"
