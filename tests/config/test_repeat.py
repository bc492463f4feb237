"""An update without settings repeats the previous job's, or is refused."""

import json
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import (
    class_folders,
    encode,
    imagenet_shards,
    manifest,
    picture,
    records,
    save,
    shard_bytes,
)

import tfrecipes
from tfrecipes import ConfigError
from tfrecipes.cli.main import main
from tfrecipes.config.jobs import prepare
from tfrecipes.config.registry import take_warnings
from tfrecipes.config.request import from_arguments

SMALL = {"transforms": ["resize"], "resize": {"size": [8, 8]}}
HALVES = {"train": 0.5, "validation": 0.5}


@pytest.fixture(autouse=True)
def photos(in_own_folder):
    return class_folders(each=2)


def run(*recipe, **settings):
    return tfrecipes.run(*recipe, **{"input": "photos", "output": "out", **settings})


def add_photo():
    save("photos/cat/new.jpg", encode(picture(seed=99)))


def heights(folder="out", split=None):
    return [image["image"].shape[0] for image in tfrecipes.Dataset(folder, split)]


def command(*arguments):
    """Run the command in this process, and return its exit status."""
    return main([*arguments, "workers=1"])


def follow(hint, *arguments):
    assert command(*arguments, *shlex.split(hint.rpartition("in full: ")[2])) == 0


def test_a_bare_update_gives_the_shards_of_a_fresh_build_and_says_so(capsys):
    save("bad.txt", "cat/0.jpg")
    settings = SMALL | {
        "transforms": ["select", "relabel", "resize"],
        "select": {"exclude": "bad.txt"},
        "relabel": {"classes": {1: "${hound}", "cat": "kitten"}},
        "codec": "pil",
        "schema": {"rgb": True},
        "container": "parquet",
        "shards": {"train": 2},
        "seed": 3,
    }
    run(**settings)
    add_photo()
    assert command("input=photos", "output=out", "update=true") == 0
    run(**settings, output="fresh")
    assert shard_bytes("out") == shard_bytes("fresh")
    assert heights() == [8] * 4
    said = capsys.readouterr().err
    assert "repeating the settings of out: " in said
    assert "'resize.size=[8,8]'" in said
    assert "1 added, 0 changed" in said


def test_a_recipe_is_repeated_from_its_values_although_its_file_is_gone():
    recipe = save("mine.yaml", "transforms: [resize]\nresize: {size: 8}\nsplits: {a: .5, b: .5}")
    run(recipe)
    recipe.unlink()
    add_photo()
    run(output="next", previous="out")
    assert heights("next") == [8] * 5
    assert (manifest("next")["recipe"], list(manifest("next")["splits"])) == ("mine", ["a", "b"])


def test_an_update_with_settings_repeats_nothing_and_warns_of_what_it_leaves_out():
    run(**SMALL, format="png")
    result = run(update=True, shards=2, format="keep")
    assert heights() == [48] * 4
    assert (
        "out was made with 'transforms=[resize]', which this update leaves out"
        in result.warnings[0]
    )


def test_the_default_output_is_repeated_too():
    output = run(**SMALL, output=None).output
    add_photo()
    run(output=None, update=True)
    assert heights(output) == [8] * 5


def test_each_job_of_a_sweep_repeats_its_own_settings():
    class_folders("more", each=1)
    sweep = "-m", "input=photos,more", "output=out"
    assert command(*sweep, "transforms=[resize]", "resize.size=8") == 0
    add_photo()
    assert command(*sweep, "update=true") == 0
    assert heights("out/input=photos") == [8] * 5


def test_write_repeats_its_settings_and_the_roles_of_its_keys():
    rows = [{"img": picture(seed=seed), "breed": "pug"} for seed in range(3)]
    tfrecipes.write(rows[:2], "out", reader={"image": "img", "label": "breed"}, **SMALL)
    tfrecipes.write(rows, "out", update=True)
    assert heights() == [8] * 3
    assert manifest("out")["labels"] == {"0": "pug"}
    with pytest.raises(ConfigError, match="it was read with reader=rows"):
        run(update=True)
    with pytest.raises(ConfigError, match="made from rows"):
        run(input=None, update=True)


def test_an_output_in_a_bucket_is_repeated(s3):
    run(**SMALL, output="s3://bucket/out")
    add_photo()
    run(input=None, output="s3://bucket/out", update=True)
    assert heights("s3://bucket/out") == [8] * 5


@pytest.mark.parametrize("lost", [".tfrecipes", "manifest.json"])
def test_either_the_manifest_or_the_private_folder_is_enough(lost):
    run(**SMALL)
    shutil.move(f"out/{lost}", "elsewhere")
    run(update=True)
    assert heights() == [8] * 4


def test_an_unfinished_job_keeps_its_splits():
    run(splits=HALVES)
    Path("out/manifest.json").unlink()
    assert run(update=True).reused == 2


def test_the_settings_of_release_0_1_0_are_repeated():
    shutil.copytree(Path(__file__).parents[1] / "release/unfinished", ".", dirs_exist_ok=True)
    stored = json.loads(Path("records_out/.tfrecipes/splits/train.json").read_text())["config"]
    job = prepare(from_arguments(["input=records", "output=records_out", "update=true"])).job
    assert job.settings.transforms == ("resize",)
    assert (job.config["resize"], job.config["schema"]["plugin"]) == (
        stored["resize"],
        stored["schema"]["plugin"],
    )


