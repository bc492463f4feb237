import pickle
import shutil
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import encode, imagenet_record, imagenet_shards, picture, write_records

import tfrecipes
from tfrecipes import ConfigError, Dataset, Image, Objects, Sample


def test_a_transform_is_given_each_example_however_it_is_read():
    data = Dataset(imagenet_shards(shards=2, each=3), transform=lambda e: e["image"].shape[0])
    assert list(data) == [60, 61, 62, 63, 64, 65] and data[-1] == 65
    assert data.__getitems__([5, 0, np.int64(5), -2]) == [65, 60, 65, 64]
    with pytest.raises(IndexError):
        data.__getitems__([6])


def test_encoded_images_can_stay_encoded_and_raw_pixels_are_arrays():
    jpeg = encode(picture())
    write_records("in/train-0", [imagenet_record(jpeg)])
    assert Dataset("in", decode=False)[0]["image"] == jpeg
    tfrecipes.write([{"image": picture()}], "raw", format="raw")
    assert np.array_equal(Dataset("raw", decode=False)[0]["image"], picture())


@dataclass(frozen=True)
class Reversed:
    """A schema that no inference could guess: the image's bytes are stored backwards."""

    first_label: int = 0

    def read(self, features):
        image = Image.from_bytes(features["blob"][0][::-1])
        return Sample(image, label=features["kind"][0] + self.first_label)

    def write(self, sample):
        return {"blob": sample.image.data[::-1], "kind": sample.label - self.first_label}


def test_a_schema_plugin_says_what_the_image_and_the_label_are():
    png = encode(picture(), "PNG")
    write_records("in/train-0", [{"blob": png[::-1], "kind": 2, "note": "x"}])
    tfrecipes.registry.add_schema("reversed", Reversed)
    for schema in (Reversed(10), {"plugin": "reversed", "first_label": 10}):
        example = pickle.loads(pickle.dumps(Dataset("in", schema=schema)))[0]
        assert np.array_equal(example["image"], picture())
        assert (example["label"], example["note"]) == (12, b"x")
    data = Dataset("in", schema="reversed", keys=["image", "label"], decode=False)
    assert data[0] == {"image": png, "label": 2}
    with pytest.raises(ConfigError, match="cannot run a schema"):
        data.to_tf()
    with pytest.raises(ConfigError, match="a name, a dict of settings or an instance"):
        Dataset("in", schema=Reversed)


def test_a_codec_plugin_does_the_decoding():
    class Negative(tfrecipes.OpenCV):
        def decode(self, *arguments, **keywords):
            return 255 - super().decode(*arguments, **keywords)

    write_records("in/train-0", [imagenet_record(encode(picture()))])
    usual = Dataset("in", codec="opencv")[0]["image"]
    assert np.array_equal(Dataset("in", codec=Negative())[0]["image"], 255 - usual)


