"""Raw pixels that fit their length in several ways, and what can be declared about records."""

import base64
import io
import json
import shlex
import zlib

import numpy as np
import pytest
import tensorflow as tf
from helpers import decode, encode, example, picture, psnr, records, rewritten, save, write_records
from PIL import Image

import tfrecipes
from tfrecipes import ConfigError, DataError
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.cli.main import main
from tfrecipes.model.records.features import as_feature

PIXELS = picture(40, 60)
PLANES = PIXELS.transpose(2, 0, 1)
SIZE = {"height": 40, "width": 60}
URI = b"data:image/png;base64,"
HALVE = ["+recipe=resize", "resize.size=20", "input=in", "output=out"]


def shrunk(pixels, height=20, width=30):
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BICUBIC))


def floats(pixels):
    return (pixels / 255).astype("f4")


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def tensor(value):
    return tf.io.serialize_tensor(value).numpy()


# The record, what the user declares at first, and the stored result as pixels.
MISREAD = {
    "planes": (
        {"image": PLANES.tobytes()},
        ["schema.shape=[40,60,3]"],
        lambda data: np.frombuffer(data, "u1").reshape(3, 20, 30).transpose(1, 2, 0),
    ),
    "swapped keys": (
        {"image": PIXELS.tobytes(), "height": 60, "width": 40},
        [],
        lambda data: np.frombuffer(data, "u1").reshape(20, 30, 3),
    ),
    "a shape that starts with the width": (
        {"image": PIXELS.tobytes(), "shape": [60, 40]},
        [],
        lambda data: np.frombuffer(data, "u1").reshape(20, 30, 3),
    ),
    "planes and swapped keys": (
        {"image": PLANES.tobytes(), "height": 60, "width": 40},
        [],
        lambda data: np.frombuffer(data, "u1").reshape(3, 20, 30).transpose(1, 2, 0),
    ),
    "smaller floats": (
        {"image": floats(PIXELS).tobytes()},
        ["schema.shape=[80,120,3]"],
        lambda data: np.frombuffer(data, "f4").reshape(20, 30, 3) * 255,
    ),
    "frames": (
        {"image": np.stack([PIXELS] * 5).tobytes(), **SIZE},
        ["schema.dtype=uint8"],
        lambda data: np.frombuffer(data, "u1").reshape(5, 20, 30, 3)[4],
    ),
}


@pytest.mark.parametrize("case", MISREAD)
def test_a_wrong_reading_stops_with_settings_that_work(case, capsys):
    record, declared, as_pixels = MISREAD[case]
    write_records("in/train-0", [record])
    assert main([*HALVE, *declared]) == 1
    fix, confirm = capsys.readouterr().err.partition("hint: add ")[2].split("; or, ")
    assert main([*HALVE, *declared, *shlex.split(fix)]) == 0
    assert psnr(as_pixels(records("out")[0]["image"][0]), shrunk(PIXELS)) > 40
    confirmation = shlex.split(confirm.partition("state it with ")[2])
    assert main([*HALVE, *declared, *confirmation, "overwrite=true"]) == 0
    assert "is read as declared" in capsys.readouterr().err


def test_only_the_misread_key_is_declared_planar(capsys):
    write_records("in/train-0", [{"image": PLANES.tobytes(), "image2": PIXELS.tobytes(), **SIZE}])
    fix = "schema.channels_first={image:true}"
    assert main(HALVE) == 1
    assert fix in capsys.readouterr().err
    assert main([*HALVE, fix]) == 0
    (after,) = records("out")
    planes = np.frombuffer(after["image"][0], "u1").reshape(3, 20, 30)
    assert planes.transpose(1, 2, 0).tobytes() == after["image2"][0]


def test_a_stack_of_masks_beside_planes_is_not_read_as_one_wide_number():
    masks = np.stack([PIXELS[..., 0] > level for level in (50, 100, 150, 200)]).tobytes()
    record = {"image": PLANES.tobytes(), "mask": masks, **SIZE}
    after, warnings = rewritten(record, schema={"channels_first": True})
    assert after["mask"] == [masks]
    assert "mask has the size of an image" in warnings


def test_a_one_hot_label_as_long_as_the_image_is_no_mask():
    label = [0.0] * 2399 + [1.0]
    assert rewritten({"image": PIXELS.tobytes(), "label": label, **SIZE})[0]["label"] == label


