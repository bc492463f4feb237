"""Annotations follow a stream's crops and flips. The pixels themselves are the oracle."""

from dataclasses import dataclass

import numpy as np
import PIL.Image
import pytest
from helpers import encode, picture, psnr, write_records

import tfrecipes
from tfrecipes import ConfigError, Dataset, Image, Objects, Sample

CROPS = [None, "center", "random"]


def scene(number):
    """A white box on black, with its mask and a keypoint at its centre."""
    height, width = 60 + 4 * number, 100 - 4 * number
    top, left, bottom, right = 10 + number, 20, 40, 50 + number
    mask = np.zeros((height, width), np.uint8)
    mask[top:bottom, left:right] = 1
    box = np.array([[left, top, right, bottom]]) / [width, height, width, height]
    objects = Objects(
        box,
        {"label": [7]},
        masks=[Image.from_array(mask, mask=True)],
        points={"keypoint": (box[:, None, :2] + box[:, None, 2:]) / 2},
    )
    image = Image.from_array(np.repeat(255 * mask[..., None], 3, 2))
    masks = {"classes": Image.from_array(mask, mask=True)}
    return Sample(image, f"{number}.png", number, objects=objects, masks=masks)


def extent(is_set):
    rows, columns = np.nonzero(is_set)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize("crop", CROPS)
def test_boxes_masks_points_and_stated_sizes_follow_the_pixels(crop):
    tfrecipes.write(map(scene, range(8)), "out", format="png")
    options = {"batch_size": 4, "size": (48, 64), "crop": crop, "flip": True}
    stream, checked = Dataset("out", boxes="xyxy").stream(**options), 0
    for batch in (batch for _ in range(4) for batch in stream):
        assert batch["image"].shape == (4, 48, 64, 3) and batch["image"].dtype == np.uint8
        assert batch["image/segmentation/class/encoded"].shape == (4, 48, 64, 1)
        assert ({*batch["image/height"]}, {*batch["image/width"]}) == ({48}, {64})
        for n, boxes in enumerate(batch["boxes"]):
            is_white = batch["image"][n, ..., 0] > 127
            assert len(boxes) == len(batch["labels"][n]) == len(batch["image/object/mask"][n])
            if not is_white.any():
                continue
            checked += 1
            assert batch["labels"][n].tolist() == [7]
            for mask in (
                batch["image/segmentation/class/encoded"][n],
                *batch["image/object/mask"][n],
            ):
                assert extent(mask[..., 0]) == pytest.approx(boxes[0], abs=1)
            assert extent(is_white) == pytest.approx(boxes[0], abs=1)
            assert 64 * batch["image/object/bbox/xmin"][n] == pytest.approx(boxes[0, 0], abs=1e-3)
            left, _, right, _ = boxes[0]
            if left > 0 and right < 64:
                x = 64 * batch["image/object/keypoint/x"][n]
                assert x == pytest.approx((left + right) / 2, abs=1e-3)
    assert checked > 20


def test_random_crops_have_the_usual_areas_and_aspects_and_half_are_flipped():
    rows, columns = np.mgrid[:200, :200].astype(np.uint8)
    tfrecipes.write([{"image": np.dstack([rows, columns, rows])}] * 200, "out", format="png")
    stream = Dataset("out").stream(batch_size=200, size=200, crop="random", flip=True)
    (first,), (second,) = stream, stream
    heights, widths = (first["image"][:, -1, -1, :2].astype(int) - first["image"][:, 0, 0, :2]).T
    assert 70 < (widths < 0).sum() < 130
    areas, aspects = (heights + 1) * (abs(widths) + 1) / 200**2, (abs(widths) + 1) / (heights + 1)
    assert 0.075 < areas.min() < 0.12 and areas.max() > 0.85
    assert 0.73 < aspects.min() < 0.8 and 1.25 < aspects.max() < 1.36
    assert not np.array_equal(first["image"], second["image"])


