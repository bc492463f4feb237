"""The setting `ignore`."""

import json
import shutil

import pytest
from helpers import by_name, class_folders, imagenet_shards, save
from scanning import JPEG, images

import tfrecipes
from tfrecipes import Input
from tfrecipes.config.request import from_arguments

FILES = ["a.txt", "cat/1.jpg", "cat/old/2.jpg", "cat/x.txt", "old/3.jpg"]


@pytest.mark.parametrize(
    ("glob", "hidden"),
    [
        ("*.txt", "a.txt cat/x.txt"),
        ("/*.txt", "a.txt"),
        ("old", "cat/old/2.jpg old/3.jpg"),
        ("old/", "cat/old/2.jpg old/3.jpg"),
        ("old/**", "old/3.jpg"),
        ("./cat/*.jpg", "cat/1.jpg"),
        ("**/[23].jpg", "cat/old/2.jpg old/3.jpg"),
        ("in", ""),
    ],
)
def test_globs_follow_the_rules_of_gitignore(glob, hidden):
    images(" ".join(FILES))
    source = Input("in", [glob])
    assert set(FILES) - set(map(source.relative, source.files)) == set(hidden.split())


@pytest.mark.parametrize(
    ("text", "globs"), [("[a b/**,x?.txt]", ["a b/**", "x?.txt"]), ("*.txt", ["*.txt"]), ("[]", [])]
)
def test_globs_work_as_typed(text, globs):
    assert from_arguments([f"ignore={text}"]).values == {"ignore": globs}


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
def test_members_of_an_archive_are_hidden(format):
    archive = shutil.make_archive("packed", format, class_folders(each=2))
    result = tfrecipes.run(input=archive, output="out", ignore=["dog/0.*", "1.jpg"])
    assert list(by_name("out")) == ["cat/0.jpg"] and not result.warnings


def test_files_in_a_bucket_are_hidden(s3):
    s3.pipe({f"bucket/in/{name}/1.jpg": JPEG for name in ("cat", "dog", "old")})
    tfrecipes.run(input="s3://bucket/in", output="out", ignore="old/**")
    assert sorted(by_name("out")) == ["cat/1.jpg", "dog/1.jpg"]


def test_shards_are_hidden():
    shards = imagenet_shards(shards=2, each=1)
    shutil.copytree(shards, "backup"), shutil.move("backup", shards)
    assert tfrecipes.run("reshard", input=shards, output="out", ignore="backup").records == 2


def test_folders_that_a_reader_opens_by_itself_obey_it():
    images("images/train/a.jpg images/train/bad.jpg")
    save("in/labels/train/a.txt", "0 .5 .5 .2 .2")
    save("in/data.yaml", "train: images/train\nnames: [ant]")
    tfrecipes.run(input="in/data.yaml", output="out", ignore="images/train/bad.jpg")
    assert list(by_name("out")) == ["a.jpg"]


def test_a_recipe_may_hold_it_and_an_update_repeats_it():
    recipe = save("mine.yaml", json.dumps({"ignore": ["1.jpg", "mispelt"]}))
    result = tfrecipes.run(recipe, input=class_folders(each=2), output="out")
    assert result.warnings == ("ignore: nothing in the input matches mispelt",)
    class_folders(each=3)
    assert tfrecipes.run(output="out", update=True).records == 4
