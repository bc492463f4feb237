"""Layout inference by itself: records and settings in, roles and evidence out. No job runs."""

import base64
import hashlib
import json

import numpy as np
import pytest
from helpers import encode, picture

from tfrecipes import Bytes, DataError, Floats, Image, Ints
from tfrecipes.base.errors import (
    NoImageError,
    SizeMismatchError,
    UnknownPixelFormatError,
    UnknownShapeError,
)
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.builtin.tfds_features import node, shape
from tfrecipes.engine.code_hash import code_hash
from tfrecipes.model.records.features import Steps, as_feature

RGB = picture(16, 24)
CLASSES = np.zeros((16, 24), np.uint8)
CLASSES[3:9, 4:12] = 7
JPEG, PNG, MASK = encode(RGB), encode(RGB, "PNG"), encode(CLASSES, "PNG")
GREY = encode(picture(16, 24, channels=1), "PNG")
SIZE = {"height": 16, "width": 24}
CORNERS = {"xmin": [0.1, 0.4], "ymin": [0.1, 0.2], "xmax": [0.3, 0.9], "ymax": [0.5, 0.8]}
DETECTION = {"image/encoded": JPEG} | {f"image/object/bbox/{k}": v for k, v in CORNERS.items()}
NOISE = np.random.default_rng(0).random(16 * 24 * 3)


def as_record(row):
    return {key: as_feature(value) for key, value in row.items()}


def fitted(*rows, sidecars=None, **settings):
    texts = {name: json.dumps(content) for name, content in (sidecars or {}).items()}
    return Auto(**settings).with_sidecars(texts).with_records(list(map(as_record, rows)))


def layout_of(*rows, **settings):
    return fitted(*rows, **settings).layouts.of(as_record(rows[0]))


def tfds(**features):
    return {"features.json": node("featuresDict", features=features)}


