"""A second run reuses only what is the same, and tries again what was rejected."""

import argparse
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from helpers import (
    class_folders,
    encode,
    flip_bit,
    imagenet_shards,
    manifest,
    picture,
    records,
    save,
    write_records,
)

import tfrecipes
from tfrecipes import ConfigError
from tfrecipes.engine.code_hash import code_hash
from tfrecipes.storage import remote

JPEG = encode(picture(16, 16))


def run(*recipe, **settings):
    return tfrecipes.run(*recipe, **{"output": "out", **settings})


def test_another_input_of_the_same_size_and_date_is_another_input():
    for label in (1, 2):
        os.utime(write_records(f"v{label}/train-0", [{"image": JPEG, "label": label}]), (9, 9))
    run(input="v1")
    with pytest.raises(ConfigError, match="its input was different"):
        run(input="v2")
    run(input="v2", overwrite=True)
    assert records("out")[0]["label"] == [2]
    shutil.move("v2", "moved")
    assert run(input="moved").reused == 1


def test_overwrite_converts_a_finished_split_again():
    for label in (1, 2):
        os.utime(write_records("in/train-0", [{"image": JPEG, "label": label}]), (9, 9))
        assert run(input="in", overwrite=True).reused == 0
        assert records("out")[0]["label"] == [label]


def test_a_setting_that_is_hidden_in_the_manifest_still_counts():
    @dataclass(frozen=True)
    class Tag:
        tokenizer: str = ""

        def __call__(self, sample, rng):
            return sample.replace(features={"tag": self.tokenizer})

    tfrecipes.registry.add_transform("tag", Tag)
    run(input=class_folders(), transforms=["tag"], tag={"tokenizer": "words"})
    assert manifest("out")["config"]["tag"] == {"tokenizer": "***"}
    with pytest.raises(ConfigError, match="hidden settings"):
        run(input="photos", transforms=["tag"], tag={"tokenizer": "letters"})


SCRIPT = """
import numpy as np
LIMIT = 1
WEIGHTS = np.array([2])
def helper(x, by=3): return x * by
class Base:
    def size(self): return (4, 4)
def make(step):
    class Plugin(Base):
        @property
        def scale(self): return 6
        def __call__(self, sample, rng):
            return helper(LIMIT), WEIGHTS, step, [value + 7 for value in sample]
    return Plugin
plugin = make(8)()
"""


def test_every_part_of_a_scripts_code_counts():
    def hashed(text):
        scope = {"__name__": "__main__"}
        exec(text, scope)
        return code_hash(scope["plugin"])

    assert hashed(SCRIPT) == hashed("# a comment\nunused = 9\n" + SCRIPT)
    assert len({hashed(SCRIPT), *(hashed(SCRIPT.replace(digit, "9")) for digit in "1234678")}) == 8


def test_what_was_rejected_is_tried_again_and_costs_nothing_while_it_still_fails():
    save("set/table.csv", "file,label\nhere.jpg,cat\nlinked.jpg,dog\n"), save("set/here.jpg", JPEG)
    os.symlink("../disk/linked.jpg", "set/linked.jpg")
    job = {"input": "set/table.csv", "on_error": "skip"}
    assert (run(**job).records, run(**job).reused) == (1, 1)
    save("disk/linked.jpg", JPEG)
    assert (run(**job).records, manifest("out")["rejected"]) == (2, 0)


def test_a_sample_that_was_out_of_reach_is_converted_by_the_next_run():
    @dataclass(frozen=True)
    class Outage:
        def __call__(self, sample, rng):
            if sample.name == "cat/0.jpg" and Path("outage").exists():
                raise tfrecipes.DataError("the disk does not answer")
            return sample

    tfrecipes.registry.add_transform("outage", Outage)
    job = {"input": class_folders(), "transforms": ["outage"], "on_error": "skip", "shards": 2}
    outage = save("outage", "")
    assert run(**job).records == 7
    outage.unlink()
    result = run(**job)
    assert (result.records, result.reused) == (8, 1)


def test_a_repaired_image_is_no_different_job_and_moves_no_sample():
    def splits():
        return {r["image/filename"][0]: s for s in ("train", "test") for r in records("out", s)}

    job = {
        "input": class_folders(each=6),
        "on_error": "skip",
        "splits": {"train": 0.5, "test": 0.5},
    }
    save("photos/cat/a.jpg", JPEG[:300]), save("photos/dog/b.jpg", b"")
    run(**job)
    before = splits()
    save("photos/cat/a.jpg", JPEG), Path("photos/dog/b.jpg").unlink()
    assert run(**job).records == 13 and before.items() <= splits().items()
    save("photos/cat/0.jpg", JPEG)
    with pytest.raises(ConfigError, match=r"has changed since(?s:.*)update=true"):
        run(**job)


def test_a_repaired_record_file_is_no_different_job():
    flip_bit(imagenet_shards() / "train-00001-of-00003", 100)
    assert run(input="in", on_error="skip").records == 23
    flip_bit("in/train-00001-of-00003", 100)
    result = run(input="in", on_error="skip")
    assert (result.records, result.reused) == (24, 2)


def test_keys_that_a_later_release_adds_are_ignored():
    run(input=class_folders())
    for path in Path("out/.tfrecipes").glob("*/*.json"):
        save(path, json.dumps(json.loads(path.read_text()) | {"added_later": 1}))
    assert run(input="photos").reused == 1


def test_resuming_on_s3_fetches_no_finished_shard(s3, monkeypatch):
    job = {"input": class_folders(), "output": "s3://bucket/out", "shards": 2}
    run(**job), run(**job, overwrite=True)
    fetched = []
    monkeypatch.setattr(remote, "open_file", fetched.append)
    assert run(**job).reused == 2 and not fetched


def test_a_script_counts_the_modules_behind_its_helpers_and_only_the_arguments_it_uses(monkeypatch):
    (
        save("own_sizes.py", "SIZE = 8"),
        save("own_helpers.py", "import own_sizes\nsize = lambda: own_sizes.SIZE"),
    )
    monkeypatch.syspath_prepend(".")
    scope = {"__name__": "__main__", "args": argparse.Namespace(tag="a", rank=0)}
    exec("import own_helpers\ndef plugin(sample): return own_helpers.size(), args.tag", scope)
    first = code_hash(scope["plugin"])
    scope["args"].rank = 1
    assert code_hash(scope["plugin"]) == first
    scope["args"].tag = "b"
    second = code_hash(scope["plugin"])
    save("own_sizes.py", "SIZE = 16")
    assert len({first, second, code_hash(scope["plugin"])}) == 3


def test_a_file_may_move_out_of_a_folder_that_stays():
    run(input=write_records("x/train-0", [{"image": JPEG}]))
    assert run(input="x").reused == 1
    Path("y").mkdir()
    assert run(input=Path("x/train-0").rename("y/train-0")).reused == 1
