"""A declaration applies or is refused, and the settings that messages offer give right results."""

import base64
import json
import pickle
import re
import shlex
import zlib

import numpy as np
import pytest
import yaml
from helpers import encode, opened, picture, records, save, write_records
from pycocotools import mask as coco_masks

import tfrecipes
from tfrecipes import ConfigError, DataError

PHOTO = encode(picture(40, 60))
HALF, CROP = {"size": 20}, {"size": 40, "mode": "crop"}  # the crop keeps x from 10 to 50
TRUTH = {"size": {"width": 60, "height": 40}, "words": [{"x1": 8, "y1": 6.5, "id": 7, "text": "é"}]}


def job(features, resize=HALF, **schema):
    write_records("in/train-0", [{"image": PHOTO, **features}] * 2)
    result = tfrecipes.run(
        "resize", input="in", output="out", overwrite=True, resize=resize, schema=schema
    )
    return records("out")[0], "\n".join(result.warnings)


def offered(message):
    """Return the first value that a message gives for each schema setting."""
    words = re.findall(r"'schema\.\w+=[^']+'|schema\.units=\w+", message)
    pairs = [shlex.split(word)[0].removeprefix("schema.").split("=") for word in words]
    return {name: yaml.safe_load(value.replace(":", ": ")) for name, value in reversed(pairs)}


def run_lengths():
    pixels = np.zeros((40, 60), np.uint8, order="F")
    pixels[5:30, 10:20] = pixels[2:9, 40:45] = 1
    return coco_masks.encode(pixels)["counts"]


@pytest.mark.parametrize(
    "schema",
    [{"points": [["px", "py"]], "units": "pixels"}, {"coordinates": {"px": ["x"], "py": ["y"]}}],
)
@pytest.mark.parametrize(("resize", "moved"), [(HALF, (10, 4)), (CROP, (10, 8))])
def test_markers_for_missing_points_stay(schema, resize, moved):
    after, _ = job({"px": [-1, 20, -9999], "py": [-1, 8, -9999]}, resize, **schema)
    assert list(zip(after["px"], after["py"], strict=True)) == [(-1, -1), moved, (-9999, -9999)]


def test_a_point_outside_the_image_is_no_marker():
    after, _ = job({"xy": [-8, -8, -1, 20]}, points=[["xy"]], units="pixels")
    assert after["xy"] == [-4, -4, 0, 10]


def test_boxes_that_pad_a_list_stay():
    after, _ = job({"b": [2, 4, 6, 8, *[-1] * 4]}, boxes=["b"], box_order="xywh", units="pixels")
    assert after["b"] == [1, 2, 3, 4, *[-1] * 4]


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ({"parts/x": [8, -1], "parts/y": [6, -1]}, {"parts/x": [4, -1], "parts/y": [3, -1]}),
        ({"keypoints": [8, 6, 2, 4, 4, 1]}, {"keypoints": [4, 3, 2, 2, 2, 1]}),
        ({"bbox": [8, 6, 20, 30]}, {"bbox": [4, 3, 10, 15]}),
    ],
)
def test_the_warning_offers_to_move_coordinates_and_to_keep_the_rest(before, expected):
    features = before | {"age": 30}
    settings = offered(job(features)[1])
    assert settings["keep"] == ["age"]
    after, warnings = job(features, **settings)
    assert {key: after[key] for key in expected} == expected
    assert not warnings


def test_values_that_cannot_be_pixels_get_no_offer():
    _, warning = job({"bboxes": [100, 200, 900, 950]})
    assert "0 to 1000" in warning
    assert offered(warning) == {}


def test_coordinates_in_json_text_follow_the_offer():
    features = {"truth": json.dumps(TRUTH).encode()}
    coordinates = offered(job(features)[1])["coordinates"]
    after, warning = job(features, coordinates=coordinates)
    words = [{"x1": 4, "y1": 3.25, "id": 7, "text": "é"}]
    assert json.loads(after["truth"][0]) == {"size": {"width": 30, "height": 20}, "words": words}
    assert offered(warning) == {"keep": ["truth/words/id"]}
    assert not job(features, coordinates=coordinates, keep=["truth/words/id"])[1]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"points": [["truth/x1", "truth/y1"]]}, "under truth/x1 .schema.points"),
        ({"masks": ["typo"]}, "under typo .schema.masks"),
        ({"coordinates": {"truth": ["x", "y"]}}, "under truth .schema.coordinates"),
        ({"coordinates": {"truth/words/x9": ["x"]}}, "under truth/words/x9"),
        ({"coordinates": {"line": ["x"]}, "dtype": {"line": "int32"}}, "line holds text"),
        ({"boxes": ["line"]}, "line holds text"),
        ({"masks": ["counts"]}, "counts holds text, such as run lengths"),
    ],
)
def test_a_declaration_that_cannot_apply_is_refused(schema, message):
    features = {"truth": json.dumps(TRUTH).encode(), "line": b"1 2 3 45", "counts": run_lengths()}
    with pytest.raises(ConfigError, match=message):
        job(features, **schema)


def test_a_declaration_for_another_split_is_only_reported():
    assert "under bbox (schema.boxes)" in job({}, boxes=["bbox"])[1]


