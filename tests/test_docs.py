"""The manual's commands run as typed, its tutorials print what they show, and its links work."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from tfrecipes.builtin.readers import demo

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIALS = sorted((ROOT / "docs/tutorials").glob("*.md"))
# The inputs that the manual's examples speak of.
INPUTS = {
    "data": "imagenet_records",
    "raw": "raw_records",
    "photos": "image_folder",
    "table": "csv",
    "coco": "coco",
}


def blocks(page, language):
    return "\n".join(
        re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )


@pytest.fixture
def inputs():
    for name, layout in INPUTS.items():
        Path(name).mkdir()
        demo.write(layout, Path(name))
    shutil.copytree("photos/train", "pets")
    shutil.copytree("photos/validation", "arrivals")


def shell(commands):
    """Run commands until one fails. `stdout` holds both streams, in the order of a terminal."""
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1"}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(["bash", "-ec", commands], env=env, text=True, **streams)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "sh") and p not in TUTORIALS], ids=lambda page: page.name
)
def test_the_commands_run(page, inputs):
    done = shell(blocks(page, "sh"))
    assert done.returncode == 0, done.stdout


def without_progress(output):
    return re.sub(r"(?m)^ *\d+%  .*\n", "", output)


def without_measurements(output):
    """Mask the times and sizes, which depend on the machine and the image libraries."""
    return re.sub(r"\d[\d.]*( s\b| kB|×)", r"N\1", output)


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_a_tutorial_prints_what_it_shows(page):
    """A `python` or `yaml` block is a file, named in its first line. `text` follows its `sh`."""
    steps = re.findall(
        r"^```(python|yaml|sh)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?",
        page.read_text(),
        re.DOTALL | re.MULTILINE,
    )
    assert sum(bool(shown) for *_, shown in steps) == page.read_text().count("```text") > 0
    for language, content, shown in steps:
        if language != "sh":
            Path(content.splitlines()[0].removeprefix("# ")).write_text(content)
            continue
        done = shell(content)
        assert without_measurements(without_progress(done.stdout)) == without_measurements(shown)
        should_fail = "error: " in shown or content.startswith("tfrecipes diff")
        assert done.returncode == (1 if should_fail else 0), content


def test_the_index_lists_every_page():
    docs = ROOT / "docs"
    linked = set(re.findall(r"\]\(([^)#]+)", (docs / "README.md").read_text()))
    pages = {page.relative_to(docs).as_posix() for page in docs.glob("*/*.md")}
    assert pages - linked == set()


def test_the_python_examples_run(inputs):
    scope = {}
    exec(blocks(ROOT / "docs/how-to/reading.md", "python"), scope)
    assert len(scope["data"]) == 18


def test_the_training_examples_run(inputs):
    scope = {}
    exec(blocks(ROOT / "docs/how-to/training.md", "python"), scope)
    assert scope["stream"].epoch == 2 and len(scope["model"].history.epoch) == 2


def test_the_quick_start_of_the_readme_runs():
    commands = re.findall(r"(?m)^tfrecipes .*", blocks(ROOT / "README.md", "console"))
    done = shell("\n".join(commands))
    assert Path("sheet.png").exists(), done.stdout
    Path("tfrecipes-out/image_folder").rename("records")
    scope = {}
    exec(blocks(ROOT / "README.md", "python"), scope)
    assert scope["images"].shape == (18, 224, 224, 3)
    assert sorted(scope["labels"]) == [0] * 6 + [1] * 6 + [2] * 6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
