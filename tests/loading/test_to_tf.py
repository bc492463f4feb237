import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import encode, imagenet_shards, picture, write_records
from tensorflow.python.distribute.input_ops import auto_shard_dataset

import tfrecipes
from tfrecipes import ConfigError, Dataset, Image, Objects, Sample


def numbered(counts=(9, 0, 3, 5), compression=""):
    first = 0
    for shard, count in enumerate(counts):
        numbers = range(first, first := first + count)
        found = [
            {"image": encode(np.full((4, 6), n, np.uint8), "PNG"), "label": n} for n in numbers
        ]
        write_records(f"in/train-{shard}", found, compression)
    return Dataset("in")


def labels(dataset):
    return [example["label"].tolist() for example in dataset.as_numpy_iterator()]


def test_a_keras_model_learns_through_write_and_to_tf():
    import keras

    def rows():
        rng = np.random.default_rng(0)
        for n in range(240):  # in the order of their classes, and of many sizes
            image = rng.integers(0, 90, (rng.integers(16, 24), 20, 3), np.uint8)
            (image[:8] if n < 120 else image[-8:])[...] += 150
            yield {"image": image, "label": "top" if n < 120 else "bottom"}

    tfrecipes.write(rows(), "out", splits={"train": 0.8, "test": 0.2}, shards=2)
    options = {"size": 8, "batch_size": 16, "as_supervised": True}
    train = Dataset("out", "train").to_tf(shuffle=True, seed=0, **options)
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential([layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(2)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.05), loss, metrics=["accuracy"], jit_compile=False)
    model.fit(train, epochs=3, verbose=0, shuffle=False)
    assert model.evaluate(Dataset("out", "test").to_tf(**options), verbose=0)[1] == 1


def test_a_shuffle_mixes_files_changes_each_epoch_and_follows_its_seed():
    data = numbered()
    assert labels(data.to_tf()) == [*range(17)]
    shuffled = data.to_tf(shuffle=True, seed=1)
    first, second = labels(shuffled), labels(shuffled)
    assert sorted(first) == sorted(second) == [*range(17)] and first != second
    assert labels(data.to_tf(shuffle=True, seed=1)) == first
    assert set(labels(data.to_tf(shuffle=1, seed=0))[:3]) == {0, 9, 12}


