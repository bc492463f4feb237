"""A dataset is replaced only by a whole one, and nobody's files are lost on the way."""

import itertools
import json
import os
import random
import shutil
from collections import namedtuple
from pathlib import Path

import pytest
from crashes import killed_at
from helpers import (
    class_folders,
    encode,
    imagenet_shards,
    manifest,
    picture,
    records,
    save,
    shard_bytes,
    write_records,
)

import tfrecipes
from tfrecipes import ConfigError, DataError, Error

JPEG = encode(picture(16, 16))


def run(*recipe, **settings):
    return tfrecipes.run(*recipe, **{"output": "out", **settings})


def visible(folder="out"):
    files = (p for p in Path(folder).rglob("*") if p.is_file() and ".tfrecipes" not in p.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.mark.parametrize("mistake", ["a cut image", "a setting", "nothing but rejects"])
def test_a_failed_overwrite_leaves_the_old_dataset(mistake):
    run(input=imagenet_shards(shards=2, each=2))
    before = visible()
    write_records("bad/train-0", [{"image": JPEG}] * (mistake != "nothing but rejects"))
    write_records("bad/train-1", [{"image": JPEG[:300]}])
    more = {
        "a setting": {"schema": {"images": ["imge"]}},
        "nothing but rejects": {"on_error": "skip"},
    }
    with pytest.raises(DataError):
        run("resize", input="bad", resize={"size": 8}, overwrite=True, **more.get(mistake, {}))
    assert visible() == before


def test_the_old_dataset_stays_until_the_last_rank_is_done():
    run(input=class_folders(), shards=2)
    before = visible()
    job = {"input": "photos", "shards": 3, "quality": 50, "overwrite": True, "world_size": 3}
    for rank in (2, 0):
        assert run(rank=rank, **job).remaining and visible() == before
    assert not run(rank=1, **job).remaining
    run(input="photos", shards=3, quality=50, output="fresh")
    assert (
        shard_bytes("out") == shard_bytes("fresh") and visible().keys() == visible("fresh").keys()
    )


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_an_overwrite_killed_at_any_step_of_publishing_is_finished_by_running_again(store, request):
    s3 = request.getfixturevalue("s3") if store == "s3" else None
    output = "s3://bucket/out" if s3 else "out"

    def current():
        if s3:
            shutil.rmtree("out", ignore_errors=True)
            s3.get("bucket/out", "out", recursive=True)
        return visible()

    # One shard keeps its name and one goes, as do the class names.
    shard = "new/train-00000-of-00002"
    write_records(shard, [{"image": JPEG}])
    run(input=class_folders(each=1), shards=2, output="old")
    run(input=shard, output="expected")
    old, new = visible("old"), shard_bytes("expected")
    for step in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("old", "out")
        if s3:
            s3.rm("bucket/out", recursive=True) if step else None
            s3.put("old", "bucket/out", recursive=True)
        with killed_at(step, from_publishing=True) as struck:
            run(input=shard, output=output, overwrite=True)
        now = current()
        if "manifest.json" in now:
            assert now == old or shard_bytes("out") == new
        else:
            with pytest.raises(DataError, match=r"is being replaced"):
                tfrecipes.Dataset(output)
        run(input=shard, output=output, overwrite=True)
        assert current().keys() == visible("expected").keys() and shard_bytes("out") == new
        if not struck:
            break
    assert step > 12


@pytest.mark.parametrize("seed", range(5))
def test_any_history_leaves_the_old_dataset_or_the_new_one(seed):
    rng = random.Random(seed)
    for name, each in {"a/train": 2, "b/train": 3, "c/val": 1, "bad/train": 2}.items():
        class_folders(name, each=each)
    save("bad/train/dog/cut.jpg", JPEG[:300])
    inputs = {name: visible(name) for name in ("a", "b", "c", "bad")}
    notes = save("out/notes.txt", "mine")
    dataset, alone = {}, {}
    for _ in range(10):
        job = {
            "input": rng.choice([*inputs]),
            "shards": rng.choice([1, 2]),
            "quality": rng.choice([50, 90]),
        }
        split, key = "validation" if job["input"] == "c" else "train", repr(job)
        if job["input"] != "bad" and key not in alone:
            alone[key] = shard_bytes(run(**job, output=f"alone{len(alone)}").output)
        others = {name: data for name, data in dataset.items() if not name.startswith(split)}
        wanted = others | alone.get(key, {})
        job["overwrite"] = rng.random() < 0.7
        ranks = [{}] if rng.random() < 0.6 else [{"rank": r, "world_size": 2} for r in (1, 0)]
        has_failed = False
        with killed_at(rng.randrange(30) if rng.random() < 0.5 else 10**6) as struck:
            for rank in ranks:
                try:
                    run(**job, **rank)
                except (ConfigError, DataError):
                    has_failed = True
        if Path("out/manifest.json").exists():
            assert shard_bytes("out") in (dataset, wanted)
        if job["input"] == "bad" or has_failed:
            assert has_failed or struck
            if dataset:
                assert shard_bytes("out") == dataset
            else:  # its first shards would keep another split from being described
                shutil.rmtree("out/.tfrecipes", ignore_errors=True)
                [
                    path.unlink()
                    for path in [*Path("out").glob("train*"), *Path("out").glob("index/*")]
                ]
        else:
            if struck:
                run(**job)
            dataset = shard_bytes("out")
            assert dataset == wanted
            assert {p.name for p in Path("out").glob("*-of-*")} == wanted.keys()
        assert {name: visible(name) for name in inputs} == inputs and notes.read_text() == "mine"


def test_too_little_disk_space_for_both_is_reported_before_any_work(monkeypatch):
    run(input=class_folders())
    before = visible()
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(1000))
    with pytest.raises(Error, match=r"not enough disk space for the new dataset .* 1\.00 kB free"):
        run(input="photos", overwrite=True)
    assert visible() == before and not list(Path("out").glob(".tfrecipes/staged/train*"))


