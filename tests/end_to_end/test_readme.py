"""What the manual tells a newcomer to type after the demo, taken from its pages and run."""

import manual
import mlflow
import numpy as np
from commands import petgate

from petgate.imaging.nifti import read_nifti

#: These take many seconds each, and test_pipeline.py and test_servers.py run them as real processes.
RUN_ELSEWHERE = [["dvc", "repro"], ["petgate", "ui"], ["petgate", "serve"]]
#: The smoke hold-out has three patients, so the gate promotes nothing.
EXPECTED = {"compare": (0, "(unet): insufficient"), "promote": (3, "has the verdict 'insufficient'")}


def test_the_readmes_everyday_commands_run(workspace):
    [block] = [block for block in manual.shell_blocks("README.md") if "petgate compare" in block]
    typed = [words for words in manual.commands(block) if words not in RUN_ELSEWHERE]
    assert [words[:2] for words in typed] == [["petgate", name] for name in EXPECTED]
    for _, name, *arguments in typed:
        result, (status, says) = petgate(name, *arguments, cwd=workspace), EXPECTED[name]
        assert (result.status, says in result.text) == (status, True), result.output


def test_the_registrys_example_gives_the_image_that_the_command_does(workspace, monkeypatch):
    scan = read_nifti(nac := workspace / "data/sim0-h01/1/nac.nii.gz")
    assert petgate("correct", nac, "ac.nii.gz", "--model", "attenuation/1", cwd=workspace).status == 0
    [code] = manual.blocks("docs/registry.md", "python")
    monkeypatch.chdir(workspace)
    try:
        exec(code, names := {"nac": scan.array, "spacing_mm": scan.spacing_mm})
    finally:
        mlflow.set_tracking_uri(None)  # which also clears the variable that the example set
    np.testing.assert_allclose(names["ac"], read_nifti(workspace / "ac.nii.gz").array, rtol=1e-4, atol=1e-5)