def test_a_smaller_image_with_a_shape_of_its_own_is_found():
    small = {"lr": shrunk(PIXELS).tobytes(), "lr_shape": [20, 30, 3]}
    after, _ = rewritten({"hr_image": PIXELS.tobytes(), "hr_shape": [40, 60, 3], **small})
    assert after["lr_shape"] == [10, 15, 3]


def test_a_run_length_mask_is_reported_as_stale():
    record = {"image": encode(PIXELS), "segmentation/counts": "a1b2?0O1N2", "mask_id": "00000017"}
    assert "did not: segmentation/counts." in rewritten(record)[1]


def test_a_misread_record_can_still_be_copied_but_not_loaded():
    record = {"image": PLANES.tobytes(), **SIZE}
    assert rewritten(record, None)[0]["image"] == [PLANES.tobytes()]
    with pytest.raises(DataError, match="channels_first"):
        tfrecipes.Dataset("out")[0]


def test_the_manifest_remembers_swapped_keys():
    record = {"image": PIXELS.tobytes(), "height": 60, "width": 40}
    after, _ = rewritten(record, schema={"keys": {"height": "width", "width": "height"}})
    assert (after["width"], after["height"]) == ([20], [30])
    assert psnr(tfrecipes.Dataset("out")[0]["image"], shrunk(PIXELS)) > 40


RANDOM = np.random.default_rng(0)
RIGHT = {
    "noise": RANDOM.integers(0, 256, (40, 60, 3), np.uint8),
    "float noise": RANDOM.random((40, 60, 3), np.float32),
    "flat": np.full((40, 60, 3), (9, 200, 70), np.uint8),
    "gradient down": np.broadcast_to(np.arange(40, dtype="u1")[:, None, None] * 6, (40, 60, 3)),
    "gradient across": np.broadcast_to(np.arange(60, dtype="u1")[:, None] * 4, (40, 60, 3)),
    "bands": np.broadcast_to(np.arange(40, dtype="u1")[:, None, None] // 10, (40, 60, 1)),
    "alpha": np.dstack([PIXELS, np.tri(40, 60, dtype="u1") * 255]),
    "grey ramp": np.dstack([np.indices((40, 60)).sum(0).astype("u1") * 16] * 3),
    "dark": PIXELS // 4 + 14,
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_reading_is_not_stopped(name):
    row = {"image": RIGHT[name].tobytes(), "channels": RIGHT[name].shape[2], **SIZE}
    record = {key: as_feature(value) for key, value in row.items()}
    image = Auto().with_records([record]).read(record).image
    assert np.array_equal(image.pixels(), RIGHT[name])


def test_stating_the_usual_order_keeps_the_fingerprint():
    write_records("in/train-0", [{"image": PIXELS.tobytes(), **SIZE}])
    tfrecipes.run(input="in", output="out")
    assert tfrecipes.run(input="in", output="out", schema={"channels_first": False}).reused == 1


def test_a_tiny_planar_shape_does_not_decide_for_the_larger_ones():
    rows = [
        {"shape": [3, side, side], "data": picture(side, side).transpose(2, 0, 1).tobytes()}
        for side in (4, 32)
    ]
    write_records("in/train-0", rows)
    tfrecipes.run("resize", input="in", output="out", resize={"size": 16})
    assert [record["shape"] for record in records("out")] == [[3, 4, 4], [3, 16, 16]]


def test_a_volume_needs_its_first_axis_stated():
    record = {"image": tensor(np.stack([PIXELS[..., 0]] * 30))}
    with pytest.raises(DataError, match="channels_first"):
        rewritten(record)
    after, _ = rewritten(record, schema={"channels_first": True})
    assert tf.io.parse_tensor(after["image"][0], tf.uint8).shape == (30, 20, 30)


def test_shapes_and_types_are_declared_by_key():
    small = shrunk(PIXELS)
    record = {"a": PIXELS.tobytes(), "b": (small.astype("u2") * 200).tobytes()}
    with pytest.raises(DataError, match=r"schema\.shape=\{a:\[height,width,channels\],b:"):
        rewritten(record)
    schema = {"shape": {"b": [20, 30, 3], "*": [40, 60, 3], "a": [40, 60, 3]}}
    after, _ = rewritten(record, schema=schema | {"dtype": {"b": "uint16"}})
    assert psnr(np.frombuffer(after["a"][0], "u1").reshape(20, 30, 3), small) > 40
    quarter = np.frombuffer(after["b"][0], "u2").reshape(10, 15, 3) / 200
    assert psnr(quarter, shrunk(small, 10, 15)) > 40


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({}, [(32, 48), (8, 12)]),
        ({"resize": {"size": 32, "mode": "crop"}}, [(32, 32), (8, 8)]),
        ({"schema": {"aligned": False}}, [(32, 48), (16, 24)]),
    ],
)
def test_a_super_resolution_pair_keeps_its_ratio(settings, sizes):
    record = {"high": encode(picture(64, 96), "PNG"), "low": encode(picture(16, 24), "PNG")}
    after, _ = rewritten(record, **{"resize": {"size": 32}} | settings)
    assert [decode(after[key][0]).shape[:2] for key in record] == sizes