# fmt: off
ROLES = [
    # The other features, the key in question, its value, and its role.
    ({}, "anything", JPEG, "image"),
    ({}, "anything", base64.b64encode(JPEG), "image"),
    (SIZE, "anything", RGB.tobytes(), "image"),
    ({"pixels": 256}, "image_raw", bytes(256), "image"),
    ({"image": JPEG}, "right", JPEG, "other image"),
    ({"image": JPEG}, "label", PNG, "other image"),
    ({"image": JPEG, **SIZE}, "right_image", RGB.tobytes(), "other image"),
    ({"image": JPEG, **SIZE}, "image_embedding", NOISE, "carried"),
    ({"image": JPEG}, "anything", MASK, "mask"),
    ({"image": JPEG}, "depth", GREY, "mask"),
    ({"image": JPEG}, "target", GREY, "mask"),
    ({"image": JPEG}, "anything", GREY, "other image"),
    ({"image": JPEG, **SIZE}, "mask", CLASSES.tobytes(), "mask"),
    ({"image": JPEG, **SIZE}, "mask_scores", NOISE[: 16 * 24], "carried"),
    ({"image": JPEG, "cols": 24}, "rows", 16, "height"),
    ({"image": JPEG, "width": 50}, "height", 170, "carried"),
    ({"image": JPEG}, "height", 16, "carried"),
    ({"image/encoded": JPEG, "image/width": 50}, "image/height", 170, "height"),
    ({"image": JPEG, **SIZE, "b/image": JPEG, "b/width": 24}, "b/height", 16, "height of b/image"),
    ({"image": JPEG}, "depth", 3, "channels"),
    ({"image": JPEG}, "depth", 8, "carried"),
    ({"image": JPEG}, "shape", [16, 24, 3], "shape"),
    ({"image": JPEG}, "format", "jpg", "format"),
    ({"image": JPEG}, "format", "portrait", "kept"),
    ({"image": JPEG}, "md5", hashlib.md5(JPEG).hexdigest(), "hash"),
    ({"image": JPEG}, "sha256", hashlib.sha256(JPEG).digest(), "hash"),
    ({"image": JPEG}, "md5", hashlib.md5(PNG).hexdigest(), "kept"),
    ({"image": JPEG}, "label", 3, "label"),
    ({"image": JPEG}, "label", "cat", "text"),
    ({"image": JPEG}, "fileName", "a.jpg", "filename"),
    ({"x": JPEG}, "y", 3, "label"),
    ({"image": JPEG, "x": 5}, "y", 3, "carried"),
    ({"image": JPEG}, "caption", "two cats", "kept"),
    ({"image": JPEG}, "shapes", '{"x": 3}', "carried"),
    ({"image": JPEG, **CORNERS}, "ymax", [0.5, 0.8], "box ymax"),
    ({"image": JPEG, **CORNERS}, "ymax", [8.0, 12.0], "carried"),
    ({"image": JPEG, **CORNERS}, "labels", [1, 2], "object label"),
    ({"image": JPEG, **CORNERS}, "ages", [1, 2], "carried"),
    ({"image": JPEG}, "bbox", [0.1, 0.1, 0.5, 0.5], "carried"),
    ({"image": JPEG, "landmarks/y": [0.5]}, "landmarks/x", [0.5], "point x"),
    (DETECTION, "image/object/class/text", ["a", "b"], "object text"),
    (DETECTION, "image/object/area", [30.0, 90.0], "object area"),
    (DETECTION, "image/object/area", [0.1, 0.3], "object column"),
    (DETECTION, "image/object/pair", [1, 2, 3, 4], "object column"),
    (DETECTION, "image/object/pair", [1, 2, 3], "carried"),
    (DETECTION, "image/object/mask", [MASK, MASK], "object mask"),
    (DETECTION, "image/object/mask", [MASK] * 3, "mask"),
    (DETECTION, "labels", [1, 2], "carried"),
    (DETECTION | {"image/object/keypoint/y": [0.2] * 4}, "image/object/keypoint/x", [0.2] * 4,
     "object point x"),
]
DECLARED = [
    # The record beside an `image`, the settings, and the role and evidence of the key `k`.
    ({"k": PNG}, {"masks": ("k",)}, "mask", "declared"),
    ({"k": MASK}, {"images": ("image", "k")}, "other image", "declared"),
    ({"k": JPEG}, {"images": ("image",)}, "carried", None),
    ({"k": JPEG}, {"keep": ("k",)}, "kept", "declared"),
    ({"k": JPEG}, {"keep": ("*",)}, "other image", "its bytes"),
    ({"k": 1.5}, {"keep": ("*",)}, "kept", "declared"),
    ({"k": 4, "label": 2}, {"keys": {"label": "k"}}, "label", "declared"),
    ({"k": [2, 3, 9, 9]}, {"boxes": ("k",), "box_order": "xywh", "units": "pixels"},
     "box xmin,ymin,width,height in pixels", "declared"),
    ({"k": [0.5, 0.5]}, {"points": (("k",),)}, "point x,y", "declared"),
    ({"k": [1, 2], **CORNERS}, {"columns": ("k",)}, "object column", "declared"),
    ({"k": PNG}, {"sidecars": {"layout.json": {"k": "mask"}}}, "mask", "manifest"),
    ({"k": 1.5}, {"sidecars": {"layout.json": {"k": "kept"}}}, "kept", "manifest"),
    ({"k": PNG}, {"sidecars": {"layout.json": {"k": "mask"}}, "images": ("image", "k")},
     "other image", "declared"),
    ({"k": [2, 3]}, {"sidecars": {"layout.json": {"k": "point x,y in pixels"}}},
     "point x,y in pixels", "manifest"),
    ({"k": PNG}, {"sidecars": tfds(k=node("image", useColormap=True))}, "mask", "features.json"),
    ({"k": [0.1, 0.1, 0.5, 0.5]}, {"sidecars": tfds(k=node("boundingBox"))},
     "box ymin,xmin,ymax,xmax", "features.json"),
]
RAW = [
    # The stored value, the other features, the settings, and the pixels that they stand for.
    (RGB.tobytes(), SIZE, {}, RGB),
    (RGB.tobytes(), SIZE | {"depth": 8}, {}, RGB),
    (RGB.tobytes(), {}, {"shape": (16, 24, 3)}, RGB),
    (RGB.transpose(2, 0, 1).tobytes(), {"shape": [3, 16, 24]}, {}, RGB),
    (RGB.transpose(2, 0, 1).tobytes(), SIZE, {"channels_first": True}, RGB),
    (RGB.astype("f4").tobytes(), SIZE, {}, RGB.astype("f4")),
    (RGB.astype("u2").tobytes(), SIZE, {"dtype": "uint16"}, RGB.astype("u2")),
    (RGB.ravel(), SIZE, {}, RGB),
    (RGB.tobytes(), {},
     {"sidecars": tfds(image=node("tensor", shape=shape(-1, 24, 3), dtype="uint8",
                                  encoding="bytes"))}, RGB),
]
NO_IMAGE = [
    ({"fare": 1.5}, NoImageError, "no image among the features fare"),
    ({"image": b"", "mask": MASK}, NoImageError, "image is empty"),
    ({"file": "a/b.jpg"}, NoImageError, "only the path"),
    ({"blob": bytes(100)}, UnknownShapeError, "blob: the shape is unknown"),
    ({"image": bytes(100)}, UnknownShapeError, "image: the shape is unknown"),
    ({"image": bytes(16 * 24 * 4), **SIZE}, UnknownPixelFormatError, "4 bytes a pixel"),
    ({"image": bytes(100), **SIZE}, SizeMismatchError, "do not fit 16×24"),
    ({"image/encoded": bytes(100)}, UnknownShapeError, "image/encoded: the shape is unknown"),
    ({"image/encoded": b"<html>Not found</html>"}, DataError, "image/encoded: its bytes are in no"),
    ({"R": NOISE, "G": NOISE}, NoImageError, "G: the shape is unknown"),
]
# fmt: on


