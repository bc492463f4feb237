"""A dataset follows its input from week to week, and no sample changes its split."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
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
        if has_names:
            for number in range(first, 14):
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


def test_a_record_in_anothers_place_joins_its_own_group_and_a_divided_group_is_reported():
    rows = [{"image": encode(picture(8, 8, n)), "patient": f"p{n}"} for n in range(6)]
    job = {"input": write_records("in/train-0", rows), "splits": {"train": 0.5, "test": 0.5}}
    run(**job, group="patient")
    before = splits(key="patient")
    other = next(patient for patient, split in before.items() if split != before[b"p5"])
    write_records("in/train-0", [*rows[:5], {"image": encode(picture(8, 8, 9)), "patient": other}])
    assert not run(**job, previous="out", output="new").warnings
    assert len(records("new", before[other])) == 4
    write_records("in/train-0", [*rows[:5], rows[5] | {"patient": other}])
    assert run(**job, update=True).warnings[0].endswith(f"samples keep theirs: {other.decode()}")


HALVES = {"train": 0.5, "validation": 0.5}


def texts_and_labels(folder="out"):
    return {(r["image/class/text"][0].decode(), r["image/class/label"][0]) for r in records(folder)}


def test_splits_hold_against_a_rewritten_copy_that_does_not_say_how_they_were_drawn():
    run(input=class_folders(), splits=HALVES, output="first")
    run("resize", input="first", resize={"size": 8})
    result = run(input="photos", reader="image_folder", previous="out", output="second")
    assert "the input does not give the split validation" in result.warnings[0]
    run(input="photos", reader="image_folder", update=True)
    run(input="photos", previous="second", output="third")
    assert splits() == splits("second") == splits("third") == splits("first")


def test_a_test_folder_is_not_shared_out_by_the_draw_of_other_splits():
    run(input=class_folders(), splits=HALVES)
    run(input=class_folders("official/test", each=1).parent)
    run(input="official", previous="out", output="next")
    assert list(splits("next").values()) == ["test", "test"]


def test_samples_follow_folders_that_the_user_has_merged():
    class_folders("set/train"), photo("set/test/cat/9.jpg", 9)
    run(input="set")
    Path("set/test/cat/9.jpg").rename("set/train/cat/9.jpg")
    shutil.rmtree("set/test")
    run(input="set", update=True)
    assert list(splits().values()) == 9 * ["train"]


def test_new_rows_in_the_places_of_removed_ones_keep_their_groups_whole():
    old = [{"image": picture(4, 4, [p, n]), "patient": p} for n in range(2) for p in range(4)]
    new = [{"image": picture(4, 4, [p, n]), "patient": p} for p in (4, 5) for n in range(2)]
    tfrecipes.write(old, "out", splits=HALVES, group="patient")
    result = tfrecipes.write(old[:4] + new, "out", update=True, splits=HALVES)
    assert counts(result) == (4, 0, 4, 4)
    assert len({(r["patient"][0], s) for s in HALVES for r in records("out", s)}) == 6


def test_a_split_that_a_limit_emptied_gets_its_samples_back_unless_it_was_overwritten():
    run(input=class_folders(), splits=HALVES)
    before = splits()
    run(input="photos", update=True, limit=1)
    shutil.copytree("out", "copy")
    run(input="photos", update=True, limit=None, seed=1)
    assert splits() == before
    run(input="photos", output="copy", splits=HALVES, overwrite=True)
    assert not list(Path("copy/.tfrecipes/history").iterdir())


def test_a_requested_number_is_given_and_reported():
    run(input=class_folders())
    result = run(input="photos", update=True, transforms=["relabel"], relabel={"classes": {1: 9}})
    assert texts_and_labels() == {("cat", 0), ("dog", 9)}
    assert result.warnings[0].endswith("other numbers than they had before: dog")


def test_closing_gaps_keeps_the_numbers_when_a_class_arrives_in_a_gap():
    job = {"transforms": ["relabel"], "relabel": {"renumber": True}}
    job["reader"] = {"labels": str(save("ids.txt", "1:cat\n5:dog\n"))}
    run(input=class_folders(), **job)
    photo("photos/ant/0.jpg", 1), save("ids.txt", "1:cat\n3:ant\n5:dog\n")
    run(input="photos", update=True, **job)
    assert texts_and_labels() == {("cat", 0), ("dog", 1), ("ant", 2)}


def test_a_mask_class_takes_its_corrected_name():
    photo("set/images/a.jpg", 0)
    save("set/masks/a.png", encode(picture(12, 16, channels=1) % 2, "PNG"))
    save("set/labels.txt", "0:background\n1:cta\n")
    run(input="set")
    save("set/labels.txt", "0:background\n1:cat\n")
    run(input="set", update=True)
    assert manifest("out")["labels"] == {"0": "background", "1": "cat"}


def test_a_merge_follows_the_corrected_labels_of_its_second_input():
    for name in "ab":
        rows = [{"image": encode(picture(8, 8, [n, ord(name)])), "label": n} for n in (0, 1)]
        write_records(f"{name}/train-0", rows)
        save(f"{name}/labels.txt", "0:cat\n1:dog\n")
    run("merge", input=["a", "b"], shuffle=False)
    save("b/labels.txt", "0:dog\n1:cat\n")
    assert counts(run("merge", input=["a", "b"], shuffle=False, update=True)) == (0, 2, 0, 2)
    assert [r["label"][0] for r in records("out")] == [0, 1, 1, 0]


def test_a_function_that_reads_a_file_is_applied_again():
    def tag(sample):
        return sample.replace(features={"tag": Path("tag.txt").read_text()})

    class_folders(each=1)
    for text in ("old", "new"):
        save("tag.txt", text)
        run(input="photos", transforms=[tag], update=True)
        assert [r["tag"] for r in records("out")] == 2 * [[text.encode()]]


def test_a_self_contained_function_is_not_applied_to_unchanged_samples(monkeypatch):
    job = {"input": class_folders(), "transforms": [lambda sample: sample.resize((8, 8))]}
    run(**job)
    monkeypatch.setattr(opencv, "decode", None)
    assert run(**job, previous="out", output="next", shards=2).kept == 8
    assert content("next") == content("out")


def test_touching_a_file_replaces_no_shard():
    run(input=class_folders())
    before = Path("out/train-00000-of-00001").stat().st_ino
    os.utime("photos/cat/0.jpg", (9, 9))
    assert counts(run(input="photos", update=True)) == (0, 0, 0, 8)
    assert Path("out/train-00000-of-00001").stat().st_ino == before
    assert run(input="photos").reused == 1
