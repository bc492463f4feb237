"""Arguments, recipes and messages."""

import os
import pty
import subprocess
from pathlib import Path

import pytest
import yaml
from helpers import (
    ROOT,
    TFRECIPES,
    class_folders,
    cli,
    imagenet_shards,
    manifest,
    save,
    shard_bytes,
)

import tfrecipes
from tfrecipes.cli.reporting import summary
from tfrecipes.config.jobs import prepare
from tfrecipes.config.request import from_arguments


def job_of(*arguments):
    return prepare(from_arguments(list(arguments))).job


def test_the_headline_command_runs_on_the_demo_set_and_leaves_no_hydra_files():
    output = cli("+recipe=imagenet_resize", "codec=opencv").stdout.splitlines()
    assert "demo set" in output[0] and "24 records in 3 shards, 0 rejected" in output[1]
    assert [path.name for path in Path().iterdir()] == ["tfrecipes-out"]
    cli("recipe=imagenet_resize", "codec=pil")
    written = manifest("tfrecipes-out/imagenet_resize")
    assert written["config"]["codec"] == {"plugin": "pil"} and "pillow" in written["versions"]


@pytest.mark.parametrize("recipe", sorted(path.stem for path in ROOT.glob("recipes/*.yaml")))
def test_every_recipe_has_a_demo_that_detection_knows(recipe):
    result = tfrecipes.run(recipe)
    assert (result.records, result.rejected) == (24, 0)
    (source,) = Path("tfrecipes-out/demo-input").iterdir()
    assert (
        job_of(f"input={source}").reader.name
        == manifest(result.output)["config"]["reader"]["plugin"]
    )


@pytest.mark.parametrize(
    "name", ["a,b c", "[x] (y)", "données", "2024_01", "1e3", "null", "${x}", "it's=#&~", "a\\b"]
)
def test_paths_work_as_typed(name, monkeypatch):
    imagenet_shards("source", shards=1, each=1).rename(name)
    assert (
        prepare(from_arguments([f"input={name}/train-*"])).source.files[0].name
        == "train-00000-of-00001"
    )
    cli(f"input={name}", "output=sub/out")
    monkeypatch.chdir("sub")
    cli("input=out", f"output={name}")
    assert manifest(name)["records"] == 1 and manifest(name)["config"]["output"] == name


def test_input_may_be_a_list():
    imagenet_shards("a b", shards=1), imagenet_shards("2024_01", shards=2)
    assert len(prepare(from_arguments(["input=[a b,2024_01/train-*]"])).source.files) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("qualty=1", "did you mean quality"),
        ("+qualty=1", "did you mean quality"),
        ("+recipe=imagenet_resiz", "did you mean imagenet_resize"),
        ("codec=opncv", "did you mean opencv"),
        ("quality=101", "from 1 to 100"),
        ("quality=high", "quality must be a whole number"),
        ("quality=70,90", "add -m"),
        ("format=tiff", "keep, jpeg"),
        ("codec=tf format=webp", "codec=pil"),
        ("transforms=[color] resize.size=9", "transforms=[color,resize]"),
        ("transforms=[resize] resize.sise=9", "did you mean resize.size"),
        ("transforms=[resize] resize.size=9 resize.factor=2", "factor cannot be combined"),
        ("transforms=[rezise]", "did you mean resize"),
        ("splits={train:0.5,test:0.1}", "add up to 0.6"),
        ("splits=a:0.5 splits=b:0.1 splits=c:0.1", "add up to 0.7"),  # as bash expands the braces
        ("shards=2 shard_size=1MB", "give one"),
        ("shard_size=big", "not a size"),
        ("rank=2 world_size=2", "impossible"),
        ("input=nowhere", "no such file"),
        ("--quality 5", "quality=5"),
    ],
)
def test_bad_settings_exit_2_before_anything_is_written(arguments, message):
    imagenet_shards(shards=1, each=1)
    error = cli("input=in", "output=out", *arguments.split(), status=2).stderr
    assert message in error and len(error.splitlines()) <= 2 and not Path("out").exists()


def test_output_without_input_is_an_error():
    assert "input is not" in cli("+recipe=resize", "output=out", status=2).stderr