def test_coded_text_under_any_key_is_reported():
    packed = base64.b64encode(zlib.compress(bytes(2400)))
    names = {"c": b"n01440764_10026", "d": b"9e107d9d372bb6826bd81d3542a419d6"}
    _, warning = job({"a": run_lengths(), "b": packed, **names})
    assert "did not: a, b (a holds run-length masks, which cannot follow" in warning


@pytest.mark.parametrize(
    ("value", "unpack"),
    [(list(PHOTO), bytes), (base64.encodebytes(PHOTO), lambda one: base64.decodebytes(one[0]))],
    ids=["integers", "wrapped base64"],
)
def test_an_image_file_keeps_its_packing(value, unpack):
    assert opened(unpack(job({"image": value})[0]["image"])).size == (30, 20)


@pytest.mark.parametrize(
    ("value", "message"),
    [(pickle.dumps(picture()), "a pickle"), ([bytes([n]) for n in PHOTO], "one byte each")],
    ids=["pickle", "single bytes"],
)
def test_a_packing_that_no_setting_describes_is_named(value, message):
    with pytest.raises(DataError, match=message) as caught:
        job({"image": value})
    assert "tfrecipes.write" in caught.value.hint


def test_added_sizes_are_named_after_their_band_and_read_back():
    band = picture(16, 16, channels=1).ravel().astype(float).tolist()
    write_records("in/train-0", [{"B1": band, "B10": band}])
    half = {"resize": {"factor": 0.5}}
    tfrecipes.run("resize", input="in", output="out", schema={"shape": [16, 16, 1]}, **half)
    tfrecipes.run("resize", input="out", output="next", **half)
    (after,) = records("next")
    assert (after["B10/height"], after["B1/width"], len(after["B10"])) == ([4], [4], 16)


def test_merged_folders_and_files_left_behind_are_reported_with_a_remedy():
    for split in "train", "test":
        write_records(f"in/{split}/0.tfrec", [{"image": PHOTO}])
    save("in/notes.csv", b"a,b\n")
    left, merged = tfrecipes.run("resize", input="in", output="out", resize=HALF).warnings
    assert "not copied to the output: notes.csv" in left
    assert "test/0.tfrec becomes test-0.tfrec" in merged
    remedy = dict(word.split("=") for word in shlex.split(merged.partition("such as ")[2]))
    (shard,) = tfrecipes.run("resize", resize=HALF, **remedy).shards
    assert shard.endswith("out-tree/test/0.tfrec")


def test_polygons_and_camera_matrices_are_offered_as_coordinates_and_never_as_kept():
    features = {"segmentation": [2.0, 4, 30, 6, 20, 38], "K": [80.0, 0, 30, 0, 82, 20, 0, 0, 1]}
    settings = offered(job(features | {"pose": [1.5, 2.5], "area": 9.5, "age": 31})[1])
    assert settings["keep"] == ["age"]
    record, warning = job(features, coordinates=settings["coordinates"])
    assert record["segmentation"] == [1, 2, 15, 3, 10, 19]
    assert record["K"] == [40, 0, 15, 0, 41, 10, 0, 0, 1]
    assert not warning


def test_run_lengths_as_integers_are_not_taken_for_raw_pixels():
    features = {"mask/counts": [400, 10, 30, 10, 1950]}
    assert "holds run-length masks" in job(features)[1]
    with pytest.raises(ConfigError, match="run lengths") as caught:
        job(features, masks=["mask/counts"])
    assert "schema.shape" not in caught.value.hint


def test_ids_and_flags_are_not_reported_and_a_series_is_listed_once():
    steps = {f"{n}/speed": 0.5 for n in range(6)}
    rows = [
        {"image": PHOTO, "scan_id": 70 + n, "ill": n % 2, "x": n % 2, **steps} for n in range(8)
    ]
    write_records("in/train-0", rows)
    (warning,) = tfrecipes.run("resize", input="in", output="out", resize=HALF).warnings
    assert "did not: */speed, x" in warning
    assert offered(warning)["keep"] == ["*/speed"]


def test_a_single_shard_folder_is_not_flattened_in_silence():
    write_records("in/data/chunk-0/train-0", [{"image": PHOTO}])
    (warning,) = tfrecipes.run("resize", input="in", output="out", resize=HALF).warnings
    assert "data/chunk-0/train-0 becomes train-0" in warning


def test_run_lengths_among_placeholders_are_reported():
    write_records("in/train-0", [{"image": PHOTO, "a": a} for a in (b"-1", b"-1", run_lengths())])
    (warning,) = tfrecipes.run("resize", input="in", output="out", resize=HALF).warnings
    assert warning.startswith("a holds run-length masks, which cannot follow")


@pytest.mark.parametrize("settings", [{"resize": HALF}, {"tile": {"size": 20}}])
def test_run_lengths_in_a_column_are_reported_unless_kept(settings):
    rows = [{"image": PHOTO, "a": run_lengths().decode(), "id": "n01440764_10026"}]
    (warning,) = tfrecipes.write(rows, "out", **settings).warnings
    assert warning.startswith("a holds run-length masks, which cannot follow")
    assert not tfrecipes.write(rows, "kept", schema={"keep": ["a"]}, **settings).warnings
