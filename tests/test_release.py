"""What users made with an earlier release stays as it is, opens, resumes and updates."""

import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from helpers import class_folders, cli, manifest, records, shard_bytes
from released import (
    DEMOS,
    FINISHED,
    FINISHED_0_3_0,
    FROM_PHOTOS,
    HALF_DONE,
    HALF_DONE_0_3_0,
    HALVES,
    NEW_INPUTS,
    RECIPES,
    RELEASE,
    UNFINISHED,
    backdate,
    checksums,
    demo_checksums,
    demo_result,
    differences_from_recording,
    labels_of,
    nameless_rows,
    serving_urls,
    shuffled_stream,
    small_photos,
    stream_result,
    write_new_inputs,
    write_numbered_rows,
)

import tfrecipes
from tfrecipes.engine.converter import Converter

RECORDED = json.loads((RELEASE / "checksums.json").read_text())


def require_recorded_libraries():
    """Skip a comparison of bytes where the libraries differ. In CI that is a failure."""
    if differences := differences_from_recording():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"the released bytes were not recorded with {', '.join(differences)}")


def test_ci_cannot_skip_the_comparison_of_bytes(monkeypatch):
    monkeypatch.setenv("CI", "true")
    monkeypatch.setattr("released.version", lambda name: "0.0")
    with pytest.raises(pytest.fail.Exception, match="not recorded with"):
        require_recorded_libraries()


# Release 0.1.0


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_gives_the_released_shards(recipe):
    result, released = demo_result(recipe), RECORDED["recipes"][recipe]
    assert result["content"] == released["content"]
    assert list(result["shards"]) == list(released["shards"])
    require_recorded_libraries()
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


# Release 0.2.0

# That release renamed the columns and members in these jobs, whose recipe promises to keep them.
CORRECTED = ("tars_webdataset", "table_parquet")
UNCHANGED = [output for output in FINISHED if output not in CORRECTED]
WITH_CAPTIONS = "table_webdataset"  # tars have since gained a .txt member for each caption


def unpack(release):
    """Unpack the inputs and outputs of a release into the current folder."""
    subprocess.run(["tar", "-xzf", RELEASE / f"{release}.tar.gz", "--no-same-owner"], check=True)


@pytest.fixture
def archive():
    unpack("0.2.0")


def placement(folder):
    """Return {pixels: (split, label)} for each record."""
    return {
        example["image"].tobytes(): (split, example["label"])
        for split in manifest(folder)["splits"]
        for example in tfrecipes.Dataset(folder, split)
    }


def inodes(folder):
    return {name: Path(folder, name).stat().st_ino for name in checksums(folder)}


@pytest.mark.parametrize("recipe, container", DEMOS)
def test_each_demo_gives_the_released_shards_in_each_container(recipe, container):
    require_recorded_libraries()
    released = json.loads((RELEASE / "0.2.0-checksums.json").read_text())
    assert demo_checksums(recipe, container) == released[f"{recipe} {container}"]


@pytest.mark.parametrize("output", [output for output in UNCHANGED if output != WITH_CAPTIONS])
def test_a_job_gives_the_released_shards(archive, output):
    require_recorded_libraries()
    tfrecipes.run(output="fresh", **FINISHED[output])
    assert shard_bytes("fresh") == shard_bytes(output)
    assert manifest("fresh")["labels"] == manifest(output)["labels"]


def test_tars_with_captions_gain_text_members_and_change_in_nothing_else(archive):
    def members(folder):
        found = {}
        for name in checksums(folder):
            with tarfile.open(Path(folder, name)) as tar:
                found |= {member.name: tar.extractfile(member).read() for member in tar}
        return found

    require_recorded_libraries()
    tfrecipes.run(output="fresh", **FINISHED[WITH_CAPTIONS])
    fresh = members("fresh")
    texts = [fresh.pop(name) for name in list(fresh) if name.endswith(".txt")]
    assert sorted(texts) == [b"photo %d" % n for n in range(4)]
    assert fresh == members(WITH_CAPTIONS)


def test_write_gives_the_released_shards(archive):
    require_recorded_libraries()
    tfrecipes.write(nameless_rows(8), "fresh", splits=HALVES)
    assert shard_bytes("fresh") == shard_bytes("rows")


def test_an_update_gives_the_released_shards(archive):
    require_recorded_libraries()
    tfrecipes.run(input="photos", output="first", splits=HALVES)
    tfrecipes.run(input="grown", output="fresh", previous="first")
    assert shard_bytes("fresh") == shard_bytes("updated")


@pytest.mark.parametrize("output", [*FINISHED, "rows", "updated"])
def test_a_released_output_opens_whole(archive, output):
    assert tfrecipes.verify(output).ok
    assert len(placement(output)) == manifest(output)["records"]


@pytest.mark.parametrize("output", UNCHANGED)
def test_running_a_released_job_again_replaces_no_shard(archive, output):
    require_recorded_libraries()
    before = inodes(output)
    assert tfrecipes.run(output=output, **FINISHED[output]).reused == len(before)
    assert inodes(output) == before


@pytest.mark.parametrize("output", CORRECTED)
def test_an_update_corrects_a_released_job_that_renamed_columns(archive, output):
    tfrecipes.run(output="fresh", **FINISHED[output])
    tfrecipes.run(output=output, update=True, **FINISHED[output])
    assert shard_bytes(output) == shard_bytes("fresh")


