"""From an S3 server on loopback, which holds the real exam acrin-042, to a verdict with no mask drawn."""

import json
import shutil
import time

import boto3
import numpy as np
import pandas as pd
import pydicom
import pytest
from commands import petgate, start
from dicom_files import write_seg
from moto.server import ThreadedMotoServer

from petgate.cohort.manifest import read_cohort
from petgate.cohort.public.bucket import Bucket
from petgate.cohort.public.index import read_collections
from petgate.cohort.public.series import PublicSeries
from petgate.errors import BadInput
from petgate.imaging.nifti import read_nifti, write_nifti
from petgate.workflows.workspace import create_workspace

COLLECTION = "acrin_nsclc_fdg_pet"


@pytest.fixture
def archive(monkeypatch):
    """Its address, and a client that may write to it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    yield (
        address,
        boto3.client(
            "s3", "us-east-1", endpoint_url=address, aws_access_key_id="a", aws_secret_access_key="b"
        ),
    )
    server.stop()


def upload(client, series, contents):
    client.create_bucket(Bucket=series.bucket, ACL="public-read")
    for number, content in enumerate(contents):
        client.put_object(
            Bucket=series.bucket, Key=f"{series.folder}/{number}.dcm", Body=content, ACL="public-read"
        )


def test_a_killed_fetch_resumes_into_a_cohort_that_is_checked_and_scored(archive, real_data, tmp_path):
    (address, client), real = archive, real_data("acrin-042")
    folders = {"nac": real / "PET_NAC", "ac": real / "PET_AC", "ct": real / "CT"}
    headers = {name: pydicom.dcmread(next(folder.iterdir())) for name, folder in folders.items()}
    study = headers["ac"].StudyInstanceUID
    [exam] = read_collections(COLLECTION)[0].select(None, [study])
    assert {name: exam.series[name].uid for name in folders} == {
        n: h.SeriesInstanceUID for n, h in headers.items()
    }
    for name, folder in folders.items():
        upload(client, exam.series[name], (file.read_bytes() for file in folder.iterdir()))
    # The archive's masks are not here. These have their names, and no tumour.
    body = np.zeros((135, 128, 128), bool)
    seg = write_seg(tmp_path / "seg.dcm", folders["ac"], {"FDG-Avid Tumor": body, "Scratch": ~body})
    upload(client, exam.series["seg"], [seg.read_bytes()])

    root = create_workspace(tmp_path / "study", "smoke").root
    fetch = "fetch", COLLECTION, "--only", study, "--split", "holdout", "--endpoint", address
    with start("petgate", *fetch, cwd=root) as process:
        while (
            process.poll() is None and len(arrived := list(root.glob(".petgate/downloads/*/*/*/*.dcm"))) < 30
        ):
            time.sleep(0.02)
        process.kill()
    assert not (root / "data" / "cohort.csv").exists()
    damaged, kept = sorted(arrived)[:2]
    damaged.write_bytes(bytes(damaged.stat().st_size))
    inode = kept.stat().st_ino, kept.stat().st_mtime_ns
    result = petgate(*fetch, cwd=root)
    assert result.status == 0, result.output
    files = list(root.glob(".petgate/downloads/**/*.dcm"))
    assert (len(files), inode in [(file.stat().st_ino, file.stat().st_mtime_ns) for file in files]) == (
        406,
        True,
    )
    checked = petgate("check", cwd=root)
    assert (checked.status, "Errors: 0" in checked.text) == (0, True)

    [scan] = read_cohort(root / "data" / "cohort.csv").scans
    ac = read_nifti(scan.ac)
    write_nifti(ac.with_array(ac.array + np.float32(0.1)), root / "tool" / f"{scan.patient}_1.nii.gz")
    result = petgate("evaluate", "--predictions", "tool", "--out", "out", cwd=root)
    verdict, page = (
        json.loads((root / "out/verdict.json").read_text()),
        (root / "out/report.html").read_text(),
    )
    assert (result.status, verdict["verdict"], verdict["simulated"]) == (3, "insufficient", False)
    assert list(verdict["automatic_vois"]) == [
        "body",
        "lung",
        "heart",
        "kidney_left",
        "kidney_right",
        "liver",
        "lesion",
    ]
    assert all(text in page for text in ('id="vois-1"', "Kinahan", "CC BY 3.0", "model-labelled"))
    table = pd.read_csv(root / "out" / "metrics.csv", index_col="voi")
    assert table.loc["body", "suvmax_ref"] == pytest.approx(51.093, abs=5e-4)
    assert table.loc["body", "nac_ncc"] == pytest.approx(0.71, abs=0.01)
    assert table.loc["liver", "suvmean_ref"] == pytest.approx(1.75, abs=0.15)
    assert (table.loc["lesion", "suvmax_ref"].max(), table.loc["lung", "suvmax_ref"] < 5) == (
        pytest.approx(42.2, abs=0.05),
        True,
    )


def test_a_series_that_the_archive_lacks_in_part_never_counts_as_downloaded(archive, tmp_path):
    address, client = archive
    series = PublicSeries("1.2", "", "PET", 1, 3, 0.1, "open", "short", "")
    upload(client, series, [b"a", b"b"])
    with pytest.raises(BadInput, match="has 2 files of it, and the index says 3"):
        Bucket(address).download(series, tmp_path / "pet", tmp_path / "staging", lambda: None)
    assert not (tmp_path / "pet").exists()


def test_a_simulated_cohort_is_refused_before_anything_is_downloaded(archive, smoke_original, tmp_path):
    root = shutil.copytree(smoke_original, tmp_path / "workspace", symlinks=True)
    result = petgate("fetch", "tcga_lusc", "--patients", 1, "--endpoint", archive[0], cwd=root)
    assert (result.status, "--replace-simulated" in result.text) == (2, True)
    assert not (root / ".petgate" / "downloads").exists()
