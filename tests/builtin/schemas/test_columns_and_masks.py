"""Which features follow an image or its boxes, and which only look as if they should."""

import numpy as np
import pytest
import tensorflow_datasets as tfds
from helpers import decode, encode, picture, records, rewritten, save

import tfrecipes

PIXELS = picture(40, 60)
IMAGE = {"image": encode(PIXELS), "height": 40, "width": 60}
CLASSES = np.random.default_rng(0).choice([0, 7], (40, 60)).astype(np.uint8)
CORNERS = {"xmin": [0.0, 0.4], "xmax": [0.1, 0.6], "ymin": [0.0, 0.0], "ymax": [1.0, 1.0]}
CROP = {"size": 20, "mode": "crop"}  # loses the first box


def test_a_crop_spares_the_lists_of_the_whole_image():
    image_lists = {"image/class/label": [7, 8], "image/neg_category_ids": [11, 12]}
    objects = {f"image/object/bbox/{corner}": values for corner, values in CORNERS.items()}
    after, warnings = rewritten(
        {**IMAGE, **image_lists, **objects, "image/object/id": [1, 2]}, resize=CROP
    )
    assert {key: after[key] for key in image_lists} == image_lists and after["image/object/id"] == [
        2
    ]
    assert "image/class/label had a value for each box" in warnings


def test_a_list_as_long_as_the_boxes_stays_whole_until_it_is_declared():
    record = {**IMAGE, **CORNERS, "labels": [1, 2], "gps": [1.5, 2.5]}
    after, warnings = rewritten(record, resize=CROP)
    assert (after["labels"], after["gps"]) == ([2], [1.5, 2.5]) and "gps had a value" in warnings
    after, warnings = rewritten(record, resize=CROP, schema={"columns": ["gps"]})
    assert after["gps"] == [2.5] and "gps" not in warnings


@pytest.mark.parametrize("key", ["segmap", "labelmap", "ground_truth", "y", "target"])
def test_a_map_of_classes_gets_no_new_values(key):
    after, _ = rewritten({**IMAGE, key: encode(CLASSES, "PNG")}, format="jpeg")
    assert np.array_equal(decode(after[key][0])[..., 0], CLASSES[1::2, 1::2])


def test_a_target_that_is_a_image_is_no_mask():
    after, _ = rewritten({**IMAGE, "target": encode(PIXELS, "PNG")}, format="jpeg")
    assert after["target"][0].startswith(b"\xff\xd8")


@pytest.mark.parametrize(("key", "dtype"), [("mask", "i4"), ("mask", "i8"), ("depth_map", "f4")])
def test_wide_raw_masks_keep_their_values_in_every_reader(key, dtype):
    rewritten({**IMAGE, key: CLASSES.astype(dtype).tobytes()})
    data = tfrecipes.Dataset("out")
    for reader in (data, data.to_tf(), tfds.builder_from_directory("out").as_dataset("train")):
        assert np.array_equal(next(iter(reader))[key][..., 0], CLASSES[1::2, 1::2])


def test_values_for_each_pixel_that_are_left_unchanged_are_reported():
    flow = np.ones((40, 60, 2), "f4").tobytes()
    after, warnings = rewritten({**IMAGE, "flow": flow, "depth": 2})
    assert (after["flow"], after["depth"]) == ([flow], [2]) and "flow has the size" in warnings


def test_boxes_written_for_tfds_are_boxes_to_tfds_and_to_a_later_job():
    tfrecipes.run("coco", schema="tfds")
    source = "tfrecipes-out/coco"
    row = next(iter(tfds.builder_from_directory(source).as_dataset("train")))
    assert row["objects"]["bbox"].shape == (1, 4)
    pad = {"size": 64, "mode": "pad"}
    assert not tfrecipes.run("resize", input=source, output="later", resize=pad).warnings
    tfrecipes.run("coco", schema="tfds", transforms=["resize"], resize=pad | {"upscale": False})
    later, at_once = (
        sorted(r["objects/bbox"] for r in records(folder)) for folder in ("later", source)
    )
    np.testing.assert_allclose(later, at_once, atol=1e-5)


def test_coordinates_in_a_table_are_reported_when_the_image_is_resized():
    save("a.jpg", IMAGE["image"]), save("a.csv", "image,label,xmin,ymin\na.jpg,cat,5,6\n")
    assert not tfrecipes.run(input="a.csv", output="plain").warnings
    result = tfrecipes.run(input="a.csv", output="out", transforms=["resize"])
    assert "xmin may hold pixel coordinates" in result.warnings[0]


def test_numbers_that_are_not_known_as_boxes_stay_out_of_the_key_for_boxes():
    after, _ = rewritten({**IMAGE, "objects/bbox": [1.0, 2.0, 30.0, 20.0]}, output_schema="tfds")
    assert "objects/bbox" not in after and after["objects/bbox_original"] == [1, 2, 30, 20]
