"""The page, in headless Chromium."""

import gzip
from dataclasses import replace

import dicom_files
import nibabel as nib
import numpy as np
import pytest
from gated_workspace import STUDIES
from playwright.sync_api import expect

from petgate.imaging.nifti import write_nifti
from petgate.imaging.volume import Provenance
from petgate.serving.guard import Access

expect.set_options(timeout=30_000)


def choose(page, name, content):
    page.set_input_files("#scan", {"name": name, "mimeType": "application/octet-stream", "buffer": content})


def greys(page, panel):
    """Indexed (row, column), from the top left."""
    read = "c => [c.width, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]]"
    width, rgba = page.locator(f"#{panel} canvas").evaluate(read)
    return np.reshape(rgba[::4], (-1, width))


def test_a_dropped_scan_is_shown_the_right_way_round_and_downloaded(promoted, serve, page):
    client, asked, complaints = serve(promoted), [], []
    page.on("request", lambda request: asked.append(request.url.removeprefix("blob:")))
    page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    # Stored from the right and from the head, with slices of 5.4 mm, which the model still accepts.
    # The hot spot is right, front and high.
    suv = STUDIES[0].nac.array[:, :, ::2].copy()
    suv[22, 15, 17] = 5.0
    scan = (
        nib.Nifti1Image(suv, np.diag([5, 5, 5.4, 1.0])).as_reoriented([[0, -1], [1, 1], [2, -1]]).to_bytes()
    )

    result = client.post("/v1/correct", files={"scan": scan}).content
    hottest = nib.Nifti1Image.from_bytes(gzip.decompress(result)).get_fdata().max()

    page.goto(str(client.base_url))
    expect(page.locator("#model")).to_contain_text("attenuation/2 (close), the champion")
    carry = (
        "b => { const d = new DataTransfer(); d.items.add(new File([new Uint8Array(b)], 'a.nii')); return d }"
    )
    page.dispatch_event("body", "drop", {"dataTransfer": page.evaluate_handle(carry, list(scan))})
    page.keyboard.press("Enter")
    expect(page.locator("#behind")).to_contain_text("By attenuation/2, the champion; latest verdict: pass")
    expect(page.locator("#marks")).to_be_hidden()

    for plane, depth, (row, column), sides, aspect in (
        ("Coronal", 15, (2, 5), ["Head", "R", "L", "Feet"], 140 / 108),
        ("Axial", 17, (4, 5), ["Anterior", "R", "L", "Posterior"], 140 / 100),
        ("Sagittal", 22, (2, 4), ["Head", "A", "P", "Feet"], 100 / 108),
    ):
        page.get_by_label(plane, exact=True).check()
        for key in ("Home", *["ArrowRight"] * depth):
            page.get_by_label("Slice").press(key)
        page.locator("#before input").fill("5")
        picture, box = greys(page, "before"), page.locator("#after canvas").bounding_box()
        assert (np.argwhere(picture == 0).tolist(), picture.max()) == ([[row, column]], 255)
        assert page.locator("#after .side").all_inner_texts() == sides
        assert box["width"] / box["height"] == pytest.approx(aspect, rel=0.01)
    page.mouse.move(box["x"] + box["width"] * 4.5 / 20, box["y"] + box["height"] * 2.5 / 20)
    expect(page.locator(".readout")).to_have_text(["SUV 5.00", f"SUV {hottest:.1f}"])
    page.mouse.wheel(0, 100)
    expect(page.locator("#where")).to_have_text("Slice 22 of 28, left to right")

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").press("Enter")
    assert download.value.suggested_filename == "a-corrected.nii.gz"
    assert download.value.path().read_bytes() == result
    assert all(url.startswith(str(client.base_url)) for url in asked)
    assert not complaints


def test_with_a_token_the_page_shows_refusals_and_marks_and_keeps_text_as_text(
    promoted, serve, page, zipped, tmp_path
):
    token = "0123456789abcdef0123"
    page.goto(str(serve(promoted, "biased", access=Access(token=token)).base_url))
    page.get_by_label("token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("The token is wrong")
    page.get_by_label("token").fill(token)
    page.keyboard.press("Enter")
    page.get_by_label("Label physiological").check()
    expect(page.locator("#model")).to_contain_text("petgate promote MODEL")
    page.get_by_label("Correct for").check()

    choose(page, "ct.zip", zipped(dicom_files.write_ct, SeriesDescription="<i>y</i>", PatientID="<b>x</b>"))
    page.click("#run")
    expect(page.get_by_role("alert")).to_contain_text("no PET series; the choices are: 1: CT, '<i>y</i>'")

    write_nifti(
        replace(STUDIES[0].nac, provenance=Provenance(simulated=True, tracer="PSMA")),
        tmp_path / "psma.nii.gz",
    )
    choose(page, "<i>=1+1.nii", gzip.decompress((tmp_path / "psma.nii.gz").read_bytes()))
    page.click("#run")
    expect(page.get_by_role("alert")).to_contain_text("“Accept an unvalidated scan” runs it anyway")
    page.get_by_label("Accept an unvalidated").check()
    page.click("#run")
    expect(page.locator("#marks b")).to_have_text(
        ["Unpromoted.", "Not passed.", "Unvalidated.", "Simulated scan."]
    )
    expect(page.locator("#title")).to_have_text("<i>=1+1.nii, corrected")
    assert (page.locator("i").count(), token in page.content() + page.url) == (0, False)

    choose(page, "next.zip", zipped())
    expect(page.locator("#result")).to_be_hidden()
    expect(page.get_by_label("Accept an unvalidated")).not_to_be_checked()
