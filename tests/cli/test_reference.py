"""The generated pages are current and complete, and agree with the code."""

import re

import pytest
from helpers import ROOT

import tfrecipes
from tfrecipes.cli import reference
from tfrecipes.cli.main import COMMANDS, main


@pytest.fixture(scope="module")
def pages():
    return reference.pages()


def test_the_pages_are_current(pages):
    for name, text in pages.items():
        assert (ROOT / "docs/reference" / name).read_text("utf-8") == text, "run: make reference"


def test_every_public_name_has_a_section(pages):
    headings = re.findall(r"^#+ (\w+)$", pages["python.md"] + pages["plugin-members.md"], re.M)
    assert set(tfrecipes.__all__) - set(headings) == set()


@pytest.mark.parametrize("name", ["commands.md", "python.md", "plugin-members.md"])
def test_everything_listed_is_described_and_none_is_internal(pages, name):
    assert (
        re.findall(r"^.*\|  \|$|^.*Internal.*|^#.*\n\n```pyi[^`]*```\n\n#", pages[name], re.M) == []
    )


def test_every_variable_that_the_code_reads_is_listed(pages):
    sources = {path: path.read_text() for path in (ROOT / "tfrecipes").rglob("*.py")}
    reads = r'(?:environ\.get\(|environ\[|getenv\(|_VARIABLE = )"(\w+)"'
    names = {name for text in sources.values() for name in re.findall(reads, text)}
    names |= set(
        re.findall(r'"([A-Z_]{4,})"', sources[ROOT / "tfrecipes/engine/execution/ranks.py"])
    )
    names -= {"COMP_LINE", "COUNT", "STEP"}  # the shell's own, and two halves of names
    assert {"TFRECIPES_PLUGINS", "TFRECIPES_DEBUG", "SLURM_ARRAY_TASK_ID"} <= names
    assert {name for name in names if f"`{name}`" not in pages["commands.md"]} == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    try:
        status = main([command, "--help"])
    except SystemExit as stop:
        status = stop.code
    assert status == 0
    assert capsys.readouterr().out.startswith(f"usage: tfrecipes {command}")