@pytest.mark.parametrize("output", HALF_DONE)
def test_a_half_done_job_resumes(archive, output):
    require_recorded_libraries()
    result = tfrecipes.run(output=output, **HALF_DONE[output])
    assert (result.reused, result.remaining) == (1, ())
    tfrecipes.run(output="fresh", **HALF_DONE[output])
    assert shard_bytes(output) == shard_bytes("fresh")


@pytest.mark.parametrize("output", [*FROM_PHOTOS, "updated"])
def test_updating_a_released_output_keeps_splits_and_class_numbers(archive, output):
    settings = FROM_PHOTOS.get(output, {"input": "grown"})
    before = placement(output)
    small_photos(settings["input"], ["aardvark"])
    result = tfrecipes.run(output=output, update=True, **settings)
    assert (result.added, result.changed, result.kept) == (4, 0, len(before))
    assert before.items() <= placement(output).items()


def test_updating_released_rows_without_names_keeps_their_splits(archive):
    before = placement("rows")
    tfrecipes.write(nameless_rows(12)[::-1], "rows", update=True)
    after = placement("rows")
    assert len(after) == 12
    assert before.items() <= after.items()


@pytest.mark.parametrize("output", FROM_PHOTOS)
def test_an_update_refreshes_the_released_description_files_but_for_edited_ones(archive, output):
    edited = Path(output, "README.md" if output == "photos_parquet" else "labels.txt")
    edited.write_text(text := edited.read_text() + "\n")
    small_photos("photos", ["aardvark"])
    result = tfrecipes.run(output=output, update=True, **FROM_PHOTOS[output])
    assert edited.read_text() == text
    assert [warning.split()[0] for warning in result.warnings] == [str(edited)]


def test_the_unedited_description_files_of_release_0_1_0_are_refreshed():
    shutil.copytree(RELEASE / "finished", "out")
    assert not tfrecipes.run(input=class_folders(), output="out").warnings


def test_a_released_ledger_row_is_copied_only_under_the_same_stamp(archive, monkeypatch):
    converted, transformed = [], Converter.transformed

    def spy(converter, loaded, item):
        converted.append(item.key)
        return transformed(converter, loaded, item)

    monkeypatch.setattr(Converter, "transformed", spy)
    os.utime("photos/cat/0.jpg", (9, 9))
    tfrecipes.run(input="photos", previous="photos_tfrecord", output="out", shards=1)
    assert converted == ["cat/0.jpg"]


def test_release_0_2_0_refuses_the_folders_whose_ledgers_it_would_misread():
    tfrecipes.run(input=class_folders(), output="out")
    receipts = Path("out/.tfrecipes/receipts").iterdir()
    assert [json.loads(path.read_text())["format_version"] for path in receipts] == [3]
    assert manifest("out")["format_version"] == 1


# Release 0.3.0


@pytest.fixture
def archive_0_3_0():
    require_recorded_libraries()
    unpack("0.3.0")
    with serving_urls():
        yield


@pytest.mark.parametrize("output", FINISHED_0_3_0)
def test_a_job_of_0_3_0_keeps_its_bytes_and_is_not_rebuilt(archive_0_3_0, output):
    before = inodes(output)
    assert tfrecipes.run(output=output, **FINISHED_0_3_0[output]).reused == len(before)
    assert inodes(output) == before
    tfrecipes.run(output="fresh", **FINISHED_0_3_0[output])
    assert shard_bytes("fresh") == shard_bytes(output)
    assert manifest("fresh")["labels"] == manifest(output)["labels"]


@pytest.mark.parametrize("output", HALF_DONE_0_3_0)
def test_a_half_done_job_of_0_3_0_resumes(archive_0_3_0, output):
    written = len(list(Path(output, ".tfrecipes/receipts").iterdir()))
    result = tfrecipes.run(output=output, **HALF_DONE_0_3_0[output])
    assert (result.reused, result.remaining) == (written, ())
    assert 0 < written < len(result.shards)
    tfrecipes.run(output="fresh", **HALF_DONE_0_3_0[output])
    assert shard_bytes(output) == shard_bytes("fresh")


@pytest.mark.parametrize("name", NEW_INPUTS)
def test_an_update_copies_the_unchanged_records_of_0_3_0(archive_0_3_0, monkeypatch, name):
    copied, copy = set(), Converter.copy

    def spy(converter, records, identity):
        copied.add(identity)
        return copy(converter, records, identity)

    monkeypatch.setattr(Converter, "copy", spy)
    write_new_inputs([6])
    for path in Path().rglob("*.jpg"):  # so that only the ledgers' digests recognise them
        os.utime(path, (9, 9))
    result = tfrecipes.run(input=NEW_INPUTS[name]["input"], output=f"out_{name}", update=True)
    assert (result.added, result.changed, result.removed, result.kept) == (1, 0, 0, 6)
    assert len(copied) == 6


def test_a_stream_keeps_the_order_and_loads_the_state_of_0_3_0():
    require_recorded_libraries()
    released = json.loads((RELEASE / "0.3.0-stream.json").read_text())
    write_numbered_rows()
    assert stream_result() == released
    stream = shuffled_stream()
    stream.load_state_dict(released["state"])
    assert labels_of(stream) == released["epoch 0"][40:]
