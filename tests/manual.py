"""The README and docs/, as a Markdown reader sees them."""

import re
import shlex
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def inline(page, *kinds):
    return [child for token in tokens(page) for child in token.children or () if child.type in kinds]


def fences(page):
    return [token for token in tokens(page) if token.type == "fence"]


def blocks(page, *languages):
    return [token.content for token in fences(page) if token.info in languages]


def shell_blocks(page):
    return blocks(page, "", "sh", "bash", "shell", "console")


def commands(text):
    """The words of each command. A synopsis counts with all of its optional parts."""
    for line in text.replace("\\\n", " ").splitlines():
        for part in re.split(r"&&|;| \| ", re.sub(r"(^|\s)#.*", "", line)):
            if words := shlex.split(re.sub(r"^\s*(\w+=\S*\s+)*|[\[\]]|\.\.\.|…", "", part)):
                yield words
