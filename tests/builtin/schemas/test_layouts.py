"""A feature changes only on evidence, and what may have gone stale is reported."""

import hashlib
import pickle
import random
import re
import shlex
import string
from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    cli,
    decode,
    encode,
    example,
    imagenet_record,
    manifest,
    parsed,
    picture,
    records,
    rewritten,
    write_records,
)

import tfrecipes
from tfrecipes import DataError
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.model.records.example import parse

PHOTO = encode(picture(40, 60))
GREY = encode(picture(40, 60, channels=1), "PNG")
HALF, CROP = {"size": 20}, {"size": 20, "mode": "crop"}


def job(rows, resize=None, **settings):
    write_records("in/train-0", rows)
    settings |= {"transforms": ["resize"], "resize": resize} if resize else {}
    result = tfrecipes.run(input="in", output="out", overwrite=True, **settings)
    return records("out"), list(result.warnings)


def reported_in(warnings):
    (warning,) = warnings
    return set(re.search(r"did not: (.*?)( \(|\. If)", warning)[1].split(", "))


def features(row):
    return parse(example(row))


@pytest.mark.parametrize("key", ["channel", "depth", "pixels"])
def test_a_number_that_agrees_with_some_images_only_is_carried(key):
    rows = [{"image": GREY, key: n} for n in (1, 3, 2400, 4)]
    assert job(rows) == ([parsed(example(row)) for row in rows], [])
    after, warnings = job(rows, HALF)
    assert [row[key] for row in after] == [[1], [3], [2400], [4]] and reported_in(warnings) == {key}


def test_sizes_that_agree_throughout_follow_the_image_in_their_own_kind():
    after, warnings = job([{"image": PHOTO, "rows": 40.0, "cols": 60.0, "depth": 3}] * 2, HALF)
    assert [repr(after[1][key]) for key in ("rows", "cols", "depth")] == ["[20.0]", "[30.0]", "[3]"]
    assert not warnings and manifest("out")["layout"]["cols"] == "width"


def test_the_height_and_width_of_something_else_are_carried():
    rows = [{"image": PHOTO, "height": 170 + n, "width": 50} for n in range(3)]
    after, warnings = job(rows, HALF)
    assert after[2]["height"] == [172] and reported_in(warnings) == {"height", "width"}


def test_a_record_that_contradicts_the_layout_is_an_error_that_names_the_key():
    md5 = hashlib.md5(GREY).hexdigest()
    usual = {"image": GREY, "channel": 1, "md5": md5, "xmin": 0.1, "ymin": 0.1}
    usual |= {"xmax": 0.5, "ymax": 0.5}
    schema = pickle.loads(pickle.dumps(Auto().with_records([features(usual)] * 3)))
    for key, value in {"channel": 4, "md5": md5[::-1], "xmax": 50.0}.items():
        odd = features(usual | {key: value})
        assert schema.write(schema.read(dict(odd))) == odd
        with pytest.raises(DataError, match=key):
            schema.write(schema.read(dict(odd)).turn(2))


def test_a_record_with_other_keys_is_inferred_alike_whichever_comes_first():
    sample = [features({"image": GREY, "channel": n}) for n in (1, 2)]
    rare = [features({"image": GREY, "channel": 1, "bands": n}) for n in (1, 7)]
    for order in (rare, rare[::-1]):
        schema = Auto().with_records(sample)
        roles = {row["bands"][0]: schema.feature_roles(schema.read(row), row) for row in order}
        assert [roles[n]["bands"] for n in (1, 7)] == ["channels", "carried"]
        assert roles[1]["channel"] == roles[7]["channel"] == "carried"


def test_a_feature_that_was_empty_throughout_the_sample_is_inferred_when_it_is_not():
    schema = Auto().with_records([features({"image": PHOTO, "mask": b""})])
    assert list(schema.read(features({"image": PHOTO, "mask": GREY})).masks) == ["mask"]


@pytest.mark.parametrize("length", [1024, 2048, 3072])
@pytest.mark.parametrize("raw", [False, True])
def test_an_embedding_is_no_image_whatever_its_length(length, raw):
    pixels, embedding = picture(32, 32), [n / 4096 for n in range(length)]
    image = (pixels / 255).ravel().tolist() if raw else encode(pixels, "PNG")
    row = {"image": image, "height": 32, "width": 32, "image_embedding": embedding}
    (after,), warnings = job([row], {"size": 16})
    assert (after["height"], after["image_embedding"]) == ([16], embedding)
    assert reported_in(warnings) == {"image_embedding"}


