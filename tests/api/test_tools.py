from pathlib import Path

import numpy as np
import pytest
from helpers import flip_bit, picture, write_records

import tfrecipes
from tfrecipes.config.jobs import prepare
from tfrecipes.config.request import as_arguments, from_arguments, from_keywords

TRICK = "<img src=x onerror=a()>\x1b[2J"


@pytest.fixture
def rows():
    found = [
        {
            "image": picture(seed=n),
            "label": (TRICK, "cat")[n % 2],
            "filename": f"{TRICK}{n}",
            TRICK: n,
        }
        for n in range(5)
    ]
    tfrecipes.write({"train": found, "test": found[:1]}, "out")
    return found


def assert_text_stays_text(result):
    assert "&lt;img src=x" in result._repr_html_() and "<img src=x" not in result._repr_html_()
    assert "<img src=x" in repr(result) and "\x1b" not in repr(result) + result._repr_html_()


def test_inspect(rows):
    found = tfrecipes.inspect(Path("out"), "train")
    assert (found.records, found.shards, found.splits) == (5, 1, {"train": 1})
    assert found.features["image/class/label"].role == "label"
    assert found.images["image/encoded"].width.median == 64
    assert found.classes == [(0, TRICK, 3), (1, "cat", 2)]
    assert found.as_json()["records"] == 5
    assert_text_stays_text(found)


def test_verify_returns_faults(rows):
    found = tfrecipes.verify("out")
    assert found.ok and (found.files, found.records, found.images) == (2, 6, 6)
    flip_bit("out/test-00000-of-00001", 100)
    Path("out/test-00000-of-00001").rename(f"out/test-{TRICK}.tfrecord")
    found = tfrecipes.verify("out")
    assert not found.ok and any("checksum" in fault for fault in found.faults)
    assert_text_stays_text(found)


def test_audit_and_diff(rows):
    found = tfrecipes.audit("out")
    assert [sorted(member.split for member in group) for group in found.leaks] == [
        ["test", "train"]
    ]
    assert_text_stays_text(found)
    tfrecipes.write({"train": rows[:4], "test": rows[:1]}, "fewer")
    changes = tfrecipes.diff("out", Path("fewer"))
    assert (changes.removed, changes.added, changes.unchanged) == ([f"{TRICK}4"], [], 5)
    assert_text_stays_text(changes)


def test_settings_say_how_to_read_and_show_draws():
    red = np.tile(np.uint8([200, 0, 0]), (5, 7, 1))
    write_records("raw/train-0", [{"image_raw": red.tobytes()}])
    schema = {"shape": [5, 7, 3]}
    assert tfrecipes.inspect("raw", schema=schema).images["image_raw"].height.max == 5
    assert tfrecipes.verify("raw", schema=schema).images == 1
    sheet = tfrecipes.show("raw", size=70, schema=schema)
    assert sheet.getpixel((43, 43)) == (200, 0, 0) and sheet._repr_png_().startswith(b"\x89PNG")


def test_suggested_commands_repeat_the_settings():
    settings = {"schema": {"plugin": "raw", "keep": ["a b", "007", 'q"', "null"]}, "seed": 3}
    request = from_keywords("resize", settings)
    typed = from_arguments(["+recipe=resize", *as_arguments(request)])
    assert prepare(typed).job.config == prepare(request).job.config


def test_every_public_class_and_function_is_documented():
    public = {name: getattr(tfrecipes, name) for name in tfrecipes.__all__}
    assert {"Reader", "Exporter", "Steps", "Inspection", "Verification", "Audit", "Diff"} <= {
        *public
    }
    generated = [name for name, one in public.items() if (one.__doc__ or "").startswith(f"{name}(")]
    assert [name for name, one in public.items() if not one.__doc__] + generated == []
