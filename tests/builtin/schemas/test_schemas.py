"""Images inside other people's records, and the features that must stay true of them."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    SHARED,
    boxes,
    decode,
    encode,
    imagenet_record,
    imagenet_shards,
    needs_shared,
    opened,
    payloads,
    picture,
    records,
    rewritten,
    save,
    write_records,
)

import tfrecipes
from tfrecipes import DataError
from tfrecipes.builtin.schemas.named import Auto

PIXELS = picture(40, 60)
SIZE = {"height": 40, "width": 60}
HALF = {"resize": {"size": 20}}


def test_the_payload_decides_and_each_format_keeps_its_spelling():
    given = {"jpg": "JPEG", "PNG": "PNG", "gif": "GIF", "webp": "WEBP"}
    rows = [{"image_raw": encode(PIXELS, kind), "format": word} for word, kind in given.items()]
    write_records("in/train-0", rows)
    tfrecipes.run("resize", input="in", output="kept", **HALF)
    tfrecipes.run("resize", input="in", output="jpeg", format="JPG", **HALF)
    assert [
        (r["format"][0].decode(), opened(r["image_raw"][0]).format) for r in records("kept")
    ] == [*given.items()]
    assert [r["format"][0] for r in records("jpeg")] == [b"jpg", b"JPEG", b"jpeg", b"jpeg"]


def test_an_image_that_needs_no_change_keeps_its_whole_record():
    source = imagenet_shards(shards=1)
    tfrecipes.run("resize", input=source, output="out")
    assert (
        Path("out/train-00000-of-00001").read_bytes()
        == Path("in/train-00000-of-00001").read_bytes()
    )


def test_pairs_frames_and_masks_are_all_rewritten():
    classes = np.random.default_rng(0).choice([0, 7, 200], (40, 60)).astype(np.uint8)
    after, _ = rewritten(
        {
            "left/image": encode(PIXELS),
            "left/height": 40,
            "left/width": 60,
            "right/image": encode(picture(80, 80), "PNG"),
            "right/height": 80,
            "right/width": 80,
            "left/mask": encode(classes, "PNG"),
            "frames": [encode(picture(40, 40, n)) for n in range(3)],
        }
    )
    assert [after[f"{side}/width"] for side in ("left", "right")] == [[30], [20]]
    assert decode(after["right/image"][0]).shape == (20, 20, 3)
    assert [decode(frame).shape for frame in after["frames"]] == [(20, 20, 3)] * 3
    assert np.array_equal(decode(after["left/mask"][0])[..., 0], classes[1::2, 1::2])


def test_the_frames_of_a_sequence_example_are_rewritten():
    steps = [{"bytes_list": {"value": [encode(picture(40, 60, n))]}} for n in range(2)]
    lists = {
        "feature_list": {
            "rgb": {"feature": steps},
            "t": {"feature": [{"int64_list": {"value": [5]}}]},
        }
    }
    write_records("in/train-0", [tf.train.SequenceExample(feature_lists=lists).SerializeToString()])
    tfrecipes.run("resize", input="in", output="out", **HALF)
    after = tf.train.SequenceExample.FromString(
        payloads("out/train-0")[0]
    ).feature_lists.feature_list
    assert [decode(step.bytes_list.value[0]).shape for step in after["rgb"].feature] == [
        (20, 30, 3)
    ] * 2
    assert after["t"].feature[0].int64_list.value == [5]


def test_an_embedding_that_happens_to_fit_the_image_is_left_unchanged():
    after, warnings = rewritten({"image": encode(PIXELS), "embedding": [0.5] * 2400, **SIZE})
    assert after["embedding"] == [0.5] * 2400 and "embedding has the size of an image" in warnings


def test_features_that_only_resemble_metadata_are_left_unchanged():
    others = {"h": 5, "w": 6, "audio/encoded": bytes(range(99))}
    after, _ = rewritten({"image": encode(PIXELS), **SIZE, **others})
    assert [after[key] for key in ("height", "width", *others)] == [
        [20],
        [30],
        [5],
        [6],
        [bytes(range(99))],
    ]


def test_labels_under_another_prefix_follow_their_boxes():
    corners = {"xmin": [0.0, 0.4], "xmax": [0.1, 0.6], "ymin": [0.0, 0.0], "ymax": [1.0, 1.0]}
    record = {
        "image": encode(PIXELS),
        "labels": [1, 2],
        **{f"bbox/{k}": v for k, v in corners.items()},
    }
    assert rewritten(record, resize={"size": 20, "mode": "crop"})[0]["labels"] == [2]


def test_a_standard_schema_reports_the_image_that_it_leaves_unchanged():
    record = imagenet_record(encode(PIXELS), thumbnail=encode(PIXELS))
    after, warnings = rewritten(record, "imagenet_resize")
    assert after["thumbnail"] == [record["thumbnail"]] and "thumbnail holds an image" in warnings


def detection_record():
    masks = np.zeros((2, 40, 60), np.uint8)
    masks[0, 10:30, 0:6] = masks[1, 0:20, 0:30] = 1
    data = encode(PIXELS)
    return {
        "image/encoded": data,
        "image/height": 40,
        "image/width": 60,
        "image/key/sha256": hashlib.sha256(data).hexdigest(),
        "image/object/bbox/xmin": [0.0, 0.0],
        "image/object/bbox/xmax": [0.1, 0.5],
        "image/object/bbox/ymin": [0.25, 0.0],
        "image/object/bbox/ymax": [0.75, 0.5],
        "image/object/class/text": ["edge", "corner"],
        "image/object/area": [120.0, 600.0],
        "image/object/keypoint/x": [0.05, 0.25],
        "image/object/keypoint/y": [0.5, 0.25],
        "image/object/mask": [encode(mask, "PNG") for mask in masks],
    }


def test_a_crop_moves_masks_areas_hashes_and_columns_in_step():
    after, warnings = rewritten(detection_record(), resize={"size": 20, "mode": "crop"})
    assert after["image/object/class/text"] == [b"corner"] and "outside the crop" in warnings
    np.testing.assert_allclose(boxes(after), [[0, 0, 0.5, 0.5]])
    (mask,) = map(decode, after["image/object/mask"])
    assert mask.shape == (20, 20, 1) and mask[:10, :10].all() and mask.sum() == 100
    assert after["image/object/area"] == pytest.approx([100])
    assert (after["image/object/keypoint/x"], after["image/object/keypoint/y"]) == ([0.125], [0.25])
    assert (
        after["image/key/sha256"][0].decode()
        == hashlib.sha256(after["image/encoded"][0]).hexdigest()
    )


def test_padding_moves_boxes_and_masks():
    after, _ = rewritten(detection_record(), resize={"size": 30, "mode": "pad"})
    np.testing.assert_allclose(boxes(after)[1] * 30, [0, 5, 15, 15], atol=1e-5)
    assert decode(after["image/object/mask"][1])[5:15, :15].sum() == 150
    assert after["image/object/area"] == [30, 150]


def test_a_wrong_stated_size_is_reported_by_name_and_corrected():
    after, warnings = rewritten({"image": encode(PIXELS), "height": 60, "width": 40}, None)
    assert (after["height"], after["width"]) == ([40], [60])
    assert "stated height and width" in warnings and "in/train-0: record 0" in warnings


def test_pixel_coordinates_stay_until_they_are_declared():
    record = {"pic": encode(PIXELS), "bbox": [10, 8, 20, 12], "landmarks": [30.0, 20.0], "cls": 3}
    after, warnings = rewritten(record)
    assert after["bbox"] == record["bbox"] and "bbox may hold pixel coordinates" in warnings
    recipe = """