@pytest.mark.parametrize("codec", [None, "pil", "turbo"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_jpeg_is_resized_as_pillow_does_it(codec, channels):
    pytest.importorskip("tfrecipes_turbo") if codec == "turbo" else None
    jpeg = encode(picture(96, 128, channels=channels), quality=95)
    write_records("in/train-0", [{"image/encoded": jpeg}])
    source = PIL.Image.fromarray(Dataset("in", channels=3)[0]["image"])
    for crop, box in (None, None), ("center", (16, 0, 112, 96)):
        (example,) = Dataset("in", channels=3, codec=codec).stream(size=48, crop=crop)
        wanted = source.resize((48, 48), PIL.Image.Resampling.BILINEAR, box)
        assert psnr(example["image"], np.asarray(wanted)) > 36


@pytest.mark.parametrize("crop", CROPS)
def test_an_aligned_image_keeps_its_ratio_and_shares_the_crop(crop):
    def pair(number):
        low = np.random.default_rng(number).integers(0, 255, (16 + number, 24, 3), np.uint8)
        high = low.repeat(4, 0).repeat(4, 1)
        return {"image/encoded": encode(high, "PNG"), "low": encode(low, "PNG")}

    write_records("in/train-0", map(pair, range(6)))
    data = Dataset("in", schema={"aligned": True})
    (batch,) = data.stream(batch_size=6, size=64, crop=crop, flip=True)
    assert batch["low"].shape == (6, 16, 16, 3)
    shrunk = batch["image"].reshape(6, 16, 4, 16, 4, 3).mean((2, 4))
    assert np.corrcoef(shrunk.ravel(), batch["low"].ravel())[0, 1] > 0.8


@dataclass(frozen=True)
class InPixels:
    """A schema of one box in pixels."""

    def read(self, features):
        image = Image.from_bytes(features["blob"][0])
        box = np.array([features["where"]]) / (2 * image.size[::-1])
        return Sample(image, objects=Objects(box, {"label": [1]}))

    def write(self, sample):
        box = sample.objects.boxes[0] * (2 * sample.image.size[::-1])
        return {"blob": sample.image.data, "where": box.tolist()}


def test_the_features_of_a_schema_plugin_follow_too():
    write_records("in/train-0", [{"blob": encode(picture(20, 40)), "where": [4.0, 2, 8, 10]}])
    (example,) = Dataset("in", schema=InPixels(), boxes="xywh").stream(size=10)
    assert sorted(example) == ["boxes", "image", "labels", "where"]
    assert example["where"].tolist() == [1, 1, 2, 5] and example["boxes"].tolist() == [[1, 1, 1, 4]]


def test_declared_coordinates_follow():
    write_records("in/train-0", [{"image/encoded": encode(picture(20, 40)), "at": [8.0, 4, 7]}])
    data = Dataset("in", schema={"coordinates": {"at": ["x", "y", "keep"]}})
    assert next(iter(data.stream(size=10)))["at"].tolist() == [2, 2, 7]


def test_a_feature_that_may_hold_coordinates_is_reported_once_if_it_is_wanted(caplog):
    write_records("in/train-0", [{"image/encoded": encode(picture()), "spot": [30, 20]}] * 3)
    list(Dataset("in", keys=["image"]).stream(size=8))
    assert not caplog.text
    list(Dataset("in").stream(size=8))
    assert caplog.text.count("these features did not: spot") == 1


def test_supervised_pairs_and_several_labels():
    rows = [{"image": picture(), "label": names} for names in (["a"], ["b"], ["a", "b"])]
    tfrecipes.write(rows, "out", shuffle=False)
    images, labels = next(iter(Dataset("out").stream(batch_size=2, size=8, as_supervised=True)))
    assert images.shape == (2, 8, 8, 3) and [each.tolist() for each in labels] == [[0], [1]]
    (batch,) = Dataset("out", multi_hot=True).stream(batch_size=3, size=8)
    assert batch["label"].tolist() == [[1, 0], [0, 1], [1, 1]]
    with pytest.raises(ConfigError, match="as_supervised needs"):
        list(Dataset("out", keys=["image"]).stream(batch_size=2, as_supervised=True))
    with pytest.raises(ConfigError, match="decode is False"):
        Dataset("out", decode=False).stream(size=8)