@pytest.mark.parametrize(
    "spelling", ["local://{}/data", "file://{}/./data/", "simplecache::file://{}/data"]
)
def test_the_input_is_refused_as_output_under_any_local_spelling(spelling):
    run(input=class_folders(), output="data")
    with pytest.raises(ConfigError, match="the input"):
        run("resize", input="data", output=spelling.format(os.getcwd()), overwrite=True)


def test_the_input_is_refused_as_output_under_any_name_of_its_bucket(s3):
    run(input=class_folders(each=1), output="s3://bucket/d")
    for source in ("s3a://bucket/d", "s3a://bucket/d/train-*"):
        with pytest.raises(ConfigError, match="the input"):
            run("resize", input=source, output="s3://bucket/d/", overwrite=True)


def test_a_second_way_into_the_output_is_found_by_what_shows_through_it(monkeypatch):
    run(input=class_folders())
    Path("mount").symlink_to("out")
    for guard in ("is_same", "is_inside"):  # as for a bucket that is also mounted
        monkeypatch.setattr(f"tfrecipes.engine.input_checks.{guard}", lambda one, other: False)
    with pytest.raises(ConfigError, match="is the folder of the input"):
        run("resize", input="mount", overwrite=True)


@pytest.mark.parametrize("name", ["manifest.json", "labels.txt"])
def test_a_labels_file_in_the_output_outlives_the_job_that_reads_it(name):
    run(input=class_folders())
    before, job = visible(), {"reader": {"labels": f"out/{name}"}, "overwrite": True}
    cut = save(class_folders("more/val") / "dog/cut.jpg", JPEG[:300])
    with pytest.raises(DataError):
        run(input="more", **job)
    with pytest.raises(ConfigError, match="would change the classes in it"):
        run(input="photos", schema={"label_offset": 1}, **job)
    assert visible() == before
    cut.unlink()
    run(input="more", **job)
    assert visible()["labels.txt"] == before["labels.txt"] and manifest("out")["records"] == 16


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("name", ["labels.txt", "index/validation-00000-of-00001.idx"])
def test_a_file_of_the_users_is_never_replaced(name, finished):
    if finished:
        run("reshard", input=write_records("in/train-0", [{"image": JPEG}]))
    mine = save(f"out/{name}", "my notes")
    with pytest.raises(ConfigError, match="tfrecipes did not write"):
        run(input=class_folders("photos/val"), overwrite=True)
    assert mine.read_text() == "my notes"
    mine.unlink()
    assert run(input="photos/val").records == 8 and "validation" in manifest("out")["splits"]


def test_a_copy_without_receipts_is_a_dataset_all_the_same():
    run(input=class_folders(), shards=2)
    shutil.rmtree("out/.tfrecipes")
    with pytest.raises(ConfigError, match="its receipts are gone"):
        run(input="photos")
    run(input=class_folders("more/val", each=1))
    assert len(records("out")) == 10
    run(input="photos", overwrite=True)
    assert len(list(Path("out").glob("train-*"))) == 1 and len(records("out")) == 10


def test_a_split_whose_numbers_mean_other_classes_is_refused_and_its_hint_works():
    run(input=class_folders())
    class_folders("more/val", ("dog", "fox"), each=1)
    with pytest.raises(ConfigError, match=r"label 0 would be dog(?s:.*)update=true"):
        run(input="more")
    run(input="more", update=True)
    assert manifest("out")["labels"] == {"0": "cat", "1": "dog", "2": "fox"}
    assert sorted(r["image/class/label"] for r in records("out", "validation")) == [[1], [2]]
    assert len(records("out", "train")) == 8


def test_an_edited_manifest_leads_to_no_file_outside_the_folder():
    run(input=class_folders())
    mine = save("mine.txt", "mine")
    edited = manifest("out")
    edited["files"].append("../mine.txt")
    save("out/manifest.json", json.dumps(edited))
    with pytest.raises(Error, match="lies outside"):
        run(input="photos", overwrite=True)
    assert mine.exists() and manifest("out")["records"] == 8


def test_an_edited_file_stays_and_is_reported_once_it_is_out_of_date():
    run(input=class_folders(each=1))
    edited = save("out/labels.txt", "0:Felis catus\n1:dog\n")
    save("photos/cat/new.jpg", JPEG)
    assert not run(input="photos", update=True).warnings
    save("photos/fox/0.jpg", JPEG)
    assert "labels.txt was edited" in run(input="photos", update=True).warnings[0]
    assert Path("out/.tfrecipes/generated/labels.txt").read_text() == "0:cat\n1:dog\n2:fox\n"
    with pytest.raises(ConfigError, match="its numbers would mean other classes"):
        run(input=class_folders("others", ("ant",), each=1), overwrite=True)
    run(input=write_records("unlabelled/train-0", [{"image": JPEG}]), overwrite=True)
    assert edited.read_text() == "0:Felis catus\n1:dog\n"


def test_an_edited_manifest_stays_until_the_shards_change_and_is_then_set_aside():
    run(input=class_folders(each=1))
    text = json.dumps(manifest("out") | {"licence": "CC-BY"})
    save("out/manifest.json", text)
    run(input="photos")
    assert Path("out/manifest.json").read_text() == text
    save("photos/cat/new.jpg", JPEG)
    assert "your version is now" in run(input="photos", update=True).warnings[0]
    assert [path.read_text() for path in Path("out").glob("manifest.edited-*")] == [text]
    assert manifest("out")["records"] == 3
