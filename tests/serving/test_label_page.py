"""The table of foci, in the real browser and over HTTP."""

import io

import pandas as pd
import pytest
from playwright.sync_api import expect

SCAN = "data/sim0-h01/1"
expect.set_options(timeout=30_000)


def test_a_reader_goes_to_a_focus_relabels_it_and_takes_the_new_table(workspace, serve, page):
    client, complaints = serve(workspace, "fepu"), []
    page.on("pageerror", lambda error: complaints.append(error))
    files = {
        "scan": (workspace / SCAN / "ac.nii.gz").read_bytes(),
        "ct": (workspace / SCAN / "ct.nii.gz").read_bytes(),
    }
    table = pd.read_csv(io.StringIO(client.post("/v1/label?output=csv", files=files).text))
    first, tumour_ml = table.iloc[0], table["volume_ml"][table["in_tumour_volume"]].sum()
    assert client.post("/v1/label?output=seg", files=files).status_code == 400
    assert "?relabel" in client.post("/v1/label?relabel=1", files=files).json()["detail"]

    page.goto(str(client.base_url))
    expect(page.get_by_label("Label physiological")).to_be_checked()
    page.set_input_files("#scan", workspace / "data/sim0-h02/1/ac.nii.gz")
    page.set_input_files("#ct", workspace / SCAN / "ct.nii.gz")
    page.get_by_label("Weight").fill("80")
    page.get_by_label("Height").fill("180")
    page.get_by_label("Sex").select_option("M")
    page.set_input_files("#scan", workspace / SCAN / "ac.nii.gz")
    expect(page.locator("#kept")).to_be_visible()
    page.locator("#run").press("Enter")
    page.keyboard.press("Enter")
    total = page.locator("#totals td").nth(1)
    expect(total).to_have_text(f"{tumour_ml:.1f}")
    expect(page.locator("#foci tbody tr")).to_have_count(len(table))
    expect(page.locator("#download-seg")).to_be_hidden()

    page.get_by_label(f"Show focus {first.region}", exact=True).click()
    ring = page.locator("#after .ring").bounding_box()
    page.mouse.move(ring["x"] + ring["width"] / 2, ring["y"] + ring["height"] / 2)
    name, suv = page.locator("#after .readout").inner_text().split(", SUV ")
    assert (name, float(suv)) == (f"{first.region}: {first.label}", pytest.approx(first.suvmax, abs=0.06))

    page.get_by_label(f"Label of focus {first.region}", exact=True).select_option("normal")
    expect(total).to_have_text(f"{tumour_ml - first.volume_ml:.1f}")
    page.get_by_label("Correct for").check()
    expect(page.locator("#result")).to_be_hidden()
    expect(page.locator("#model code").first).to_contain_text("petgate")
    page.get_by_label("Label physiological").check()
    expect(page.locator("#marks")).to_contain_text("Edited.")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    row = pd.read_csv(download.value.path(), index_col="region").loc[first.region]
    assert (row.label, row.sulpeak / row.suvpeak) == ("normal", pytest.approx(61.731 / 80, rel=1e-3))
    assert not complaints