def test_a_named_schema_does_not_import_hydra():
    imagenet_shards(shards=1, each=1)
    code = (
        "import sys, tfrecipes; tfrecipes.Dataset('in', schema='imagenet')[0]; print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not {"hydra", "omegaconf"} & set(done.stdout.split())


def test_unreadable_raw_pixels_are_an_error_and_a_record_without_any_is_not():
    write_records("raw/train-0", [{"image_raw": bytes(range(256)) * 3}])
    with pytest.raises(tfrecipes.DataError, match=r"(?s)record 0.*schema\.shape"):
        Dataset("raw")[0]
    write_records("plain/train-0", [{"n": 1}])
    assert Dataset("plain")[0] == {"n": 1}


def test_boxes_are_collated_as_lists_even_when_their_numbers_agree():
    data = Dataset(imagenet_shards(shards=1, each=8))
    batch = data.collate([data[0], data[7]], tensors=False)
    assert batch["image"].shape == (2, 60, 80, 3) and batch["label"].tolist() == [1, 3]
    assert [boxes.tolist() for boxes in batch["image/object/bbox/label"]] == [[1], [3]]
    assert isinstance(batch["image/object/bbox/label"], list)
    assert batch["image/filename"] == [b"n01_0.JPEG", b"n01_7.JPEG"]
    pairs = [(data[n]["image"], {"own": np.zeros(4), f"only{n}": 1}) for n in (0, 1)]
    images, rest = data.collate(pairs, ragged=["own"], tensors=False)
    assert [image.shape[0] for image in images] == [60, 61]
    assert isinstance(rest["own"], list) and rest["only1"] == [None, 1]


def test_the_repr_follows_the_content_and_not_the_place():
    for folder, first in (("a", 0), ("b", 1)):  # records of the very same sizes
        rows = [{"image": picture(4, 4, first + n)} for n in range(3)]
        tfrecipes.write(rows, folder, format="raw")
        write_records(f"{folder}-foreign/train-0", [{"n": first + n} for n in range(3)])
    for suffix in ("", "-foreign"):
        moved = shutil.copytree(f"a{suffix}", f"moved{suffix}", copy_function=shutil.copy)
        assert repr(Dataset(f"a{suffix}")) == repr(Dataset(moved)) != repr(Dataset(f"b{suffix}"))


def test_grain_resumes_its_own_checkpoint_and_refuses_another():
    grain = pytest.importorskip("grain")

    def batches(folder):
        data = Dataset(folder, keys=["image/filename"])
        sampler = grain.samplers.IndexSampler(len(data), shuffle=True, num_epochs=1, seed=0)
        return iter(grain.DataLoader(data_source=data, sampler=sampler))

    first = batches(imagenet_shards("a", 1, 4))
    next(first)
    state, again = first.get_state(), batches("a")
    again.set_state(state)
    assert list(again) == list(first)
    with pytest.raises(ValueError, match="DataSource"):
        batches(imagenet_shards("b", 1, 4, (30, 40))).set_state(state)


def numbers(data):
    return [example["label"] for example in data]


def test_a_slice_is_a_dataset():
    rows = ({"image": picture(4, 4), "label": n} for n in range(10))
    tfrecipes.write(rows, "out", shuffle=False, shards=3)
    data = Dataset("out")
    for part in slice(3), slice(-4, None), slice(8, 1, -3), slice(5, 5), slice(2, 99):
        assert numbers(data[part]) == [*range(10)][part]
    assert data[2:8][1:][-1]["label"] == 7 and len(data[2:8][::2]) == 3
    assert len({repr(data), repr(data[:3]), repr(data[1:4])}) == 3 and repr(data[:]) == repr(data)
    assert [int(example["label"]) for example in data[2:8].to_tf(shard=(1, 2))] == [5, 6, 7]
    with pytest.raises(IndexError):
        data[:3][3]
    splits = {
        "train[:25%]": [0, 1],
        "train[25%:40%]": [2, 3],
        "train[-10%:]": [9],
        "[7:-1]": [7, 8],
    }
    assert {split: numbers(Dataset("out", split)) for split in splits} == splits
    for wrong in "train[3]", "train[:110%]", "train[a:]":
        with pytest.raises(ConfigError, match="not a slice"):
            Dataset("out", wrong)


@pytest.mark.parametrize(
    ("order", "box"),
    [
        ("xyxy", [10, 0, 30, 10]),
        ("yxyx", [0, 10, 10, 30]),
        ("xywh", [10, 0, 20, 10]),
        ("cxcywh", [20, 5, 20, 10]),
    ],
)
def test_boxes_come_in_pixels_for_any_number_of_objects(order, box):
    def sample(count):
        objects = Objects(np.tile([0.25, 0, 0.75, 0.5], (count, 1)), {"label": [1, 2][:count]})
        return Sample(Image.from_array(picture(20, 40)), objects=objects)

    tfrecipes.write(map(sample, range(3)), "out", shuffle=False)
    data = Dataset("out", boxes=order, keys=["image"])
    assert [(e["boxes"].shape, e["boxes"].dtype) for e in data] == [
        ((n, 4), "f4") for n in range(3)
    ]
    assert [e["labels"].tolist() for e in data] == [[], [1], [1, 2]]
    assert data[0]["labels"].dtype == np.int64 and sorted(data[0]) == ["boxes", "image", "labels"]
    assert data[1]["boxes"].tolist() == [box]
    batch = data.collate([data[1], data[1]], tensors=False)
    assert type(batch["boxes"]) is type(batch["labels"]) is list


def test_boxes_are_refused_where_none_are_known():
    write_records("in/train-0", [{"image/encoded": encode(picture()), "b": [1.0, 2, 30, 40]}])
    with pytest.raises(ConfigError, match="has no boxes"):
        Dataset("in", boxes="xyxy")
    data = Dataset("in", boxes="xywh", schema={"boxes": ["b"], "units": "pixels"})
    assert data[0]["boxes"][0] == pytest.approx([1, 2, 29, 38]) and data[0]["labels"] == [-1]
