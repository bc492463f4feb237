import json
import os
import shlex
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    by_name,
    class_folders,
    encode,
    imagenet_record,
    opened,
    picture,
    rejects,
    save,
    write_records,
)

from tfrecipes import ConfigError, DataError
from tfrecipes.builtin.readers import demo
from tfrecipes.cli.examine import job_for
from tfrecipes.cli.main import main
from tfrecipes.engine.context import Observer
from tfrecipes.storage.input import Input
from tfrecipes.tools.audit.run import audit

MARKUP = "<img src=x onerror=alert(1)>"


def audited(path, *settings):
    source = Input(path)
    return audit(job_for(source, ["reader=auto", *settings]), source, Observer(), settings)


def follow(found, finding):
    """The audit of what the command for this finding writes."""
    (command,) = (mend.command for mend in found.mends if mend.finding == finding)
    words = shlex.split(command)
    assert main([*words[1:], "workers=1"]) == 0
    return audited(words[2].removeprefix("output="))


def names(groups):
    return [[member.name for member in group] for group in groups]


@pytest.fixture
def troubled():
    root = Path("my photos")
    class_folders(root / "train", ("cat", "dog", "fox"))
    for name, seed in ("cat", 51), ("dog", 52), ("dog", 53), ("dog", 54):
        save(root / f"val/{name}/{seed}.jpg", encode(picture(seed=seed)))
    save(root / "val/cat/55.jpg", encode(picture(seed=55)))
    save(root / "val/cat/56.jpg", encode(picture(seed=56)))
    save(root / f"train/cat/{MARKUP}.png", encode(opened(encode(picture(seed=51))), "PNG"))
    save(root / "train/dog/same.jpg", (root / "train/cat/0.jpg").read_bytes())
    save(root / "train/dog/black.jpg", encode(np.zeros((48, 64, 3), np.uint8)))
    save(root / "train/dog/tiny.png", encode(picture(6, 9, 77), "PNG"))
    return root


def test_each_kind_of_problem_is_found(troubled, capsys):
    assert main(["audit", str(troubled), "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    leak = [
        {"name": "val/cat/51.jpg", "split": "validation", "label": "cat"},
        {"name": f"train/cat/{MARKUP}.png", "split": "train", "label": "cat"},
    ]
    conflict = [
        {"name": "train/cat/0.jpg", "split": "train", "label": "cat"},
        {"name": "train/dog/same.jpg", "split": "train", "label": "dog"},
    ]
    assert (found["leaks"], found["conflicts"]) == ([leak], [conflict])
    assert found["duplicates"] == [leak, conflict]
    assert found["classes"] == {
        "train": {"cat": 5, "dog": 7, "fox": 4},
        "validation": {"cat": 3, "dog": 3},
    }
    assert found["missing"] == {"validation": ["fox"]}
    assert [member["name"] for member in found["blank"] + found["tiny"]] == [
        "train/dog/black.jpg",
        "train/dog/tiny.png",
    ]


def test_each_command_fixes_its_finding(troubled):
    save(troubled / "train/dog/bad.jpg", b"no picture")
    save("fixes.csv", "train/dog/same.jpg,cat\n")
    Path("my photos-deduped").mkdir()  # someone else's
    found = audited(troubled)
    findings = ["unreadable", "conflicts", "duplicates", "blank", "tiny", "missing"]
    assert [mend.finding for mend in found.mends] == findings
    assert str(found).endswith(found.mends[-1].command)
    for finding in findings:
        assert not getattr(follow(found, finding), finding), finding
    assert "val/cat/51.jpg" in by_name("my photos-deduped2", "validation")
    assert len(rejects("my photos-deduped2")) == 3


def test_classes_too_rare_to_share_out_are_dropped_whatever_their_names():
    odd = ["a,b", 'say "x"', "007", "null", "${x}", "back\\", "é"]
    class_folders("set/train", [*odd, "rare"], each=1)
    for number, name in enumerate(odd):
        save(f"set/val/{name}/0.jpg", encode(picture(seed=70 + number)))
    assert follow(audited("set"), "missing").classes["train"] == dict.fromkeys(sorted(odd), 1)


def test_the_page_shows_the_copies_and_keeps_names_as_text(troubled, capsys):
    assert main(["audit", str(troubled), "-o", "pages/audit.html"]) == 1
    assert "leaks       1 group in several splits" in capsys.readouterr().out
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path("pages/audit.html").read_text())
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert [source[:27] for source in sources] == ["data:image/jpeg;base64,/9j/"] * 6
    assert f"train/cat/{MARKUP}.png" in texts
    assert not {"script", "link", "a"} & {tag for tag, _ in tags}


def test_foreign_records_go_by_their_place_and_their_own_text():
    def record(seed):
        features = imagenet_record(encode(picture(seed=seed)))
        return {key: value for key, value in features.items() if key != "image/filename"}

    write_records("in/train-0", map(record, (1, 2, 3)), "GZIP")
    write_records("in/test-0", map(record, (4, 2)), "GZIP")
    found = audited("in")
    assert names(found.leaks) == names(found.exact) == [["test-0#1", "train-0#1"]]
    assert found.classes == {"test": {"tench, Tinca tinca": 2}, "train": {"tench, Tinca tinca": 3}}
    assert len(found.thumbnails) == 2
    assert follow(found, "duplicates").samples == {"test": 2, "train": 2}


def test_the_commands_repeat_the_settings_and_write_outside_the_input():
    rows = [{"image_raw": picture(8, 6, seed).tobytes(), "label": 1} for seed in (1, 1, 2)]
    os.chdir(write_records("in/train-0", rows).parent)
    found = audited(".", "schema.shape=[8,6,3]")
    assert found.ok and not found.tiny and found.classes == {"train": {"1": 3}}
    assert main(shlex.split(found.mends[0].command)[1:]) == 0
    assert audited("../in-deduped", "schema.shape=[8,6,3]").samples == {"train": 2}


def test_objects_are_counted_where_images_have_no_label():
    Path("coco").mkdir()
    demo.write("coco", Path("coco"))
    counted = {}
    for file in Path("coco").rglob("*.json"):
        content = json.loads(file.read_text())
        called = {category["id"]: category["name"] for category in content["categories"]}
        for row in content["annotations"]:
            counted[called[row["category_id"]]] = counted.get(called[row["category_id"]], 0) + 1
    classes = audited("coco").classes.values()
    assert {name: sum(own.get(name, 0) for own in classes) for name in counted} == counted


def test_a_valid_set_passes_and_an_unreadable_sample_does_not(capsys):
    class_folders()
    assert main(["audit", "photos"]) == 0
    assert "tfrecipes" not in capsys.readouterr().out
    save("photos/cat/cut.jpg", encode(picture())[:-200])
    assert main(["audit", "photos"]) == 1
    assert "cat/cut.jpg: damaged JPEG" in capsys.readouterr().out


def test_records_without_an_image_are_reported_and_can_be_left_out():
    write_records("in/train-0", [imagenet_record(encode(picture())), {"words": "no image"}])
    found = audited("in")
    assert ["record 1" in fault.where for fault in found.unreadable] == [True]
    assert follow(found, "unreadable").ok


def test_what_cannot_be_audited_is_refused():
    write_records("in/train-0", [{"words": "no image"}])
    with pytest.raises(DataError, match="no image"):
        audited("in")
    with pytest.raises(ConfigError, match="splits has no effect"):
        audited("in", "splits={train:0.5,test:0.5}")
