"""What belongs to a box follows it. The crop keeps columns 10 to 50 of 60, at half the size."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import tensorflow as tf
from helpers import boxes, decode, encode, manifest, payloads, picture, rewritten, write_records

import tfrecipes
from tfrecipes import DataError, Image, Objects

PHOTO = encode(picture(40, 60))
CROP = {"size": 20, "mode": "crop"}
SPANS = [(0, 8), (14, 26), (30, 48)]


def detection(*spans, **more):
    left, right = np.array(spans).T / 60
    sides = {"xmin": left, "xmax": right, "ymin": left * 0 + 0.2, "ymax": left * 0 + 0.7}
    record = {"image/encoded": PHOTO, "image/height": 40, "image/width": 60}
    record |= {f"image/object/bbox/{side}": values.tolist() for side, values in sides.items()}
    record["image/object/class/label"] = list(range(len(spans)))
    return record | {f"image/object/{key.replace('_', '/', 1)}": v for key, v in more.items()}


def stack(*spans):
    masks = np.zeros((len(spans), 40, 60), np.uint8)
    for mask, (left, right) in zip(masks, spans, strict=True):
        mask[8:28, left:right] = 1
    return masks


def test_float_masks_leave_with_their_boxes():
    record = detection(*SPANS, mask=stack(*SPANS).ravel().astype(float).tolist())
    after, _ = rewritten(record, resize=CROP, format="png")
    assert after["image/object/class/label"] == [1, 2]
    assert after["image/object/mask"] == stack(*SPANS)[1:, 1::2, 11:50:2].ravel().tolist()
    assert np.shape(tfrecipes.Dataset("out")[0]["image/object/mask"]) == (2, 20, 20, 1)
    unsized = {
        key: values for key, values in record.items() if not key.endswith(("height", "width"))
    }
    assert rewritten(unsized, resize=CROP)[0]["image/object/mask"] == after["image/object/mask"]
    only = detection(SPANS[0], mask=stack(SPANS[0]).ravel().astype(float).tolist())
    assert rewritten(only, resize=CROP)[0]["image/object/mask"] == []


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("spans", [SPANS, SPANS[:1]])
def test_a_tensor_of_masks_loses_a_plane_with_each_box(axis, spans):
    tensor = tf.io.serialize_tensor(np.moveaxis(stack(*spans), 0, axis).astype(bool)).numpy()
    after, _ = rewritten(detection(*spans, mask=tensor), resize=CROP)
    masks = tf.io.parse_tensor(after["image/object/mask"][0], tf.bool)
    assert np.array_equal(np.moveaxis(masks, axis, 0), stack(*spans)[1:, 1::2, 11:50:2])


def test_a_keypoint_that_is_cut_off_is_no_longer_labelled():
    points = {"x": [0.5, 0.1, 0.0], "y": [0.25, 0.5, 0.0], "visibility": [1, 2, 0], "num": 2}
    record = detection((3, 40), **{f"keypoint_{name}": values for name, values in points.items()})
    after, warnings = rewritten(record, resize=CROP)
    stored = [after[f"image/object/keypoint/{name}"] for name in points]
    assert stored == [[0.5, 0, 0], [0.25, 0, 0], [1, 0, 0], [1]] and not warnings


@pytest.mark.parametrize("schema", [None, "detection"])
def test_densepose_points_leave_with_their_object_or_when_they_are_cut_off(schema):
    points = {"num": [2, 0, 3], "part_index": [1, 2, 3, 4, 5], "y": [0.5] * 5}
    points |= {"x": [0.05, 0.1, 0.5, 0.9, 0.75], "u": [0.0, 0.125, 0.25, 0.5, 0.75]}
    record = detection(*SPANS, **{f"densepose_{name}": values for name, values in points.items()})
    after, warnings = rewritten(record, resize=CROP, output_schema=schema)
    stored = [after[f"image/object/densepose/{name}"] for name in points]
    assert stored == [[0, 2], [3, 5], [0.5, 0.5], [0.5, 0.875], [0.25, 0.75]]
    assert "geometry" not in warnings


def test_every_frame_keeps_its_box():
    frames = [encode(picture(40, 60, n)) for n in range(3)]
    sides = {"xmin": [0.0, 0.25, 0.5], "xmax": [0.1, 0.5, 0.75]}
    record = {"frames": frames, "ymin": [0.25] * 3, "ymax": [0.5] * 3, "label": 4, **sides}
    after, warnings = rewritten(record, resize=CROP)
    assert (after["xmin"], after["xmax"]) == ([0, 0.125, 0.5], [0, 0.5, 0.875])
    assert after["label"] == [4] and "kept, with no area" in warnings


def test_the_boxes_of_each_step_of_a_sequence_follow_their_frame():
    steps = {"xmin": [[0.0, 0.25], [0.5]], "xmax": [[0.1, 0.5], [0.75]]}
    steps |= {"ymin": [[0.25, 0.25], [0.25]], "ymax": [[0.5, 0.5], [0.5]]}
    clip = tf.train.SequenceExample()
    lists = clip.feature_lists.feature_list
    for step, labels in enumerate([[7, 8], [9]]):
        lists["image/encoded"].feature.add().bytes_list.value.append(PHOTO)
        lists["region/label/index"].feature.add().int64_list.value.extend(labels)
        for side, values in steps.items():
            lists[f"region/bbox/{side}"].feature.add().float_list.value.extend(values[step])
    write_records("in/train-0", [clip.SerializeToString()])
    tfrecipes.run("resize", input="in", output="out", resize=CROP)
    after = clip.FromString(payloads("out/train-0")[0]).feature_lists.feature_list
    assert [s.float_list.value for s in after["region/bbox/xmax"].feature] == [[0.5], [0.875]]
    assert [s.int64_list.value for s in after["region/label/index"].feature] == [[8], [9]]


def test_labels_that_are_out_of_step_stop_a_crop_but_not_a_resize():
    odd = detection(*SPANS) | {"image/object/class/label": [1, 2]}
    write_records("in/train-0", [detection(*SPANS), detection(*SPANS), odd])
    assert tfrecipes.run("resize", input="in", output="out", resize={"size": 20}).records == 3
    with pytest.raises(DataError, match="class/label has 2 values for 3 boxes"):
        tfrecipes.run("resize", input="in", output="cropped", resize=CROP)


@dataclass(frozen=True)
class Annotate:
    def __call__(self, sample, rng):
        mask = Image.from_array(stack((6, 30))[0], mask=True)
        added = Objects(np.array([[0.1, 0.2, 0.5, 0.7]]), {"label": [3]})
        objects = replace(
            sample.objects or added,
            masks=[mask],
            areas=np.array([480.0]),
            points={"keypoint": np.array([[[0.25, 0.5]]])},
        )
        return sample.replace(
            label=6,
            objects=objects,
            masks={"sky": mask},
            points={"gaze": np.array([[0.5, 0.75]])},
            others={"copy": tfrecipes.Sample(sample.image, label=2)},
        )


@pytest.mark.parametrize("record", [{"image/encoded": PHOTO}, detection((6, 30))])
def test_all_that_a_transform_adds_to_a_record_is_written(record):
    tfrecipes.registry.add_transform("annotate", Annotate)
    after, _ = rewritten(record, None, transforms=["annotate"])
    np.testing.assert_allclose(boxes(after), [[0.1, 0.2, 0.5, 0.7]])
    assert decode(after["sky"][0]).sum() == decode(after["image/object/mask"][0]).sum() == 480
    keys = "label", "copy", "copy/label", "gaze/y", "image/object/keypoint/x", "image/object/area"
    assert [after[key] for key in keys] == [[6], [PHOTO], [2], [0.75], [0.25], [480]]
    layout = manifest("out")["layout"]
    assert (layout["sky"], layout["image/object/mask"]) == ("mask", "object mask")


def test_an_addition_is_refused_where_its_key_is_taken():
    tfrecipes.registry.add_transform("annotate", Annotate)
    with pytest.raises(DataError, match="gaze/y is taken"):
        rewritten({"image": PHOTO, "gaze/y": "up"}, None, transforms=["annotate"])
