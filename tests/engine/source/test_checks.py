"""Every input is read or refused, and every file is used, or is clutter, or is reported."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import class_folders, encode, manifest, picture, records, save, write_records

import tfrecipes
from tfrecipes import DataError

JPEG = encode(picture(16, 16))


def run(*recipe, **settings):
    return tfrecipes.run(*recipe, **{"output": "out", **settings})


def test_files_that_no_sample_uses_are_reported_and_clutter_is_not():
    write_records("in/train-0", [{"image": JPEG}])
    for name in ("README.md", "LICENSE", ".DS_Store", "train-0.idx", "boxes.csv"):
        save(f"in/{name}", "a,b\n")
    for number in range(9):
        save(f"in/extra/{number}.jpg", JPEG)
    (warning,) = run("reshard", input="in").warnings
    assert "10 files ignored" in warning and "boxes.csv, extra/0.jpg and 8 like it" in warning


def test_our_own_output_has_nothing_to_report():
    run(input=class_folders(), output="in")
    assert run(input="in").warnings == ()


def test_someone_elses_manifest_hides_no_shards():
    write_records("in/train-0", [{"image": JPEG}] * 3), save("in/manifest.json", '{"name": "mine"}')
    write_records("in/validation/val-0", [{"image": JPEG}] * 5)
    assert run("reshard", input="in").records == 8


def test_a_dataset_below_another_is_reported():
    run(input=class_folders(), output="in"), run(input="photos", output="in/other")
    result = run("reshard", input="in")
    assert result.records == 8 and "other/" in result.warnings[0]


def test_a_broken_link_that_may_be_a_folder_is_an_error():
    write_records("in/train/train-0", [{"image": JPEG}])
    os.symlink("../unmounted/validation", "in/validation")
    with pytest.raises(DataError, match="validation: the link is broken"):
        run("reshard", input="in")
    assert "validation" in run("reshard", input="in", on_error="skip").warnings[0]


def test_an_input_that_the_reader_has_no_use_for_is_refused():
    run(input=class_folders(), output="records")
    with pytest.raises(DataError, match=r"^photos: reader=tfrecord reads the other inputs"):
        run(input=["records", "photos"])


def test_an_unfinished_output_is_not_taken_for_a_whole_input():
    for name in "ab":
        write_records(f"in/{name}.tfrecord", [{"image": JPEG}])
    run(input="in", output="half", rank=0, world_size=2)
    with pytest.raises(DataError, match="half is incomplete: the job that writes it"):
        run(input="half")


def test_a_duplicate_is_counted_in_its_own_split():
    class_folders("set/test", ("cat",), each=2), class_folders("set/train", ("x", "cat"), each=2)
    save("set/train/cat/copy.jpg", Path("set/train/cat/0.jpg").read_bytes())
    for path in Path("set/train/x").iterdir():
        path.unlink()
    run(input="set", transforms=["dedupe"])
    counts = {n: (s["records"], s["rejected"]) for n, s in manifest("out")["splits"].items()}
    assert counts == {"test": (2, 0), "train": (2, 1)} and len(records("out")) == 4


def test_windows_is_told_to_use_wsl():
    code = "import sys; sys.modules['fcntl'] = None; import tfrecipes.__main__"
    done = subprocess.run([sys.executable, "-c", code, "input=."], capture_output=True, text=True)
    assert (
        done.returncode == 1 and "Windows is not supported" in done.stderr and "WSL" in done.stderr
    )
