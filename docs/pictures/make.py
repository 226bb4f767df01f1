"""Make the README's pictures from a workspace of simulated data in which `petgate demo` has run.

python docs/pictures/make.py [WORKSPACE] [--model RECIPE]

It needs Playwright, which `make` installs, and a `chromium` on PATH.
"""

import argparse
import io
import json
import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

WIDTH = 1100


def capture(page: Page, file: Path, parts: list[tuple[str, str]], out: Path) -> None:
    """Each part runs from the top of one element to the bottom of another; they are stacked."""
    page.goto(file.absolute().as_uri())
    notices = page.locator(".notice").all_inner_texts()
    if not notices or not notices[0].startswith("Simulated") or any("Patient data" in n for n in notices):
        sys.exit(f"{file} is not of simulated data alone, so no picture of it may be published.")
    whole = Image.open(io.BytesIO(page.screenshot(full_page=True))).convert("RGB")
    strips = []
    for selectors in parts:
        first, last = (page.locator(selector).first.bounding_box() for selector in selectors)
        strips.append(whole.crop((0, int(first["y"]) - 8, WIDTH, int(last["y"] + last["height"]) + 6)))
    picture, top = Image.new("RGB", (WIDTH, sum(strip.height for strip in strips))), 0
    for strip in strips:
        picture.paste(strip, (0, top))
        top += strip.height
    palette = picture.quantize(256, Image.Quantize.MEDIANCUT, kmeans=20, dither=Image.Dither.NONE)
    palette.save(out, optimize=True)
    print(f"{out}: {out.stat().st_size // 1000} kB")


def best_model(evaluations: Path) -> str:
    summaries = {
        file.parent.name: json.loads(file.read_text()) for file in evaluations.glob("*/summary.json")
    }
    errors = {name: summary["body_nmse"] for name, summary in summaries.items() if "body_nmse" in summary}
    return min(errors, key=errors.__getitem__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workspace", type=Path, nargs="?", default=Path())
    parser.add_argument("--model", help="otherwise the attenuation model with the lowest NMSE in the body")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    options = parser.parse_args()
    results = options.workspace / "results"
    comparison = results / "comparison" / "comparison.html"
    if not comparison.exists():
        sys.exit(f"There is no {comparison}. Run `petgate demo` in that workspace first.")
    report = results / "evaluations" / (options.model or best_model(results / "evaluations")) / "report.html"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": WIDTH, "height": 900})
        parts = [(".notice", "body > p.aside"), ("h3", "table.checks"), ("#worst-organ", "#worst-organ")]
        capture(page, report, parts, options.out / "report.png")
        tests = "h3:has-text('Paired tests')"
        parts = [(".notice", "figure"), (tests, f"{tests} + table + p")]
        capture(page, comparison, parts, options.out / "comparison.png")


if __name__ == "__main__":
    main()
