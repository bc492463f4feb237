"""A dataset follows its input from week to week, and no sample changes its split."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from crashes import killed_at
from helpers import class_folders, encode, flip_bit, manifest, picture, records, save, write_records

import tfrecipes
from tfrecipes import ConfigError
from tfrecipes.imaging import opencv

SPLITS = {"train": 0.7, "validation": 0.3}
JOB = {"input": "photos", "splits": SPLITS, "transforms": ["resize"], "resize": {"size": 8}}


def run(*recipe, **settings):
    return tfrecipes.run(*recipe, **{"output": "out", **settings})


def photo(path, seed):
    return save(path, encode(picture(12, 16, seed)))


def splits(folder="out", key="image/filename"):
    return {r[key][0]: s for s in manifest(folder)["splits"] for r in records(folder, s)}


def content(folder):
    """The records, with class names in place of numbers."""
    names = manifest(folder)["labels"]
    named = [
        r | {"image/class/label": names[str(r["image/class/label"][0])]} for r in records(folder)
    ]
    return sorted(named, key=lambda record: record["image/filename"])


def counts(result):
    return result.added, result.changed, result.removed, result.kept


def stamps():
    files = (p for p in Path("out").rglob("*") if p.is_file() and "locks" not in p.parts)
    return {path: path.stat().st_mtime_ns for path in files}


@pytest.mark.parametrize("seed", range(4))
def test_any_edits_and_kills_end_in_what_a_fresh_build_holds(seed):
    rng, fresh = random.Random(seed), iter(range(10**6))
    for number in range(12):
        photo(f"photos/{'mn'[number % 2]}/{number}.jpg", next(fresh))
    run(**JOB, shards=2)
    for week in range(4):
        before, numbers = splits(), manifest("out")["labels"]
        edited, deleted = (rng.sample(sorted(Path("photos").glob("*/*")), n) for n in (2, 1))
        for path in edited:
            photo(path, next(fresh))
        deleted[0].unlink()
        for number in range(rng.randrange(4)):
            photo(f"photos/{rng.choice('amnz')}/{week}-{number}.jpg", next(fresh))
        job = JOB | {"shards": rng.choice([1, 2]), "update": True}
        with killed_at(rng.randrange(50)):
            run(**job)
        for rank in (1, 0):
            run(**job, rank=rank, world_size=2)
        run(**JOB, output=f"fresh{week}")
        assert content("out") == content(f"fresh{week}")
        assert all(before.get(name, split) == split for name, split in splits().items())
        assert numbers.items() <= manifest("out")["labels"].items()


def test_unchanged_samples_are_copied_even_when_a_new_class_shifts_the_numbers(monkeypatch):
    class_folders(each=10)
    run(**JOB)
    before = splits()
    photo("photos/ant/0.jpg", 1), photo("photos/cat/0.jpg", 2), Path("photos/dog/0.jpg").unlink()
    Path("photos/cat/1.jpg").touch()
    Path("photos/cat/2.jpg").rename("photos/dog/was_a_cat.jpg")
    assert counts(run(**JOB, update=True, dry_run=True)) == (1, 2, 1, 17) and splits() == before
    decoded, decode = [], opencv.decode
    monkeypatch.setattr(opencv, "decode", lambda *a, **k: decoded.append(1) or decode(*a, **k))
    assert counts(run(**JOB, update=True, shards=1)) == (1, 2, 1, 17)
    assert 3 <= len(decoded) <= 3 + 16  # sixteen are tried, to see whether the disk has room
    assert manifest("out")["labels"] == {"0": "cat", "1": "dog", "2": "ant"}
    assert splits()[b"dog/was_a_cat.jpg"] == before[b"cat/2.jpg"]
    decoded.clear()
    run(**JOB, previous="out", output="next", shards=2)
    assert not decoded and content("next") == content("out") and splits("next") == splits()


def test_with_nothing_changed_nothing_is_written():
    class_folders()
    run(**JOB)
    photo("photos/ant/0.jpg", 1)
    run(**JOB, update=True)
    before = stamps()
    assert counts(run(**JOB, update=True)) == (0, 0, 0, 9) and run(**JOB).reused == 2
    assert stamps() == before


def test_new_samples_fill_the_shares_and_training_shards_stay_mixed():
    for number in range(80):
        photo(f"photos/{'ab'[number % 2]}/{number}.jpg", number % 5)
        if number == 39:
            run(input="photos", splits=SPLITS)
    run(input="photos", update=True, shards=2)  # the shares need not be given again
    assert Counter(splits().values()) == {"train": 56, "validation": 24}
    is_new = [int(Path(r["image/filename"][0].decode()).stem) > 39 for r in records("out", "train")]
    assert 8 < sum(is_new[:28]) < 20


def test_a_new_sample_joins_its_group_even_if_the_rest_of_it_has_gone():
    for patient in range(8):
        photo(f"photos/a/p{patient}_0.jpg", patient)
    run(input="photos", splits={"train": 0.5, "test": 0.5}, group_pattern=r"p\d")
    before = {name[:4]: split for name, split in splits().items()}
    for patient in range(8):
        photo(f"photos/a/p{patient}_1.jpg", 10 + patient)
        Path(f"photos/a/p{patient}_0.jpg").unlink() if patient else None
    run(input="photos", update=True)
    assert all(before[name[:4]] == split for name, split in splits().items())


def test_other_settings_convert_everything_and_splits_hold():
    class_folders(each=8)
    run(**JOB)
    before = splits()
    run(**JOB | {"resize": {"size": 6}, "seed": 5}, update=True)
    assert splits() == before and {r["image/height"][0] for r in records("out")} == {6}


def test_a_changed_row_of_a_table_is_a_changed_sample():
    for number in range(3):
        photo(f"set/{number}.jpg", number)
    rows = "file,label,age\n0.jpg,cat,1\n1.jpg,{},2\n2.jpg,dog,{}\n"
    run(input=save("set/t.csv", rows.format("cat", 3)))
    assert counts(run(input=save("set/t.csv", rows.format("dog", 4)), update=True)) == (0, 2, 0, 1)
    assert [(r["image/class/label"], r["age"]) for r in content("out")] == [
        ("cat", [1]),
        ("dog", [2]),
        ("dog", [4]),
    ]


def test_records_without_names_are_known_by_their_content():
    rows = [{"image": encode(picture(8, 8, n)), "label": n % 2} for n in range(13)]
    write_records("in/train-0", rows[3:])
    run("reshard", input="in", splits=SPLITS)
    before = splits(key="image")
    write_records("in/train-0", rows)
    assert counts(run("reshard", input="in", update=True)) == (3, 0, 0, 10)
    assert before.items() <= splits(key="image").items()


def test_a_damaged_old_record_is_converted_from_its_source():
    class_folders()
    run(input="photos")
    expected = content("out")
    flip_bit("out/train-00000-of-00001", 100)
    run(input="photos", previous="out", output="next")
    assert content("next") == expected


def test_a_split_that_has_left_the_input_leaves_the_output():
    class_folders("set/train"), class_folders("set/test", each=1)
    run(input="set")
    shutil.rmtree("set/test")
    result = run(input="set", update=True)
    assert result.removed == 2 and "test has no samples any more" in result.warnings[0]
    assert list(manifest("out")["splits"]) == ["train"] and not list(Path("out").glob("test*"))


@pytest.mark.parametrize("has_names", [True, False])
def test_an_output_without_ledgers_can_be_updated(has_names):
    """As those of release 0.1.0 are."""
    pixels = np.stack([picture(8, 8, seed) for seed in range(14)])

    def write(first):
        for number in range(first, 14) if has_names else ():
            photo(f"in/{'ab'[number % 2]}/{number}.jpg", number)
        Path("in").mkdir(exist_ok=True)
        return None if has_names else np.save("in/images.npy", pixels[first:])

    write(4)
    run(input="in", splits=SPLITS)
    before = splits(key="image/encoded")
    shutil.rmtree("out/.tfrecipes/ledgers")
    for path in Path("out/.tfrecipes/splits").iterdir():
        old = json.loads(path.read_text())
        save(path, json.dumps({k: old[k] for k in list(old)[:9]} | {"job": "of the release"}))
    write(0)
    assert run(input="in", update=True).added == 4
    assert before.items() <= splits(key="image/encoded").items() and len(records("out")) == 14


def test_a_changed_input_is_refused_with_how_many_samples_an_overwrite_would_move():
    class_folders(each=20)
    run(input="photos", splits=SPLITS)
    before = splits()
    for number in range(5):
        photo(f"photos/cat/new{number}.jpg", number)
    run(input="photos", splits=SPLITS, output="fresh")
    moved = sum(split != splits("fresh")[name] for name, split in before.items())
    with pytest.raises(ConfigError, match=rf"update=true .*\({moved} samples? would move"):
        run(input="photos", splits=SPLITS)


def test_previous_must_be_an_output():
    with pytest.raises(ConfigError, match="is no output of tfrecipes"):
        run(input=class_folders(), previous="photos")


def test_an_update_leaves_the_splits_of_other_inputs_alone():
    for name in ("train", "test"):
        photo(f"d/{name}.jpg", len(name))
        run(input=save(f"d/{name}.csv", f"file,label\n{name}.jpg,cat\n"))
    assert run(input="d/train.csv", update=True).removed == 0 and len(records("out")) == 2
    class_folders("set/train"), class_folders("set/val")
    run(input="set", output="both")
    result = run(input="set/train", output="both", update=True)
    assert "validation is not in this input" in result.warnings[0] and len(records("both")) == 16


@pytest.mark.parametrize("recipe", [None, "reshard"])
def test_corrected_class_names_are_changed_samples(recipe):
    write_records("in/train-0", [{"image": encode(picture(8, 8, n)), "label": n} for n in (0, 1)])
    save("in/labels.txt", "0:cat\n1:dog\n")
    run(recipe, input="in", shards=1)
    save("in/labels.txt", "0:dog\n1:cat\n")
    with pytest.raises(ConfigError, match="has changed since"):
        run(recipe, input="in", shards=1)
    assert run(recipe, input="in", shards=1, update=True).changed == 2
    assert [manifest("out")["labels"][str(r["label"][0])] for r in records("out")] == ["dog", "cat"]


def test_a_record_in_anothers_place_joins_its_own_group_and_a_torn_group_is_named():
    rows = [{"image": encode(picture(8, 8, n)), "patient": f"p{n}"} for n in range(6)]
    job = {"input": write_records("in/train-0", rows), "splits": {"train": 0.5, "test": 0.5}}
    run(**job, group="patient")
    homes = splits(key="patient")
    other = next(patient for patient, split in homes.items() if split != homes[b"p5"])
    write_records("in/train-0", [*rows[:5], {"image": encode(picture(8, 8, 9)), "patient": other}])
    assert not run(**job, previous="out", output="new").warnings
    assert len(records("new", homes[other])) == 4
    write_records("in/train-0", [*rows[:5], rows[5] | {"patient": other}])
    assert run(**job, update=True).warnings[0].endswith(f"samples keep theirs: {other.decode()}")