defaults: [resize, _self_, {override /schema: custom}]
resize: {size: 20}
schema: {images: [pic], boxes: [bbox], box_order: xywh, points: [[landmarks]], units: pixels}
"""
    after, warnings = rewritten(record, save("mine.yaml", recipe))
    assert (after["bbox"], after["landmarks"], warnings) == ([5, 4, 10, 6], [15, 10], "")


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (
            {"image/encoded": b"", "image/height": 4, "image/width": 4},
            "no pixels: image/encoded is empty",
        ),
        ({"image": b"", "mask": encode(PIXELS[..., 0], "PNG")}, "no pixels: image is empty"),
        ({"x": "photos/cat.jpg", "y": 1}, "no pixels: x holds only the path"),
        ({"fare": 1.5}, "no image among the features fare"),
        (b"plain text, no message", "not a tf.train.Example"),
    ],
)
def test_records_with_no_image_are_refused_with_the_reason_but_can_be_copied(record, reason):
    with pytest.raises(DataError, match=reason):
        rewritten(record)
    tfrecipes.run(input="in", output="copy", shards=1)
    assert payloads("copy/train-00000-of-00001") == payloads("in/train-0")


def test_one_schema_is_read_and_another_written():
    record = imagenet_record(encode(PIXELS), 2, extra=1.5)
    after, _ = rewritten(record, None, output_schema={"plugin": "tfds", "label_offset": -1})
    assert (after["image"], after["label"], after["file_name"]) == (
        [record["image/encoded"]],
        [2],
        [b"n01_2.JPEG"],
    )
    assert after["objects/bbox"] == pytest.approx([0.2, 0.1, 0.9, 0.7])
    assert after["extra"] == [1.5] and after["image/class/text"] and "image/encoded" not in after
    after, _ = rewritten(record, None, output_schema="raw")
    assert after["image_raw"] == [decode(record["image/encoded"]).tobytes()] and after["depth"] == [
        3
    ]


@needs_shared
@pytest.mark.parametrize(
    "name",
    ["bigdl", "odapi_masks", "odapi_pets", "raw_mnist", "raw_rgb_227", "tfrecorder_beam_gzip"],
)
def test_real_records_are_resized_with_all_else_intact(name):
    before = tfrecipes.Dataset(SHARED / "tfrecords" / name)
    tfrecipes.run("resize", input=SHARED / "tfrecords" / name, output="out", resize={"size": 14})
    follows = ("image", "height", "width", "pixels", "sha256", "mask", "area")
    for old, new in zip(before, tfrecipes.Dataset("out"), strict=True):
        assert old.keys() == new.keys() and min(new["image"].shape[:2]) == 14
        assert all(np.array_equal(old[key], new[key]) for key in old if not key.endswith(follows))


def test_a_copy_writes_only_the_records_whose_metadata_are_wrong(monkeypatch):
    true = imagenet_record(encode(PIXELS))
    write_records("in/train-0", [true, true | {"image/channels": 1}, true])
    written, write = [], Auto.write
    monkeypatch.setattr(Auto, "write", lambda *given: written.append(1) or write(*given))
    tfrecipes.run(input="in", output="out")
    assert [record["image/channels"] for record in records("out")] == [[3]] * 3
    assert len(written) == 1


def test_a_function_that_changes_its_sample_in_place_is_still_obeyed():
    def relabel(sample, rng):
        sample.label = 9
        return sample

    after, _ = rewritten(imagenet_record(encode(PIXELS)), None, transforms=[relabel])
    assert after["image/class/label"] == [9]
