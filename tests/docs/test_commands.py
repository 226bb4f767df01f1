"""The manual's commands against the real command line."""

import runpy

import manual
import pytest
import typer.main
from commands import petgate

from petgate.cli.main import app

COMMANDS = typer.main.get_command(app).commands
SHOWN = [name for name, command in COMMANDS.items() if not command.hidden]
IN_BLOCKS = [
    pytest.param(words[1:], id=f"{page}: {' '.join(words)}")
    for page in manual.PAGES
    for block in manual.shell_blocks(page)
    for words in manual.commands(block)
    if words[0] == "petgate"
]


def parse(name, *arguments):
    return COMMANDS[name].make_context(name, list(arguments)).params


def test_commands_are_found_in_chains_and_synopses():
    text = "A=1 petgate init x && cd x  # it's new; go\npetgate compare [MODEL ...] \\\n  [--json]"
    found = [["petgate", "init", "x"], ["cd", "x"], ["petgate", "compare", "MODEL", "--json"]]
    assert list(manual.commands(text)) == found
    assert len(IN_BLOCKS) > 20


@pytest.mark.parametrize("words", [["promote"], ["promote", "a", "b"], ["promote", "a", "--force"]])
def test_a_wrong_command_does_not_parse(words):
    with pytest.raises(Exception, match=r"Missing|extra argument|No such option"):
        parse(*words)


@pytest.mark.parametrize("words", IN_BLOCKS)
def test_a_command_in_a_code_block_parses(words, monkeypatch):
    monkeypatch.setattr("petgate.cli.console.require_existing", lambda path: path)  # they are the reader's
    assert words == ["--help"] or isinstance(parse(*words), dict)


@pytest.mark.parametrize("page", manual.PAGES)
def test_a_command_in_the_prose_exists_with_its_options(page):
    for span in manual.inline(page, "code_inline"):
        first, *rest = span.content.removeprefix("petgate ").replace("[", " ").replace("]", " ").split()
        if first in COMMANDS or (span.content.startswith("petgate ") and not first.startswith("--")):
            known = {name for one in COMMANDS[first].params for name in (*one.opts, *one.secondary_opts)}
            assert {word for word in rest if word.startswith("--")} <= known | {"--help"}, span.content


def test_the_command_reference_is_as_the_commands_would_write_it():
    page = (manual.ROOT / "docs/reference.md").read_text("utf-8")
    assert runpy.run_path(manual.ROOT / "docs/commands.py")["page"]() == page, "Run python docs/commands.py"
    assert [name for name in SHOWN if f"\n### `petgate {name}" not in page] == []


@pytest.mark.parametrize("name", SHOWN)
def test_help_explains_every_parameter_and_cuts_nothing_short_in_80_columns(name, monkeypatch, tmp_path):
    assert [one.name for one in COMMANDS[name].params if not (one.help or one.hidden)] == []
    monkeypatch.setenv("COLUMNS", "80")
    shown = petgate(name, "--help", cwd=tmp_path)
    assert (shown.status, "Usage" in shown.output, "…" in shown.output) == (0, True, False)
