"""The manual's commands run as typed, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

from tfrecipes.builtin.readers import demo

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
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


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda page: page.name)
def test_the_commands_run(page, inputs):
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", blocks(page, "sh")], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_python_examples_run(inputs):
    scope = {}
    exec(blocks(ROOT / "docs/how-to/reading.md", "python"), scope)
    assert len(scope["data"]) == 18


def test_the_training_examples_run(inputs):
    scope = {}
    exec(blocks(ROOT / "docs/how-to/training.md", "python"), scope)
    assert scope["stream"].epoch == 2 and len(scope["model"].history.epoch) == 2


def test_the_python_of_the_readme_runs():
    images = np.zeros((3, 8, 8, 3), np.uint8)
    scope = {"images": images, "labels": ["dog", "cat", "dog"]}
    exec(blocks(ROOT / "README.md", "python"), scope)
    ((pixels, labels),) = scope["batches"]
    assert pixels.shape == (3, 224, 224, 3) and sorted(labels.numpy()) == [0, 1, 1]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