@pytest.mark.parametrize(("ranks", "compression"), [(2, "GZIP"), (6, "")])
def test_ranks_share_the_records_evenly_whatever_the_files(ranks, compression):
    data = numbered(compression=compression)
    shares = [data.to_tf(shard=(rank, ranks), shuffle=True) for rank in range(ranks)]
    seen = list(map(labels, shares))
    assert sorted(n for own in seen for n in own) == [*range(17)]
    assert [len(share) for share in shares] == [len(own) for own in seen]
    assert {len(own) for own in seen} == {17 // ranks, 17 // ranks + 1}
    for rank in (0, ranks - 1):
        even = data.to_tf(shard=(rank, ranks), batch_size=2, drop_remainder=True)
        assert np.shape(labels(even)) == (len(even), 2) == (17 // ranks // 2, 2)


@pytest.mark.parametrize("container", ["tfrecord", "arrayrecord", "webdataset", "parquet"])
def test_tf_distribute_gives_each_record_to_exactly_one_worker(container):
    numbered()
    tfrecipes.run(input="in", output="out", container=container, shards=2, workers=1)
    data, workers = Dataset("out", keys=["label"]), 3  # more workers than files

    def share(rank, shuffle, sharded):
        shard = (rank, workers) if sharded else None
        batches = data.to_tf(batch_size=2, shuffle=shuffle, shard=shard)
        # What a multi-worker strategy does to the dataset that it is given.
        return [
            n for part in labels(auto_shard_dataset(batches, workers, rank, workers)) for n in part
        ]

    for shuffle, sharded in [(False, False), (True, False), (True, True)]:
        seen = [n for rank in range(workers) for n in share(rank, shuffle, sharded)]
        assert sorted(seen) == [*range(17)], (shuffle, sharded)


def test_a_rank_may_have_no_records():
    assert labels(numbered([2]).to_tf(shard=(0, 3), batch_size=2, shuffle=True)) == []


@pytest.mark.parametrize("container", ["arrayrecord", "webdataset", "parquet"])
def test_every_container_gives_what_tfrecords_do(container):
    data = numbered()
    tfrecipes.run(input="in", output="out", container=container, shards=2)
    other = Dataset("out")
    for ours, theirs in zip(other.to_tf(batch_size=8), data.to_tf(batch_size=8), strict=True):
        assert all(np.array_equal(ours[key], theirs[key]) for key in ("image", "label"))
    assert sorted(labels(other.to_tf(shuffle=True, shard=(1, 3)))) == [*range(5, 11)]


def test_a_url_that_tensorflow_cannot_open_is_read_all_the_same(s3):
    assert "s3" not in tf.io.gfile.get_registered_schemes()
    numbered([3])
    s3.pipe("bucket/in/train-0", Path("in/train-0").read_bytes())
    assert labels(Dataset("s3://bucket/in").to_tf()) == [0, 1, 2]


def test_boxes_areas_and_instance_masks_follow_the_size_and_batch_ragged():
    def sample(height, count):
        mask = np.zeros((height, 40), np.uint8)
        mask[: height // 2, 20:] = 1
        boxes, masks = np.tile([0.5, 0, 1, 0.5], (count, 1)), [Image.from_array(mask, mask=True)]
        areas = np.full(count, float(mask.sum()))
        objects = Objects(boxes, {"label": [4] * count}, areas, masks * count)
        return Sample(Image.from_array(picture(height, 40)), objects=objects)

    tfrecipes.write([sample(20, 2), sample(32, 0), sample(60, 1)], "out", shuffle=False)
    data = Dataset("out")
    (batch,) = data.to_tf(size=(8, 12), batch_size=3)
    assert batch["image"].shape == (3, 8, 12, 3) and batch["image"].dtype == tf.float32
    assert batch["image/object/bbox/xmin"].to_list() == [[0.5, 0.5], [], [0.5]]
    assert batch["image/object/area"].to_list() == [[24, 24], [], [24]]
    assert (batch["image/height"][0], batch["image/width"][0]) == (8, 12)
    masks = batch["image/object/mask"]
    assert masks.shape.as_list() == [3, None, 8, 12, 1] and masks.row_lengths()[1] == 0
    assert np.array_equal(masks[2][0, ..., 0], np.pad(np.ones((4, 6)), [(0, 4), (6, 0)]))
    assert next(iter(data.to_tf()))["image/object/mask"].dtype == tf.string
    with pytest.raises(ConfigError, match=r"(?s)sizes differ: 40×20, 40×32 and 1 more.*size=224"):
        data.to_tf(batch_size=2)


def test_pixel_coordinates_follow_the_size_and_what_is_unknown_is_reported(caplog):
    record = {"image": encode(picture(20, 40)), "where": [10, 5, 20, 10], "eye": [4.0, 4.0]}
    write_records("in/train-0", [record | {"other": [3.0, 7.0]}] * 2)
    schema = {"boxes": ["where"], "box_order": "xywh", "units": "pixels", "points": [["eye"]]}
    (batch,) = Dataset("in", schema=schema).to_tf(size=10, batch_size=2)
    assert batch["where"].to_list() == [[2.5, 2.5, 5, 5]] * 2
    assert batch["eye"].numpy().tolist() == [[1, 2]] * 2
    assert batch["other"].shape == (2, 2) and "not these features: other" in caplog.text


def test_a_mask_is_the_target_where_there_is_no_label():
    truth = np.repeat([[0, 0, 0, 7, 7, 7]], 4, 0).astype(np.uint8)
    tfrecipes.write([{"image": picture(4, 6), "m": truth}], "out", reader={"masks": ["m"]})
    ((image, mask),) = Dataset("out").to_tf(size=(2, 4), as_supervised=True)
    assert image.shape == (2, 4, 3) and mask[..., 0].numpy().tolist() == [[0, 0, 7, 7]] * 2


def test_frames_of_a_sequence_are_resized():
    frames = [{"bytes_list": {"value": [encode(picture(seed=n))]}} for n in range(3)]
    video = tf.train.SequenceExample(feature_lists={"feature_list": {"rgb": {"feature": frames}}})
    write_records("in/train-0", [video.SerializeToString()] * 2)
    (batch,) = Dataset("in").to_tf(size=8, batch_size=2)
    assert batch["image"].to_tensor().shape == (2, 3, 8, 8, 3)


@pytest.mark.parametrize("format", ["png", "raw"])
def test_channels_are_converted_as_the_dataset_converts_them(format):
    tfrecipes.write([{"image": picture(6, 8)}], "out", format=format)
    for channels in (1, 4):
        data = Dataset("out", channels=channels)
        (batch,) = data.to_tf(batch_size=1)
        assert batch["image"].shape == (1, 6, 8, channels)
        assert np.allclose(batch["image"][0].numpy().astype(int), data[0]["image"], atol=1)


def test_images_can_stay_encoded():
    data = Dataset(imagenet_shards(shards=1, each=2), decode=False)
    ((images, _),) = data.to_tf(batch_size=2, as_supervised=True)
    assert images.numpy().tolist() == [example["image"] for example in data]
    with pytest.raises(ConfigError, match="decode is False"):
        data.to_tf(size=8)


def test_a_file_that_has_lost_records_since_is_noticed():
    dataset = numbered([3, 3]).to_tf(shuffle=True, batch_size=2)
    os.truncate("in/train-1", 0)
    with pytest.raises(tf.errors.FailedPreconditionError):
        list(dataset)


@pytest.mark.parametrize(
    "options",
    [
        *({"size": size} for size in (0, "big", (1, 2, 3))),
        *({"shard": shard} for shard in (1, (2, 2), (-1, 2))),
        {"batch_size": 0},
        {"batch_size": 2, "shard": (0, 2), "drop_remainder": True},
    ],
    ids=str,
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        numbered([3]).to_tf(**options)


def test_a_python_transform_is_refused():
    numbered([1])
    with pytest.raises(ConfigError, match="cannot run a Python transform"):
        Dataset("in", transform=dict).to_tf()


def test_markers_for_missing_points_are_not_scaled():
    record = {"at": [-1.0, -1, 0, -1, 8, 1], "px": [-1.0, -1], "py": [-1.0, 4]}
    write_records("in/train-0", [{"image/encoded": encode(picture(20, 40)), **record}])
    schema = {
        "coordinates": {"at": ["x", "y", "keep"]},
        "points": [["px", "py"]],
        "units": "pixels",
    }
    example = next(iter(Dataset("in", schema=schema).to_tf(size=(10, 20))))
    assert example["at"].numpy().tolist() == [-1, -1, 0, -0.5, 4, 1]
    assert example["px"].numpy().tolist() == [-1, -0.5]
    assert example["py"].numpy().tolist() == [-1, 2]


@pytest.mark.parametrize("other", ["a.jpg", encode(picture(8, 8))], ids=["text", "thumbnail"])
def test_as_supervised_gives_the_main_image_when_another_feature_is_called_image(other):
    write_records("in/train-0", [{"image": other, "photo": encode(picture()), "label": 1}])
    images = ["photo"] if isinstance(other, str) else ["photo", "image"]
    data = Dataset("in", schema={"images": images})
    for pairs in (data.stream(as_supervised=True), data.to_tf(as_supervised=True)):
        image, label = next(iter(pairs))
        assert (tuple(image.shape), int(label)) == ((48, 64, 3), 1)