def short_id(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(("others", "key", "value", "role"), ROLES, ids=short_id)
def test_keys_and_values_give_a_role(others, key, value, role):
    assert str(layout_of(others | {key: value}).roles[key]) == role


@pytest.mark.parametrize(("row", "settings", "role", "evidence"), DECLARED, ids=short_id)
def test_settings_and_sidecars_give_a_role(row, settings, role, evidence):
    layout = layout_of({"image": JPEG, **row}, **settings)
    assert (str(layout.roles["k"]), layout.evidence.get("k")) == (role, evidence)


@pytest.mark.parametrize(("value", "others", "settings", "pixels"), RAW, ids=short_id)
def test_raw_pixels_get_their_shape_and_type(value, others, settings, pixels):
    row = {"image": value, **others}
    image = fitted(row, **settings).read(as_record(row)).image
    np.testing.assert_array_equal(image.pixels(), pixels, strict=True)


@pytest.mark.parametrize(("row", "kind", "message"), NO_IMAGE, ids=short_id)
def test_a_record_without_an_image_gives_an_error_of_the_right_type(row, kind, message):
    with pytest.raises(DataError, match=message) as error:
        fitted(row).read(as_record(row))
    assert type(error.value) is kind


@pytest.mark.parametrize(
    ("usual", "key", "wrong", "role_if_one_is_wrong"),
    [
        (SIZE, "height", 99, "height"),
        ({"h": 16, "w": 24}, "h", 99, "carried"),
        ({"format": "jpeg"}, "format", "png", "format"),
        ({"channels": 3}, "channels", 1, "carried"),
        (CORNERS, "xmin", [5.0, 9.0], "carried"),
        (DETECTION, "image/object/bbox/xmin", [5.0, 9.0], "box xmin"),
    ],
    ids=short_id,
)
def test_only_strong_evidence_survives_one_wrong_record(usual, key, wrong, role_if_one_is_wrong):
    row = usual if "image/encoded" in usual else {"image": JPEG, **usual}
    assert layout_of(row, row, row).roles[key].name != "carried"
    assert str(layout_of(row, row, row | {key: wrong}).roles[key]) == role_if_one_is_wrong


@pytest.mark.parametrize(
    ("row", "settings", "main"),
    [
        ({"a_image": JPEG, "image": JPEG}, {}, "image"),
        ({"a": encode(RGB[:8]), "b": JPEG, **SIZE}, {}, "b"),
        ({"a": JPEG, "b": JPEG}, {"images": ("b", "a")}, "b"),
        ({"a": MASK, "b": JPEG}, {}, "b"),
    ],
    ids=short_id,
)
def test_the_main_image(row, settings, main):
    assert layout_of(row, **settings).images[0].key == main


def test_a_mask_belongs_to_the_image_with_the_closest_key():
    layout = layout_of({"left/image": JPEG, "right/image": JPEG, "right/mask": MASK})
    assert [field.owner for field in layout.images] == ["", "", "right/image"]


def test_a_list_beside_feature_lists_of_boxes_is_no_column():
    row = {f"{side}[]": Steps([Floats(values)] * 2) for side, values in CORNERS.items()}
    row |= {"frames[]": Steps([Bytes([JPEG])] * 2), "ratings": [4, 5]}
    layout = layout_of(row)
    assert str(layout.roles["xmin[]"]) == "box xmin"
    assert list(layout.maybe_stale) == ["ratings"]


def test_points_in_a_record_without_boxes_are_a_fault():
    points = {f"image/object/keypoint/{axis}": [0.2, 0.4] for axis in "xy"}
    schema = fitted(DETECTION | points)
    row = dict.fromkeys(DETECTION, Floats()) | points | {"image/encoded": JPEG}
    with pytest.raises(DataError, match="keypoint/x has 2 points for 0 boxes"):
        schema.write(schema.read(as_record(row)).turn(2))


def test_a_column_that_only_some_frames_have_is_refused():
    row = {"frames": [JPEG, JPEG], **CORNERS}
    schema = fitted(row)
    sample = schema.read(as_record(row))
    labelled = type(sample.objects)(sample.objects.boxes, {"score": Ints([1])})
    with pytest.raises(DataError, match="only some frames have score"):
        schema.write(sample.replace(objects=labelled))


def test_conclusions_hash_as_in_released_fingerprints():
    """The expected hash is from release 0.2.0. Another would make updates convert everything."""
    sidecars = tfds(box=node("boundingBox"), odd=node("boundingBox", bboxFormat="?"))
    sidecars["layout.json"] = {"second": "other image", "mask": "mask", "n": "object column"}
    row = {"image": RGB.tobytes(), "second": JPEG, "mask": CLASSES.tobytes(), **SIZE}
    schema = fitted(row | {"box": [0.1, 0.1, 0.5, 0.5], "n": 1}, sidecars=sidecars)
    assert code_hash(schema.conclusions) == "3ed142a40402"


def test_a_malformed_features_file_is_an_error_that_names_it():
    with pytest.raises(DataError, match=r"features\.json does not describe features"):
        fitted({"image": JPEG}, sidecars={"features.json": {"sequence": {}}})


def rewritten(row, change, **settings):
    """The record that results from reading `row` and applying `change` to its sample."""
    schema = fitted(row, **settings)
    return schema.write(change(schema.read(as_record(row))))


def halved(sample):
    return sample.resize((8, 12)).replace(image=Image.from_bytes(encode(picture(8, 12))))


def test_an_area_in_pixels_follows_a_resize_under_any_key():
    row = DETECTION | {"image/object/mask_area": [40.0, 200.0]}
    record = rewritten(row, halved)
    assert record["image/object/mask_area"] == [10, 50]


def test_an_area_that_is_larger_than_the_image_is_not_rescaled():
    row = DETECTION | {"image/object/land_area": [40.0, 9000.0]}
    record = rewritten(row, halved)
    assert record["image/object/land_area"] == [40, 9000]


def test_removing_the_objects_empties_the_boxes_and_their_columns():
    row = DETECTION | {"image/object/class/label": [1, 2]}
    record = rewritten(row, lambda sample: sample.replace(objects=None))
    assert not any(values for key, values in record.items() if key.startswith("image/object/"))


def test_removing_a_second_image_removes_its_feature():
    record = rewritten({"image": JPEG, "right": JPEG}, lambda sample: sample.replace(others={}))
    assert list(record) == ["image"]


def test_the_single_box_of_a_tfds_feature_cannot_be_dropped():
    row = {"image": JPEG, "bbox": [0.1, 0.1, 0.5, 0.5]}
    sidecars = tfds(bbox=node("boundingBox", shape=shape(4), dtype="float32"))
    with pytest.raises(DataError, match="number of boxes in bbox cannot change"):
        rewritten(row, lambda sample: sample.replace(objects=None), sidecars=sidecars)


def test_frames_stay_in_one_feature_under_another_schema():
    row = {"image": JPEG, "frames": [JPEG, PNG, JPEG]}
    record = Auto().write(fitted(row).read(as_record(row)))
    assert record["frames"] == [JPEG, PNG, JPEG]


def test_a_second_set_of_boxes_survives_under_another_schema():
    row = DETECTION | {f"image/object/part/bbox/{k}": v[:1] for k, v in CORNERS.items()}
    schema = fitted(row)
    record = Auto().write(schema.read(as_record(row)))
    (parts,) = fitted(record).read(record).more_objects.values()
    np.testing.assert_allclose(parts.boxes, [[0.1, 0.1, 0.3, 0.5]], atol=1e-6)
