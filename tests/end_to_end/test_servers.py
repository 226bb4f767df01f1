"""`serve` and `ui` as real processes, on loopback."""

import contextlib
import gzip
import os
import signal
import socket
import time

import httpx
import numpy as np
import pandas as pd
import psutil
from commands import petgate, start
from playwright.sync_api import expect

from petgate.imaging.nifti import read_nifti
from petgate.registry.display import links
from petgate.registry.store import Store


@contextlib.contextmanager
def serving(*command, cwd):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = start("petgate", *command, "--port", port, cwd=cwd, start_new_session=True)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
            for _ in range(600):
                assert server.poll() is None, server.stdout.read()
                with contextlib.suppress(httpx.ConnectError):
                    client.get("/health")
                    break
                time.sleep(0.2)
            family = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
            listening = {c.laddr.ip for one in family for c in one.net_connections() if c.status == "LISTEN"}
            assert listening == {"127.0.0.1"}
            yield client
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.communicate()


def test_serve_corrects_an_upload(workspace):
    with serving("serve", "--model", "unet", cwd=workspace) as client:
        assert client.get("/health").json()["models"]["attenuation"]["recipe"] == "unet"
        scan = (workspace / "data/sim0-h01/1/nac.nii.gz").read_bytes()
        (workspace / "served.nii.gz").write_bytes(client.post("/v1/correct", files={"scan": scan}).content)
        busy = petgate("serve", "--model", "unet", "--port", client.base_url.port, cwd=workspace)
    assert (busy.status, "in use" in busy.text) == (2, True)
    provenance = read_nifti(workspace / "served.nii.gz").provenance
    assert (provenance.simulated, provenance.notes) == (True, ("attenuation/2", "unpromoted"))


def test_the_page_labels_a_scan_with_its_ct_as_the_command_does(workspace, page):
    pet, ct = (workspace / f"data/sim0-h01/1/{kind}.nii.gz" for kind in ("ac", "ct"))
    printed = petgate("label", pet, "out.nii.gz", "--ct", ct, "--model", "fepu", cwd=workspace).text
    with serving("serve", "--model", "fepu", cwd=workspace) as client:
        page.goto(str(client.base_url))
        expect(page.get_by_label("Label physiological")).to_be_checked(timeout=30_000)
        page.set_input_files("#scan", pet)
        page.set_input_files("#ct", ct)
        page.click("#run")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
    served, written = download.value.path(), workspace / "out.nii.gz"
    assert gzip.decompress(served.read_bytes()) == gzip.decompress(written.read_bytes())
    marks = ["Unpromoted.", "Not passed.", "Simulated scan.", "Simulated evidence."]
    assert page.locator("#marks b").all_inner_texts() == marks

    labels = read_nifti(written).array
    table = pd.read_csv(workspace / "out.csv").sort_values("region")
    assert page.locator("#foci td:nth-child(4)").all_inner_texts() == [
        f"{suv:.1f}" for suv in table["suvmax"]
    ]
    assert all(total in printed for total in page.locator("#totals td:nth-child(2)").all_inner_texts())
    read = "c => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
    rgba = np.reshape(page.locator("#after canvas").evaluate(read), (-1, labels.shape[0], 4))
    coloured, labelled = rgba[..., 0] != rgba[..., 2], labels.any(axis=1)[::-1, ::-1].T
    assert coloured.sum() == (coloured & labelled).sum() > 0.9 * labelled.sum()
    sides = ("x", "width"), ("y", "height")
    cross, picture = (page.locator(f"#after {part}").bounding_box() for part in (".cross", "canvas"))
    liver = (read_nifti(pet.with_name("organs.nii.gz")).array == 7).any(axis=1)[::-1, ::-1]
    shares = [(cross[at] + cross[size] / 2 - picture[at]) / picture[size] for at, size in sides]
    assert liver[tuple(np.multiply(shares, liver.shape).astype(int))]


def test_two_runs_line_up_in_mlflows_ui_and_a_version_shows_its_card(gated, page):
    registry = Store(gated).client
    run = registry.get_run(registry.get_model_version("attenuation", "3").run_id).info
    experiment, slowly = run.experiment_id, {"timeout": 60_000}
    with serving("ui", cwd=gated / "models") as client:
        home, elsewhere = str(client.base_url), []
        page.route(
            lambda url: not url.startswith((home, "blob:")),
            lambda route: (elsewhere.append(route.request.url), route.abort()),
        )
        page.set_viewport_size({"width": 2400, "height": 2400})
        page.goto(links(Store(gated), str(client.base_url))["attenuation"])
        expect(page.get_by_role("gridcell", name="fail", exact=True)).to_be_visible(**slowly)
        for name in ("exact v1", "biased v3"):
            row = page.get_by_role("row").filter(has_text=name).first
            row.get_by_role("checkbox", name="row selection").check()
        expect(page.get_by_text("real training scans").first).to_be_visible(**slowly)
        page.get_by_role("button", name="Compare", exact=True).click()
        cells = [
            page.get_by_role("grid").get_by_text(text, exact=True) for text in ("body_me", "-0.1", "-10")
        ]
        middles = [box["y"] + box["height"] / 2 for box in (cell.first.bounding_box() for cell in cells)]
        assert max(middles) - min(middles) < 10
        page.goto(f"{home}/#/models/attenuation/versions/3")
        expect(page.get_by_text("FAIL under the policy default")).to_be_visible(**slowly)
        expect(page.get_by_text("thresholds: body |ME| is 10%, must be < 4% (reads high)")).to_be_visible(
            **slowly
        )

        page.goto(f"{home}/#/experiments/{experiment}/runs/{run.run_id}/artifacts/report.html")
        report = page.frame_locator("iframe")
        expect(report.locator("h1")).to_have_text("attenuation/3 (biased): fail", **slowly)
        assert (
            report.locator("#errors img").evaluate("image => image.decode().then(() => image.naturalWidth)")
            > 1000
        )
    assert elsewhere == []
