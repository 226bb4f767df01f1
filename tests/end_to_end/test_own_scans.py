"""From a user's files, with no masks at all, through `import` to a verdict."""

from commands import petgate, run

from petgate.cohort.manifest import Scan, read_cohort, write_cohort
from petgate.workflows.workspace import Workspace, create_workspace


def test_an_import_is_enough_for_dvc_repro_and_no_id_reaches_a_log_or_a_run(smoke_original, tmp_path):
    scans = read_cohort(smoke_original / "data" / "cohort.csv").scans[:4]
    listed = [Scan(f"Okafor-{n}", nac=s.nac, ac=s.ac, ct=s.ct) for n, s in enumerate(scans)]
    write_cohort(tmp_path / "scans.csv", listed)
    root = create_workspace(tmp_path / "study", "smoke").root
    imported = petgate("import", tmp_path / "scans.csv", cwd=root)
    assert imported.status == 0, imported.output
    assert Workspace(root).params().models == ("cyclegan", "unet", "gan", "physics")
    assert "# What `dvc repro` trains" in (root / "params.yaml").read_text()

    pipeline = run("dvc", "repro", "evaluate@unet", cwd=root)
    assert "attenuation/1 (unet): insufficient" in pipeline.output
    files = [file for file in root.rglob("*") if file.is_file() and ".petgate" not in file.parts]
    assert root / "mlflow.db" in files
    assert [file for file in files if b"okafor" in file.read_bytes().lower()] == []
    assert "okafor" not in (imported.output + pipeline.output).lower()