def test_a_budget_chooses_the_quality_again():
    first = run(format="jpeg", budget="9kB")
    class_folders(classes=("cat", "dog", "fox"), each=2)
    second = run(update=True)
    assert second.quality < first.quality
    assert second.bytes <= 9000


def test_min_score_is_repeated_with_its_metric():
    run(format="jpeg", min_score=30, metric="psnr")
    job = prepare(from_arguments(["output=out", "update=true"])).job
    assert (job.settings.min_score, job.metric.name, job.settings.quality) == (30, "psnr", None)


def test_on_error_is_repeated_unless_it_is_given():
    save("photos/cat/broken.jpg", b"\xff\xd8 no image")
    run(on_error="skip")
    add_photo()
    assert run(update=True).rejected == 1
    with pytest.raises(tfrecipes.DataError, match=r"broken\.jpg"):
        run(update=True, on_error="fail")


def test_a_limit_is_repeated_with_a_warning_that_says_how_to_lift_it():
    run(**SMALL, limit=2)
    (warning,) = run(update=True).warnings
    assert (heights(), warning[:19]) == ([8] * 2, "limit=2 is repeated")
    follow(warning, "input=photos", "output=out", "update=true")
    assert heights() == [8] * 4


def test_a_function_cannot_be_repeated():
    run(transforms=[lambda sample: sample.resize((8, 8))])
    before = shard_bytes("out")
    with pytest.raises(ConfigError, match=r"its transform lambda\(\) was a function"):
        run(update=True)
    assert shard_bytes("out") == before


def test_neither_a_secret_nor_an_absent_plugin_can_be_repeated(monkeypatch):
    @dataclass(frozen=True)
    class Signed:
        token: str = ""

        def __call__(self, sample, rng):
            return sample

    take_warnings()
    with monkeypatch.context() as patch:
        patch.setattr(tfrecipes.registry, "_registrations", dict(tfrecipes.registry._registrations))
        tfrecipes.registry.add_transform("select", Signed)
        run(transforms=["select"], select={"token": "abc"})
        with pytest.raises(ConfigError, match=r"the secret in select\.token was not stored"):
            run(update=True)
    with pytest.raises(ConfigError, match="its transform select was a function or a class"):
        run(update=True)


def test_of_several_jobs_the_one_with_this_input_is_repeated():
    class_folders("test", each=1)
    run(**SMALL)
    run(input="test", transforms=["resize"], resize={"size": 6})
    add_photo()
    run(update=True)
    run(input="test", update=True)
    assert (heights(split="train"), heights(split="test")) == ([8] * 5, [6] * 2)
    with pytest.raises(ConfigError, match="several: train from photos, test from test"):
        run(input=None, update=True)
    with pytest.raises(ConfigError, match="jobs with different settings"):
        run(input=class_folders("validation"), update=True)


def test_a_new_split_gets_the_settings_but_is_not_shared_out():
    run(**SMALL, splits=HALVES)
    run(input=class_folders("test", each=1), update=True)
    assert heights(split="test") == [8] * 2
    assert len(records("out")) == 6


def test_relative_paths_are_not_taken_from_another_folder(monkeypatch):
    save("bad.txt", "cat/0.jpg")
    run(transforms=["select"], select={"exclude": "bad.txt"})
    class_folders("other/photos")
    save("other/bad.txt", "dog/0.jpg")
    monkeypatch.chdir("other")
    with pytest.raises(ConfigError, match="its input cannot be repeated: it was /"):
        run(input=None, output="../out", update=True)
    with pytest.raises(ConfigError, match=r"select\.exclude=bad\.txt named a file in /"):
        run(input="../photos", output="../out", update=True)
    shutil.rmtree("../out/.tfrecipes")
    result = run(input="../photos", output="../out", update=True, dry_run=True)
    assert result.warnings[0].startswith("select.exclude=bad.txt starts from this folder")


def test_an_output_as_the_input_is_not_transformed_twice():
    run("resize", input=imagenet_shards(shards=1, each=2, size=(40, 40)), resize={"factor": 0.5})
    with pytest.raises(ConfigError, match="out is itself an output"):
        run(input="out", output="next", previous="out")
    run("reshard", input="out", output="next", previous="out")
    assert heights("next") == [20] * 2


def test_another_kind_of_input_is_not_read_with_the_previous_reader():
    table = save("photos/t.csv", "image,label\ncat/0.jpg,cat\ndog/0.jpg,dog\n")
    run(**SMALL, input=table, output="small")
    run(input=table, shards=2)
    table.unlink()
    with pytest.raises(ConfigError, match="reader=csv, which is not what detection gives"):
        run(output="small", update=True)
    assert len(run(update=True).shards) == 2
    assert manifest("out")["config"]["reader"]["plugin"] == "image_folder"


def test_a_new_input_that_the_previous_reader_only_might_fit_is_refused():
    save("photos/t.csv", "image,label\ncat/0.jpg,pug\ndog/0.jpg,pug\n")
    run(**SMALL, reader="image_folder")
    shutil.move("photos", "moved")
    with pytest.raises(ConfigError, match="not what detection gives") as raised:
        run(input="moved", update=True)
    follow(raised.value.hint, "input=moved", "output=out", "update=true")
    assert heights() == [8] * 4


def test_a_job_that_was_killed_as_it_published_is_no_first_build():
    save("out/.tfrecipes/publishing/journal.json", "{}")
    with pytest.raises(ConfigError, match="interrupted as it published"):
        run(update=True)
