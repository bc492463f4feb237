"""The engine's refusals of bad settings, and its handling of damaged or unreadable files."""

from pathlib import Path

import pytest
from helpers import class_folders, manifest, picture, records

import tfrecipes
from tfrecipes import ConfigError, DataError

HALVES = {"train": 0.5, "validation": 0.5}


def run(**settings):
    return tfrecipes.run(**{"input": "photos", "output": "out", "workers": 1, **settings})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shard_size": 0}, "shard_size: .*above 0"),
        ({"value_range": [1, 0]}, "black the lower"),
        ({"max_record_size": "3GB"}, "under 2GiB"),
        ({"update": True, "previous": "old"}, "its own previous"),
        ({"group_pattern": "cat"}, "a group needs splits"),
        ({"splits": {"train": 1, "test": 0}}, "share above 0"),
        ({"splits": HALVES, "group_pattern": "("}, "not a regular expression"),
        ({"splits": HALVES, "group_pattern": "cat"}, "does not match dog/"),
        ({"splits": HALVES, "group": "patient"}, "no feature patient"),
        ({"splits": HALVES, "shard_name": "part{index}"}, "two shards one name"),
        ({"shard_name": "{colour}"}, "cannot be filled in"),
        ({"shard_name": "../{index}"}, "plain file name"),
        ({"background": "mauve"}, "background is white"),
        ({"rank": 0}, "go together"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(settings, message):
    class_folders(each=2)
    with pytest.raises(ConfigError, match=message):
        run(**settings)
    assert not Path("out").exists()


def test_a_dry_run_names_the_file_that_would_stop_the_job():
    class_folders(each=2)
    Path("photos/cat/0.jpg").write_bytes(b"not an image")
    with pytest.raises(DataError, match=r"cat/0\.jpg: "):
        run(dry_run=True)


def test_a_damaged_manifest_is_written_again():
    class_folders(each=2)
    run()
    before = manifest("out")
    Path("out/manifest.json").write_text("{")
    run()
    assert manifest("out") == before


def test_an_update_warns_of_a_damaged_history_and_counts_its_samples_as_new():
    class_folders()
    run(splits=HALVES)
    Path("photos/cat/0.jpg").rename("away.jpg")
    run(update=True)
    (history,) = Path("out").glob(".*/history/*.jsonl")
    history.write_text("[")
    Path("away.jpg").rename("photos/cat/0.jpg")
    result = run(update=True)
    assert "is damaged, so its samples count as new" in result.warnings[0]
    assert len(records("out")) == 8


def test_an_update_that_finds_none_of_the_drawn_samples_is_refused():
    class_folders(each=2)
    run(splits=HALVES)
    rows = [{"image": picture(8, 8, seed), "label": "ant"} for seed in (901, 902)]
    tfrecipes.write(rows, "other", workers=1)
    with pytest.raises(ConfigError, match="no split can be kept"):
        run(input="other", previous="out", output="next")


def test_an_overwrite_warns_of_a_split_that_is_left_from_the_old_draw():
    class_folders()
    run(splits=HALVES)
    result = run(overwrite=True)
    assert any("the old split validation stays" in warning for warning in result.warnings)
