"""What users made with release 0.1.0 stays as it is, opens, and can be finished."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import class_folders, cli, manifest, records
from released import RECIPES, RELEASE, UNFINISHED, backdate, demo_result, libraries

import tfrecipes

RECORDED = json.loads((RELEASE / "checksums.json").read_text())


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_gives_the_released_shards(recipe):
    result, released = demo_result(recipe), RECORDED["recipes"][recipe]
    assert result["content"] == released["content"]
    assert list(result["shards"]) == list(released["shards"])
    if libraries() != RECORDED["libraries"]:
        pytest.skip("the features agree, but other image libraries may give other bytes")
    assert result["shards"] == released["shards"]


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_output_of_the_release_resumes(name):
    shutil.copytree(RELEASE / "unfinished", ".", dirs_exist_ok=True)
    backdate(name)
    # As if the release had run with the libraries that are installed now.
    tfrecipes.run(input=name, output="fresh", **UNFINISHED[name])
    path = Path(f"{name}_out/.tfrecipes/splits/train.json")
    split = json.loads(path.read_text())
    split["versions"] = manifest("fresh")["versions"] | {"tfrecipes": "0.1.0"}
    path.write_text(json.dumps(split))

    (first,) = Path(f"{name}_out").glob("train-*")
    written = first.stat().st_ino, first.read_bytes()
    result = tfrecipes.run(input=name, output=f"{name}_out", **UNFINISHED[name])
    assert (result.reused, len(result.shards), result.remaining) == (1, 2, ())
    assert (first.stat().st_ino, first.read_bytes()) == written
    names = [[r["image/filename"] for r in records(folder)] for folder in ("fresh", f"{name}_out")]
    assert names[0] == names[1]


def test_a_finished_output_of_the_release_opens_and_takes_another_split():
    shutil.copytree(RELEASE / "finished", "out")
    assert "no faults" in cli("verify", "out").stdout
    assert [row["label"] for row in tfrecipes.Dataset("out", "validation")] == [0, 1]
    tfrecipes.run(input=class_folders(), output="out")
    counts = {name: split["records"] for name, split in manifest("out")["splits"].items()}
    assert counts == {"train": 8, "validation": 2}