def test_a_raw_photo_called_label_is_not_resized_as_a_mask():
    after, _ = rewritten({"image": PIXELS.tobytes(), "label": PIXELS.tobytes(), **SIZE})
    assert after["label"] == after["image"]


BOXES = [10, 8, 30, 20, 7] * 2
MIXED = {"coordinates": {"objects": ["x", "y", "x", "y", "keep"]}}


@pytest.mark.parametrize(
    ("pack", "dtype"),
    [
        (list, {}),
        (lambda values: list(map(float, values)), {}),
        (lambda values: np.int32(values).tobytes(), {"objects": "int32"}),
        (lambda values: tensor(np.float32(values).reshape(2, 5)), {}),
    ],
    ids=["ints", "floats", "packed", "tensor"],
)
def test_coordinates_follow_in_their_own_form_and_the_manifest_remembers_them(pack, dtype):
    record = {"image": encode(PIXELS), "objects": pack(BOXES)}
    after, warnings = rewritten(record, schema=MIXED | {"dtype": dtype})
    assert after["objects"] == as_feature(pack([5, 4, 15, 10, 7] * 2))
    assert not warnings
    crop = {"size": 20, "mode": "crop"}
    result = tfrecipes.run("resize", input="out", output="crop", resize=crop, output_schema="tfds")
    assert records("crop")[0]["objects"] == as_feature(pack([0, 4, 10, 10, 7] * 2))
    assert "not clipped" in result.warnings[0]


def test_coordinates_follow_in_a_feature_list():
    clip = tf.train.SequenceExample()
    for step in ([8, 4], [], [20, 40, 2, 6]):
        lists = clip.feature_lists.feature_list
        lists["frames"].feature.add().bytes_list.value.append(encode(PIXELS))
        lists["joints"].feature.add().int64_list.value.extend(step)
    write_records("in/train-0", [clip.SerializeToString()])
    assert main([*HALVE, "schema.coordinates={joints:[x,y]}"]) == 0
    joints = tfrecipes.Dataset("out")[0]["joints[]"]
    assert list(map(list, joints)) == [[4, 2], [], [10, 20, 1, 3]]


def test_coordinates_follow_in_to_tf_and_in_a_stream():
    write_records("in/train-0", [{"image": encode(PIXELS), "objects": BOXES}])
    data = tfrecipes.Dataset("in", schema=MIXED)
    for batch in (next(iter(data.to_tf(size=(20, 30)))), *data.stream(batch_size=1, size=(20, 30))):
        assert np.ravel(batch["objects"]).tolist() == [5, 4, 15, 10, 7] * 2


def test_a_length_follows_a_resize_but_cannot_be_turned():
    record = {"image": encode(PIXELS), "orig_width": 32}
    schema = {"coordinates": {"orig_width": ["x"]}}
    assert rewritten(record, schema=schema)[0]["orig_width"] == [16]
    with pytest.raises(DataError, match="not in pairs"):
        rewritten(record, None, schema=schema, transforms=[lambda sample, rng: sample.turn(6)])


@pytest.mark.parametrize(
    ("values", "message"), [(BOXES[:-1], "do not repeat"), (bytes(40), "schema.dtype=.objects:")]
)
def test_coordinates_that_cannot_be_read_stop_a_resize(values, message):
    with pytest.raises(DataError, match=message):
        rewritten({"image": encode(PIXELS), "objects": values}, schema=MIXED)


def test_coordinates_need_an_axis():
    with pytest.raises(ConfigError, match="no x or y"):
        Auto(coordinates={"a": ("keep",)})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"height": "40", "width": "60"}, {"height": "20", "width": "30"}),
        ({"shape": "(40, 60, 3)"}, {"shape": "(20, 30, 3)"}),
        ({"shape": np.int32([40, 60, 3]).tobytes()}, {"shape": np.int32([20, 30, 3]).tobytes()}),
        ({"shape": np.int64([40, 60]).tobytes()}, {"shape": np.int64([20, 30]).tobytes()}),
        ({"shape": tensor([40, 60, 3])}, {"shape": tensor([20, 30, 3])}),
        ({"shape": [40.0, 60.0, 3.0]}, {"shape": [20.0, 30.0, 3.0]}),
    ],
)
def test_a_size_is_read_and_restated_in_any_form(before, after):
    record, _ = rewritten({"image": PIXELS.tobytes(), **before})
    assert len(record.pop("image")[0]) == 20 * 30 * 3
    assert record == {key: as_feature(value) for key, value in after.items()}