def classes():
    mask = np.zeros((40, 60), np.uint8)
    mask[4:22, 8:30], mask[26:38, 34:56] = 5, 190
    return mask


@pytest.mark.parametrize("key", ["annot", "zzz", "right_image"])
@pytest.mark.parametrize("colour", [False, True])
def test_a_few_values_beside_a_photo_stay_few_under_any_key(key, colour):
    mask = np.dstack([classes(), classes() // 2, 255 - classes()]) if colour else classes()
    after, warnings = rewritten({"image": PHOTO, key: encode(mask, "PNG")}, format="jpeg")
    assert np.array_equal(decode(after[key][0]).squeeze(), mask[1::2, 1::2]) and not warnings


def test_masks_with_no_image_are_each_resized_as_masks():
    (after,), _ = job([dict.fromkeys(("mask", "depth"), encode(classes(), "PNG"))], HALF)
    for key in ("mask", "depth"):
        assert np.array_equal(decode(after[key][0])[..., 0], classes()[1::2, 1::2])


def test_a_photo_is_no_mask_for_being_called_one():
    large = encode(picture(40, 60, 1), "PNG")
    job([{"image": PHOTO, "label": large, "seg_overlay": PHOTO}], HALF)
    assert set(manifest("out")["layout"].values()) == {"image", "other image"}


def test_a_band_of_classes_among_raw_bands_gains_no_values():
    rng = np.random.default_rng(1)
    row = {name: rng.uniform(0, 900, 2400).tolist() for name in ("B4", "B8")}
    row["cover"] = (classes() + 1.0).ravel().tolist()
    (after,), _ = job([row], HALF, schema={"shape": [40, 60]})
    assert (len(after["B8"]), len(after["cover"]), set(after["cover"])) == (600, 600, {1, 6, 191})


@pytest.mark.parametrize("values", [classes().astype("f2"), np.dstack([classes()] * 2)])
def test_two_bytes_a_pixel_of_unknown_type_stay_raw(values):
    row = {"image_raw": picture(40, 60).tobytes(), "height": 40, "width": 60}
    (after,), _ = job([row | {"depth_raw": values.tobytes()}], HALF, format="jpeg")
    assert after["depth_raw"] == [values[1::2, 1::2].tobytes()]


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_planes_of_bytes_are_not_taken_for_channels(count):
    planes = np.stack([np.roll(classes(), 3 * n, 1) for n in range(count)]).tobytes()
    (after,), warnings = job([{"image": PHOTO, "height": 40, "width": 60, "masks": planes}], HALF)
    assert after["masks"] == [planes] and reported_in(warnings) == {"masks"}


def test_a_tensor_keeps_its_axis_order_and_type_or_is_reported():
    stack = np.stack([np.roll(classes(), n, 1) for n in range(6)]).astype("i4")
    tensors = {"instance_masks": stack, "gt_boxes": np.float32([[3, 4, 30, 20]])}
    row = {key: tf.io.serialize_tensor(value).numpy() for key, value in tensors.items()}
    (after,), warnings = job([{"image": PHOTO, **row}], CROP)
    masks = tf.io.parse_tensor(after["instance_masks"][0], tf.int32)
    assert np.array_equal(masks, stack[:, 1::2, 11:50:2])
    assert after["gt_boxes"] == [row["gt_boxes"]] and reported_in(warnings) == {"gt_boxes"}


def test_a_y_beside_an_x_is_no_label():
    _, warnings = job([{"image": PHOTO, "x": 3, "y": 4, "w": 20, "h": 10, "note": "hi"}], CROP)
    assert reported_in(warnings) == set("xywh")


def test_a_flip_changes_the_geometry_and_a_new_format_does_not():
    rows = [{"image": PHOTO, "angle": 0.5, "shapes": '{"x": 3}'}]
    assert not job(rows, format="png")[1]
    (warning,) = job(rows, {"size": 40})[1]
    assert warning.startswith("resize changed no image")

    @dataclass(frozen=True)
    class Flip:
        def __call__(self, sample, rng):
            return sample.turn(2)

    tfrecipes.registry.add_transform("flipped", Flip)
    assert reported_in(job(rows, transforms=["flipped"])[1]) == {"angle", "shapes"}


def test_the_hint_silences_the_warning_and_the_next_job_remembers():
    (warning,) = job([{"image": PHOTO, "odd, key": 1.5, "é": 2, "7": 3, "null": 4}], HALF)[1]
    (setting,) = shlex.split(warning.partition("if not, add ")[2].partition(": 1 sample")[0])
    done = cli("+recipe=resize", "resize.size=20", "input=in", "output=quiet", setting)
    assert "warning" not in done.stderr and manifest("quiet")["layout"]["é"] == "kept"
    assert not tfrecipes.run("resize", input="quiet", output="next", resize={"size": 9}).warnings
    assert not job([{"image": PHOTO, "f1": 1, "f2": 2}], HALF, schema={"keep": ["f*"]})[1]


def standard_records():
    corners = {"xmin": [0.0, 0.3], "xmax": [0.1, 0.8], "ymin": [0.1, 0.2], "ymax": [0.5, 0.9]}
    detection = {"image/encoded": PHOTO, "image/height": 40, "image/width": 60}
    detection |= {f"image/object/bbox/{side}": values for side, values in corners.items()}
    detection |= {"image/object/class/label": [1, 2], "image/object/is_crowd": [0, 0]}
    detection |= {"image/object/area": [90.0, 800.0], "image/source_id": "7"}
    deeplab = {"image/encoded": PHOTO, "image/height": 40, "image/width": 60, "image/channels": 3}
    deeplab |= {"image/segmentation/class/encoded": encode(classes(), "PNG")}
    raw = {"image_raw": picture(40, 60).tobytes(), "height": 40, "width": 60, "depth": 3}
    tfds = {"image": PHOTO, "label": 2, "file_name": "a.jpg"}
    return [imagenet_record(PHOTO), detection, deeplab, raw | {"label": 1}, tfds]


@pytest.mark.parametrize("seed", range(30))
def test_random_features_come_out_unchanged_and_are_reported(seed):
    rng = random.Random(seed)
    words = "image channel depth height size box point score mask area embedding flow hash format"

    def name():
        noise = "".join(rng.choices(string.ascii_lowercase, k=5))
        return rng.choice("_/").join([*rng.sample(words.split(), rng.randint(0, 2)), noise])

    def values(kind, length):
        if kind == "text":
            return ["".join(rng.choices("abc def", k=12)) for _ in range(min(length, 9))]
        if kind == "binary":
            return [b"\0" + rng.randbytes(length - 1)]
        return [
            rng.randrange(9999) / 8 if kind is float else rng.randrange(9999) for _ in range(length)
        ]

    kinds = {name(): rng.choice([int, float, "text", "binary"]) for _ in range(6)}
    lengths = {key: rng.choice([1, 2, 3, 4, 8, 64, 600, 2400, 4800, 7200]) for key in kinds}
    base = standard_records()[seed % 5]
    rows = [base | {key: values(kinds[key], lengths[key]) for key in kinds} for _ in range(3)]
    for resize in (None, HALF, CROP):
        after, warnings = job(rows, resize)
        for old, new in zip(map(parsed, map(example, rows)), after, strict=True):
            assert {key: new[key] for key in kinds} == {key: old[key] for key in kinds}
        warnings = [text for text in warnings if not re.search("outside the crop|each box", text)]
        stale = {key for key, kind in kinds.items() if kind != "text"}
        assert reported_in(warnings) == stale if resize else not warnings


def test_standard_records_give_no_warning():
    for row in standard_records():
        assert not job([row], HALF)[1]


@pytest.mark.parametrize("recipe", ["coco", "voc", "yolo", "cifar", "imagenet", "segmentation"])
def test_our_outputs_give_no_warning_about_features(recipe):
    small = {"transforms": ["resize"], "resize": {"size": 16}}
    warnings = tfrecipes.run(recipe, **small).warnings
    later = tfrecipes.run("resize", input=f"tfrecipes-out/{recipe}", output="o", resize={"size": 8})
    assert not [text for text in (*warnings, *later.warnings) if "geometry" in text]


def test_the_hint_for_a_fault_follows_its_type_and_not_its_text():
    key = "points between 0 and 1"
    box = {"xmin": 0.1, "ymin": 0.1, "xmax": 0.5, "ymax": 0.5}
    usual = {"image": GREY, key: [0.1, 0.2], **box}
    schema = Auto(points=((key,),)).with_records([features(usual)])
    for odd, expected in ({"xmax": 50.0}, "schema.units=pixels"), ({key: [0.1]}, "schema.keep"):
        with pytest.raises(DataError) as error:
            schema.write(schema.read(features(usual | odd)).turn(2))
        assert expected in error.value.hint