def test_the_users_choice_displaces_the_recipes():
    factor = job_of("+recipe=imagenet_resize", "resize.factor=2").transforms[0].instance
    size = job_of("+recipe=imagenet_upscale", "resize.size=[4,6]").transforms[0].instance
    assert (factor.size, factor.factor, size.size, size.factor) == (None, 2, (4, 6), None)
    imagenet_shards(shards=1, each=1)
    assert job_of("+recipe=imagenet", "input=in", "shard_size=1MiB").settings.shards is None
    assert job_of("+recipe=imagenet", "input=in", "shards={test:2}").settings.shards == {"test": 2}
    assert job_of("+recipe=imagenet_resize", "transforms=[]").transforms == ()


@pytest.mark.parametrize(
    ("arguments", "transforms"),
    [
        ("resize.size=64", ("resize",)),
        ("select.exclude=a.txt filter.min_size=9 resize.size=64", ("select", "filter", "resize")),
        ("+recipe=resize color.profile=srgb resize.size=64", ("resize", "color")),
    ],
)
def test_a_setting_adds_its_transform(arguments, transforms):
    save("a.txt", "a.jpg")
    assert job_of(*arguments.split()).settings.transforms == transforms


def test_an_added_transform_is_the_same_job_as_a_listed_one():
    job = {"input": class_folders(each=1), "output": "out", "resize": {"size": 8}}
    tfrecipes.run(transforms=["resize"], **job)
    assert tfrecipes.run(**job).reused == 1


def test_a_recipe_that_resizes_records_detects_image_files():
    job = {"input": class_folders(each=1), "resize": {"size": 8}}
    tfrecipes.run("imagenet_resize", output="plain", **job)
    tfrecipes.run("imagenet_resize", output="auto", reader="auto", **job)
    assert shard_bytes("plain") == shard_bytes("auto")
    with pytest.raises(tfrecipes.DataError):
        tfrecipes.run("imagenet_resize", output="named", reader="tfrecord", **job)


def test_a_recipe_file_extends_a_shipped_one():
    imagenet_shards("2024_01", shards=1, each=1)
    text = "defaults: [imagenet_resize, _self_]\ninput: 2024_01\ncodec: pil\n"
    text += "resize: {factor: 0.5}\noutput: q${quality}\n"
    save("my recipe.yaml", text.encode("utf-16"))
    config = yaml.safe_load(cli("recipe=./my recipe.yaml", "--cfg", "job", "quality=7").stdout)
    assert (config["input"], config["output"], config["format"]) == ("2024_01", "q7", "jpeg")
    assert (config["codec"]["plugin"], config["resize"]["size"], config["resize"]["factor"]) == (
        "pil",
        None,
        0.5,
    )


def test_help_version_and_list_speak_of_this_tool():
    assert "input=photos" in cli("--help").stdout and "Hydra" not in cli("--help").stdout
    assert cli("--version").stdout == f"tfrecipes {tfrecipes.__version__}\n"
    assert all(
        word in cli("list").stdout
        for word in ("imagenet_resize", "opencv", "resize.filter=bicubic")
    )


def test_an_update_gives_no_reason_for_the_growth_of_records_that_it_copies():
    built = tfrecipes.run(input=class_folders(), output="out", resize={"factor": 4})
    assert "grew because images were enlarged" in "".join(summary(built))
    updated = tfrecipes.run(input="photos", output="new", previous="out")
    assert updated.bytes > 2 * updated.input_bytes
    assert "grew because" not in "".join(summary(updated))


def test_the_summary_counts_the_rejects_whose_reasons_it_does_not_list():
    def drop_cats(sample):
        if sample.text == "cat":
            raise tfrecipes.Drop(sample.name)
        return sample

    result = tfrecipes.run(input=class_folders(each=7), output="out", transforms=[drop_cats])
    assert "  rejected 2 for other reasons" in summary(result)


def test_a_terminal_gets_a_bar_and_growth_gets_a_reason():
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm"}
    run = subprocess.Popen(
        [*TFRECIPES, "+recipe=imagenet_upscale"], stdout=subprocess.PIPE, stderr=theirs, env=env
    )
    os.close(theirs)
    shown = b""
    while b"/s" not in shown:
        shown += os.read(ours, 4096)
    assert b"grew because images were enlarged" in run.communicate()[0] and b"\x1b[" in shown
    os.close(ours)
