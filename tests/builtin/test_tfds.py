"""Folders that TFDS itself wrote mean to TFDS what they meant."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from helpers import picture, save, write_records

import tfrecipes
from tfrecipes import DataError

F = tfds.features
CROP = {"size": 20, "mode": "crop"}  # keeps columns 10 to 50 of 60, at half the size
CLASSES = np.zeros((40, 60, 1), np.uint8)
CLASSES[6:30, 20:44] = 2
DEPTHS = np.random.default_rng(0).uniform(1, 9, (40, 60, 1)).astype(np.float32)
FRAMES = np.stack([np.full((40, 60, 3), shade, np.uint8) for shade in (9, 90)])
INSIDE, OUTSIDE = np.array([0.25, 0.25, 0.75, 0.5]), np.array([0.25, 0, 0.75, 0.1])
MOVED = [0.25, 0.125, 0.75, 0.5]


def cut(pixels):
    return pixels[..., 1::2, 11:50:2, :]


# Each feature, a value for it, and that value after the crop.
EVERYTHING = {
    "terrain": (F.LabeledImage(labels=["a", "b", "c"], shape=(40, 60, 1)), CLASSES, cut(CLASSES)),
    "range": (F.Image(shape=(40, 60, 1), dtype=np.float32), DEPTHS, cut(DEPTHS)),
    "clip": (F.Video(shape=(None, 40, 60, 3)), FRAMES, cut(FRAMES)),
    "views": (F.Sequence(F.Image(shape=(40, 60, 3))), FRAMES, cut(FRAMES)),
    "depth": (F.Tensor(shape=(40, 60, 1), dtype=np.float32), DEPTHS, cut(DEPTHS)),
    "mask": (F.Tensor(shape=(40, 60, 1), dtype=np.uint8, encoding="zlib"), CLASSES, cut(CLASSES)),
    "seg": (
        F.Tensor(shape=(None, None, 1), dtype=np.uint8, encoding="bytes"),
        CLASSES,
        cut(CLASSES),
    ),
    "part_masks": (
        F.Tensor(shape=(5, 40, 60), dtype=np.uint8, encoding="bytes"),
        np.stack([CLASSES[..., 0]] * 5),
        np.stack([cut(CLASSES)[..., 0]] * 5),
    ),
    "head": (F.BBoxFeature(), OUTSIDE, [0.25, 0, 0.75, 0]),
    "label": (F.ClassLabel(names=["x", "y"]), 1, 1),
    "sound": (F.Audio(), np.arange(5), np.arange(5)),
    "vector": (F.Tensor(shape=(3,), dtype=np.float32), np.float32([1, 2, 3]), [1, 2, 3]),
}


def write(features, example):
    features = F.FeaturesDict({"image": F.Image(), **features})
    record = features.serialize_example({"image": picture(40, 60), **example})
    write_records("in/toy-train.tfrecord-00000-of-00001", [record])
    features.save_config("in")
    info = {"name": "toy", "version": "1.0.0", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    save("in/dataset_info.json", json.dumps(info))
    return features


def through(recipe, **settings):
    result = tfrecipes.run(recipe, input="in", output="out", overwrite=True, **settings)
    builder = tfds.builder_from_directory("out")
    (example,) = builder.as_dataset(split="train")
    return example, builder.info.features, "\n".join(result.warnings)


def test_every_class_of_feature_survives_a_reshard_and_follows_a_crop():
    write(*({key: entry[part] for key, entry in EVERYTHING.items()} for part in (0, 1)))
    for part, recipe, settings in [(1, "reshard", {}), (2, "resize", {"resize": CROP})]:
        example, features, warnings = through(recipe, **settings)
        for key, entry in EVERYTHING.items():
            np.testing.assert_allclose(example[key], entry[part], atol=1e-6, err_msg=key)
            assert (type(features[key]), features[key].np_dtype) == (
                type(entry[0]),
                entry[0].np_dtype,
            )
        assert features["terrain"].names == ["a", "b", "c"]
    assert "did not: vector. " in warnings
    data = tfrecipes.Dataset("out")
    for example in (data[0], next(iter(data.to_tf()))):
        assert np.array_equal(example["range"], cut(DEPTHS))
        assert np.array_equal(example["mask"], cut(CLASSES))


def test_boxes_move_in_the_format_that_they_state():
    pairs = {
        "REL_XYXY": ([0.25, 0.25, 0.5, 0.75], [0.125, 0.25, 0.5, 0.75]),
        "XYXY": ([16, 10, 30, 28], [3, 5, 10, 14]),
        "YXYX": ([10, 16, 28, 30], [5, 3, 14, 10]),
        "XYWH": ([16, 10, 14, 18], [3, 5, 7, 9]),
    }
    write(
        {name: F.Sequence({"at": F.BBoxFeature(bbox_format=name)}) for name in pairs},
        {name: [{"at": np.array(before, float)}] for name, (before, _) in pairs.items()},
    )
    example, features, _ = through("resize", resize=CROP)
    for name, (_, after) in pairs.items():
        np.testing.assert_allclose(example[name]["at"], [after], atol=1e-5)
        assert features[name]["at"].bbox_format.value == name


def test_features_json_counts_without_dataset_info_if_it_is_tfdss_own():
    write({"at": F.BBoxFeature(bbox_format="XYWH")}, {"at": np.array([16.0, 10, 14, 18])})
    Path("in/dataset_info.json").unlink()
    np.testing.assert_allclose(through("resize", resize=CROP)[0]["at"], [3, 5, 7, 9], atol=1e-5)
    save("in/features.json", json.dumps({"type": "FeatureCollection", "features": []}))
    assert "did not: at. " in through("resize", resize=CROP)[2]


def test_a_features_json_that_does_not_parse_is_reported():
    write({}, {})
    save("in/features.json", Path("in/features.json").read_text()[:-9])
    for report in (through("reshard")[2], str(tfrecipes.inspect("in"))):
        assert "features.json beside the shards was not used" in report


@pytest.mark.parametrize("nested", [False, True])
def test_the_members_of_a_sequence_stay_in_step(nested):
    members = {"bbox": F.BBoxFeature(), "kind": F.ClassLabel(num_classes=3)}
    members["mask"] = F.Tensor(shape=(40, 60, 1), dtype=np.uint8)
    rows = [
        {"bbox": box, "kind": n, "mask": CLASSES * n} for n, box in enumerate([OUTSIDE, INSIDE])
    ]
    if nested:
        members["tags"] = F.Sequence(F.Text())
        rows = [row | {"tags": tags} for row, tags in zip(rows, [[], ["a", "b"]], strict=True)]
    write({"things": F.Sequence(members)}, {"things": rows})
    things = through("resize", resize=CROP)[0]["things"]
    assert things["kind"].numpy().tolist() == [0, 1][not nested :]
    np.testing.assert_allclose(things["bbox"][-1], MOVED)
    assert np.array_equal(things["mask"][-1], cut(CLASSES))
    assert not nested or things["tags"].to_list() == [[], [b"a", b"b"]]


def test_the_older_form_of_features_json_is_understood():
    write(
        {"box": F.BBoxFeature(), "range": EVERYTHING["range"][0]}, {"box": INSIDE, "range": DEPTHS}
    )

    def old(name, **content):
        return {"type": f"tensorflow_datasets.core.features.{name}", "content": content}

    def image(channels, dtype):
        known = {"shape": [None, None, channels], "dtype": dtype, "encoding_format": None}
        return old("image_feature.Image", **known)

    members = {"image": image(3, "uint8"), "range": image(1, "float32")}
    members["box"] = old("bounding_boxes.BBoxFeature")
    save("in/features.json", json.dumps(old("features_dict.FeaturesDict", **members)))
    example, _, _ = through("resize", resize=CROP)
    assert np.allclose(example["box"], MOVED) and np.array_equal(example["range"], cut(DEPTHS))


def test_a_box_format_that_we_do_not_know_is_refused_by_name():
    write({"box": F.BBoxFeature()}, {"box": INSIDE})
    save("in/features.json", Path("in/features.json").read_text().replace("REL_YXYX", "POLAR"))
    tfrecipes.run("reshard", input="in", output="copy")
    with pytest.raises(DataError, match="box holds boxes in the unknown format POLAR"):
        tfrecipes.run("resize", input="in", output="out", resize=CROP)


def test_a_grey_file_still_decodes_to_the_channels_that_were_declared():
    write({}, {"image": tf.io.encode_jpeg(picture(40, 60)[..., :1]).numpy()})
    assert through("resize", resize=CROP)[0]["image"].shape == (20, 20, 3)


def test_a_flat_tensor_of_pixels_gets_its_new_length():
    write({"image": F.Tensor(shape=(2400,), dtype=np.float32)}, {"image": DEPTHS.ravel()})
    example, _, _ = through("resize", resize=CROP, schema={"shape": [40, 60]})
    assert example["image"].shape == (400,)


@pytest.mark.parametrize("dtype", ["uint16", "int32"])
def test_our_raw_pixels_of_several_sizes_keep_their_number_type(dtype):
    arrays = [np.full((side, 5, 1), 2**14, dtype) for side in (4, 9)]
    rows = [{"image": a.tobytes(), "height": len(a), "width": 5} for a in arrays]
    write_records("in/train-00000-of-00001", rows)
    tfrecipes.run(input="in", output="out", schema={"dtype": dtype})
    for example, array in zip(tfrecipes.Dataset("out"), arrays, strict=True):
        assert example["image"].dtype == dtype and np.array_equal(example["image"], array)
