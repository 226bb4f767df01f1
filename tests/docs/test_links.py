import os
import re
from itertools import pairwise
from pathlib import Path

import manual
import pytest
from manual import ROOT


def links(page):
    """The file and anchor of each relative link or picture."""
    targets = [one.attrs.get("href") or one.attrs["src"] for one in manual.inline(page, "link_open", "image")]
    for target in targets + re.findall(r'<img src="([^"]+)', (ROOT / page).read_text("utf-8")):
        if not re.match(r"\w+:", target):
            file, _, anchor = target.partition("#")
            yield (os.path.normpath(Path(page).parent / file) if file else page), anchor


def anchors(page):
    """As GitHub makes them."""
    titles = [text.content for mark, text in pairwise(manual.tokens(page)) if mark.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in links(page):
        assert (ROOT / file).exists()
        assert not anchor or anchor in anchors(file), f"{file}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links("README.md")}
    assert {page for page in manual.PAGES if page.startswith("docs/")} - linked == set()


@pytest.mark.parametrize("page", manual.PAGES)
def test_the_manual_names_only_scripts_that_exist(page):
    named = re.findall(r"\b(?:benchmarks|docs|tests|models/examples)/[\w/]+\.py", (ROOT / page).read_text())
    assert [script for script in named if not (ROOT / script).exists()] == []
