"""Further images that show the main image's scene keep their size ratio, and share its crop."""

from pathlib import Path

import numpy as np
import pytest
from helpers import by_name, decode, encode, exif, picture, save, shard_bytes

import tfrecipes
from tfrecipes import DataError, Dataset
from tfrecipes.model.sample import has_constant_ratio

LARGE = {"a.png": picture(96, 128, seed=1), "b.png": picture(128, 96, seed=2)}


def pairs(small=lambda name: LARGE[name][::4, ::4]):
    for name, pixels in LARGE.items():
        save(f"in/large/{name}", encode(pixels, "PNG"))
        save(f"in/small/{name}", encode(small(name), "PNG"))
    save("in/t.csv", "image,small\n" + "".join(f"large/{n},small/{n}\n" for n in LARGE))
    return {"input": "in/t.csv", "reader": {"others": ["small"]}}


def first_pair(**settings):
    tfrecipes.run(output="out", **(settings if "input" in settings else pairs() | settings))
    record = by_name("out")["large/a.png"]
    return decode(record["image/encoded"][0]), decode(record["small"][0])


@pytest.mark.parametrize(
    ("sizes", "right"),
    [
        ([((96, 128), (24, 32)), ((101, 99), (25, 24))], True),
        ([((24, 32), (96, 128)), ((25, 24), (101, 99))], True),
        ([((96, 128), (24, 32)), ((128, 96), (24, 32))], False),
        ([((50, 50), (50, 50)), ((50, 50), (50, 53))], False),
        ([], False),
    ],
)
def test_a_ratio_is_constant_to_within_rounding(sizes, right):
    assert has_constant_ratio(sizes) is right


def test_further_images_keep_their_bytes():
    first_pair()
    assert by_name("out")["large/b.png"]["small"] == [Path("in/small/b.png").read_bytes()]


@pytest.mark.parametrize(
    ("size", "aligned", "right"),
    [(48, None, (12, 16)), (96, None, (24, 32)), (48, False, (48, 64))],
)
def test_a_resize_keeps_the_ratio_unless_told_not_to(size, aligned, right):
    settings = {"transforms": ["resize", "color"], "color": {"mode": "gray"}}
    _, small = first_pair(resize={"size": size}, schema={"aligned": aligned}, **settings)
    assert small.shape == (*right, 1)


@pytest.mark.parametrize(("aligned", "right"), [(None, (48, 48)), (True, (10, 10))])
def test_images_whose_ratio_varies_are_aligned_only_on_request(aligned, right):
    source = pairs(lambda name: picture(20, 20))
    settings = {"transforms": ["resize"], "resize": {"size": 48}, "schema": {"aligned": aligned}}
    assert first_pair(**source, **settings)[1].shape[:2] == right


def test_a_crop_shows_one_region():
    large, small = first_pair(transforms=["center_crop"], center_crop={"size": 32})
    assert np.array_equal(large, LARGE["a.png"][32:64, 48:80])
    assert np.array_equal(small, large[::4, ::4])


def test_a_random_crop_larger_than_the_small_image_and_a_change_of_pixels_reach_both():
    def crop(sample, rng):
        top, left = (4 * rng.integers((side - 64) // 4) for side in sample.image.size)
        return sample.crop(top, left, (64, 64))

    def invert(sample, rng):
        return sample.with_pixels(255 - sample.image.pixels())

    large, small = first_pair(transforms=[crop, invert])
    assert large.shape == (64, 64, 3)
    assert np.array_equal(small, large[::4, ::4])


def test_a_transform_that_breaks_the_ratio_is_refused():
    def both(sample, rng):
        return sample.with_pixels(255 - sample.image.pixels()).resize((32, 32))

    with pytest.raises(DataError, match="small cannot keep its size ratio"):
        first_pair(transforms=[both])


@pytest.mark.parametrize("container", ["tfrecord", "arrayrecord", "webdataset", "parquet"])
def test_write_takes_paths_and_arrays_and_turns_each_upright_once(container):
    save("a.jpg", encode(picture(128, 96), exif=exif(6)))
    save("b.jpg", encode(picture(64, 48), exif=exif(6)))
    row = {"image": "a.jpg", "half": "b.jpg", "quarter": picture(24, 32)}
    settings = {"transforms": ["resize"], "resize": {"size": 48}, "container": container}
    tfrecipes.write([row], "out", reader={"others": ["half", "quarter"]}, **settings)
    for example in (Dataset("out")[0], next(iter(Dataset("out").to_tf()))):
        sizes = [tuple(example[key].shape[:2]) for key in ("image", "half", "quarter")]
        assert sizes == [(48, 64), (24, 32), (12, 16)]


def test_ranks_agree_and_an_update_sees_a_changed_further_image():
    settings = pairs() | {"transforms": ["resize"], "resize": {"size": 48}, "shards": 2}
    tfrecipes.run(output="whole", **settings)
    for rank in (0, 1):
        tfrecipes.run(output="out", rank=rank, world_size=2, **settings)
    assert shard_bytes("out") == shard_bytes("whole")
    save("in/small/a.png", encode(np.zeros((24, 32, 3), np.uint8), "PNG"))
    assert np.array_equal(first_pair(update=True, **settings)[1], np.zeros((12, 16, 3)))
    assert tfrecipes.diff("whole", "out").changed == ["large/a.png"]


def test_audit_finds_a_damaged_further_image():
    source = pairs()
    save("in/small/a.png", Path("in/small/a.png").read_bytes()[:200])
    assert len(tfrecipes.audit(source["input"], reader=source["reader"]).unreadable) == 1


@pytest.mark.parametrize(("aligned", "right"), [(None, (8, 4)), (False, (32, 16))])
def test_loaders_keep_the_ratio_at_any_size(aligned, right):
    first_pair()
    data = Dataset("out", schema={"aligned": aligned})
    for batches in (data.to_tf, data.stream):
        batch = next(iter(batches(size=(32, 16), batch_size=2)))
        assert tuple(batch["small"].shape) == (2, *right, 3)


def test_one_odd_size_among_aligned_pairs_is_reported():
    rows = [{"image": picture(16, 16), "small": picture(4 if n else 9, 4)} for n in range(8)]
    result = tfrecipes.write(rows, "out", reader={"others": ["small"]}, resize={"size": 8})
    assert any("schema.aligned=true" in warning for warning in result.warnings)


def test_folders_of_pairs_are_aligned_too():
    pairs()
    reader = {"plugin": "pattern", "image": "large/{id}.png", "files": {"small": "small/{id}.png"}}
    assert first_pair(input="in", reader=reader, resize={"size": 48})[1].shape == (12, 16, 3)