def test_a_width_without_a_height_is_restated():
    record = {"image/encoded": PIXELS.tobytes(), "image/width": 60}
    assert rewritten(record, schema={"shape": [40, 60, 3]})[0]["image/width"] == [30]


@pytest.mark.parametrize(
    ("value", "unpack"),
    [
        (npy(PIXELS), lambda data: np.load(io.BytesIO(data))),
        (npy(np.asfortranarray(PIXELS)), lambda data: np.load(io.BytesIO(data))),
        (tensor(np.stack([PIXELS] * 2)), lambda data: tf.io.parse_tensor(data, tf.uint8)[1]),
        (tensor(encode(PIXELS, "PNG")), lambda d: decode(tf.io.parse_tensor(d, tf.string).numpy())),
        (
            zlib.compress(PIXELS.tobytes()),
            lambda data: np.frombuffer(zlib.decompress(data), "u1").reshape(20, 30, 3),
        ),
        (
            URI + base64.b64encode(encode(PIXELS, "PNG")),
            lambda data: decode(base64.b64decode(data.partition(URI)[2])),
        ),
    ],
    ids=["npy", "column-major npy", "clip", "string tensor", "zlib", "data URI"],
)
def test_pixels_keep_their_packing(value, unpack):
    after, _ = rewritten({"image": value, **SIZE})
    assert psnr(unpack(after["image"][0]), shrunk(PIXELS)) > 40


def test_to_tf_refuses_a_packing_that_it_cannot_unpack():
    write_records("in/train-0", [{"image": npy(PIXELS)}])
    with pytest.raises(DataError, match="cannot unpack"):
        tfrecipes.Dataset("in").to_tf()


@pytest.mark.parametrize(
    "value", ["Car 0.00 -1.58 10 12 30 40", "3,7,46,7,Hello", "60x40", bytes(range(200))]
)
def test_numbers_in_a_text_label_are_reported_as_stale(value):
    assert "did not: label" in rewritten({"image": encode(PIXELS), "label": value})[1]


@pytest.mark.parametrize(
    "command",
    [
        HALVE,
        ["inspect", "in"],
        ["verify", "in"],
        ["audit", "in"],
        ["show", "in"],
        ["extract", "in", "-o", "files"],
    ],
    ids=lambda words: words[0],
)
def test_every_command_asks_for_an_unknown_shape(command, capsys):
    write_records("in/train-0", [{"image/encoded": (PIXELS | 128).tobytes(), "label": 1}])
    main(command)
    said = "".join(capsys.readouterr())
    assert "the shape is unknown" in said
    assert "schema.shape=[height,width,channels]" in said
    assert "damaged" not in said and "on_error" not in said
    assert main([*command, "schema.shape=[40,60,3]"]) == 0


def test_float_bands_are_asked_about_and_still_load():
    bands = dict(zip("RGB", floats(PLANES).reshape(3, -1).tolist(), strict=True))
    with pytest.raises(DataError, match=r"schema\.shape"):
        rewritten(bands)
    assert tfrecipes.Dataset("in")[0]["G"].shape == (2400,)
    after, _ = rewritten(bands, schema={"shape": [40, 60]})
    assert [len(after[band]) for band in "RGB"] == [600] * 3


def test_a_resize_that_changes_no_image_says_so():
    record = {"image": encode(PIXELS)}
    assert "resize changed no image" in rewritten(record, resize={"size": 256})[1]
    assert not rewritten(record)[1]


def test_an_owners_dataset_info_is_reported():
    save("in/dataset_info.json", '{"count": 1}')
    assert "dataset_info.json is not copied" in rewritten({"image": encode(PIXELS)})[1]


def test_tfds_features_that_another_container_cannot_hold_are_reported():
    write_records("in/train-0", [example({"image": encode(PIXELS)})])
    name = "tensorflow_datasets.core.features.features_dict.FeaturesDict"
    save("in/features.json", json.dumps({"pythonClassName": name, "featuresDict": {}}))
    result = tfrecipes.run(input="in", output="out", container="parquet")
    assert "no place for the input's features.json" in result.warnings[-1]
