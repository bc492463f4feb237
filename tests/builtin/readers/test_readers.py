"""Class folders, ImageNet and arrays."""

import gzip
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from foreign_sets import tar_bytes as tar
from helpers import (
    SHARED,
    boxes,
    by_name,
    class_folders,
    decode,
    encode,
    labelled,
    manifest,
    needs_shared,
    opened,
    picture,
    records,
    save,
    shard_bytes,
)
from scipy.io import savemat

import tfrecipes
from tfrecipes import ConfigError, DataError

JPEG = encode(picture())


def test_one_class_map_serves_all_splits_and_clutter_is_skipped():
    for name in (
        "train/cat/a.jpg",
        "train/dog/deep/er/b.JPG",
        "train/émeu x/c.jpeg",
        "val/dog/d.jpg",
    ):
        save(f"in/{name}", JPEG)
    for name in (
        ".DS_Store",
        "train/cat/._a.jpg",
        "train/cat/Thumbs.db",
        "__MACOSX/train/x.jpg",
        "README",
    ):
        save(f"in/{name}", b"clutter")
    save("in/train/.ipynb_checkpoints/a.jpg", JPEG)
    Path("in/train/cat/loop").symlink_to("..")
    Path("in/val/dog/linked.jpg").symlink_to("d.jpg")
    tfrecipes.run(input="in", output="out")
    assert labelled() == {
        "train": [("cat", 0), ("dog", 1), ("émeu x", 2)],
        "validation": [("dog", 1)] * 2,
    }
    tfrecipes.run(input="in/val", output="again", reader={"labels": "out/labels.txt"})
    assert labelled("again") == {"validation": [("dog", 1)] * 2}


def test_a_class_may_be_called_train():
    tfrecipes.run(input=class_folders(classes=("bus", "train"), each=1), output="out")
    assert labelled() == {"train": [("bus", 0), ("train", 1)]}


@pytest.mark.parametrize(("other", "wrapper"), [("dev", ""), ("test", "/images")])
def test_split_and_wrapper_folders_are_not_classes(other, wrapper):
    class_folders(f"in/train{wrapper}", each=1), class_folders(f"in/{other}{wrapper}", each=1)
    tfrecipes.run(input="in", output="out")
    assert labelled() == dict.fromkeys(("train", other), [("cat", 0), ("dog", 1)])  # noqa: RUF024


@pytest.mark.parametrize("folder", ["test/images", "test/unknown", "test/test"])
def test_the_wrapper_of_an_unlabelled_split_is_no_class(folder):
    class_folders("in/train", ("lion", "zebra"), each=1), save(f"in/{folder}/a.jpg", JPEG)
    tfrecipes.run(input="in", output="out")
    assert labelled() == {"train": [("lion", 0), ("zebra", 1)], "test": [("", -1)]}


def test_a_class_with_no_training_images_is_reported():
    class_folders("in/train", each=1), class_folders("in/test", ("cat", "dogs"), each=1)
    assert "no training images: dogs" in tfrecipes.run(input="in", output="out").warnings[0]


def test_splits_may_lie_below_the_classes():
    class_folders("in", ("cat/train", "cat/val", "dog/train", "dog/val"), each=1)
    tfrecipes.run(input="in", output="out")
    both = [("cat", 0), ("dog", 1)]
    assert labelled() == {"train": both, "validation": both}


def test_a_flat_folder_has_no_labels():
    tfrecipes.run(input=save("in/a.jpg", JPEG).parent, output="out")
    assert "image/class/label" not in records("out")[0]


@pytest.mark.parametrize("kind", ["tar", "gztar", "zip"])
def test_an_archive_gives_what_its_folder_does(kind):
    class_folders("whole/photos")
    tfrecipes.run(input="whole", output="plain")
    tfrecipes.run(input=shutil.make_archive("packed", kind, "whole"), output="out")
    assert shard_bytes("out") == shard_bytes("plain") and manifest("out")["labels"] == {
        "0": "cat",
        "1": "dog",
    }


def test_a_truncated_archive_is_an_error_and_not_a_smaller_dataset():
    whole = tar({f"cat/{n}.jpg": JPEG for n in range(3)})
    member = 512 + (len(JPEG) + 511) // 512 * 512
    for size in (member, member + 100, member + 700):
        with pytest.raises(DataError, match=r"cut\.tar: damaged archive"):
            tfrecipes.run(input=save("cut.tar", whole[:size]), output="out")


def test_two_layouts_are_asked_about():
    class_folders()
    save("photos/labels.csv", "image,label\ncat/0.jpg,cat\n")
    with pytest.raises(ConfigError, match=r"(?s)reader=csv, .*reader=image_folder, "):
        tfrecipes.run(input="photos", output="out")
    save("photos/labels.csv", "name,legs\nzebra,4\n")  # a table, but not of these images
    assert tfrecipes.run(input="photos", output="out").records == 8


VALIDATION_LABELS = {
    "synset_labels.txt": "n00000001\nn00000003\nn00000002\n",
    "LOC_val_solution.csv": "ImageId,PredictionString\nILSVRC2012_val_00000003,n00000002 1 2 3 4\n"
    "ILSVRC2012_val_00000002,n00000003 1 2 3 4\n",
    "data/ILSVRC2012_validation_ground_truth.txt": "2\n1\n3\n",
}


@pytest.mark.parametrize("labels", VALIDATION_LABELS)
def test_imagenet_tars_convert_with_any_kind_of_validation_labels(labels):
    odd = {
        "n00000002_1.JPEG": encode(opened(JPEG).convert("CMYK")),
        "n00000002_2.JPEG": encode(opened(JPEG).convert("RGBA"), "PNG"),
    }
    train = {"n00000002.tar": tar(odd), "n00000001.tar": tar({"n00000001_1.JPEG": JPEG})}
    save("in/ILSVRC2012_img_train.tar", tar(train))
    save("in/ILSVRC2012_img_val.tar", tar({"ILSVRC2012_val_00000003.JPEG": JPEG}))
    save("in/LOC_synset_mapping.txt", "n00000001 one, first\nn00000002 two\nn00000003 three\n")
    save(f"in/{labels}", VALIDATION_LABELS[labels])
    rows = [(2, "n00000001", "a"), (3, "n00000002", "b"), (1, "n00000003", "c")]
    Path("in/data").mkdir(exist_ok=True)
    savemat(
        "in/data/meta.mat",
        {"synsets": np.array(rows, [(n, "O") for n in ("ILSVRC2012_ID", "WNID", "words")])},
    )
    box = "<bndbox><xmin>8</xmin><ymin>6</ymin><xmax>16</xmax><ymax>24</ymax></bndbox>"
    size = "<size><width>32</width><height>24</height></size>"
    save(
        "xml/n00000001_1.xml",
        f"<annotation>{size}<object><name>n00000001</name>{box}</object></annotation>",
    )
    tfrecipes.run(input="in", output="out", shards=1, reader={"boxes": "xml"})
    assert labelled() == {
        "train": [("one, first", 1), ("two", 2), ("two", 2)],
        "validation": [("two", 2)],
    }
    scanned = by_name("out")
    assert all(
        opened(r["image/encoded"][0]).mode == "RGB" and r["image/format"] == [b"JPEG"]
        for r in scanned.values()
    )
    first = scanned["n00000001_1.JPEG"]
    assert first["image/encoded"] == [JPEG] and first["image/class/synset"] == [b"n00000001"]
    assert boxes(first).tolist() == [[0.25, 0.25, 0.5, 1]] and first["image/object/bbox/label"] == [
        1
    ]
    assert scanned["n00000002_1.JPEG"]["image/object/bbox/xmin"] == []


def test_missing_validation_labels_stop_the_job_before_the_training_set_is_converted():
    (
        save("in/train/n00000001/n00000001_1.JPEG", JPEG),
        save("in/val/ILSVRC2012_val_00000001.JPEG", JPEG),
    )
    with pytest.raises(DataError, match=r"reader\.validation_labels"):
        tfrecipes.run(input="in", output="out")
    assert not Path("out").exists()


@needs_shared
@pytest.mark.parametrize("labels", [None, "devkit"])
def test_the_real_imagenet_sample_gets_the_usual_numbers(labels):
    root = SHARED / "detection/imagenet"
    reader = {
        "validation_labels": labels and root / labels,
        "words": root / "imagenet_metadata.txt",
    }
    tfrecipes.run(input=root / "mini", output="out", shards=1, reader=reader)
    synsets = (root / "imagenet_lsvrc_2015_synsets.txt").read_text().split()
    of_validation = (root / "mini/synset_labels.txt").read_text().split()
    scanned = by_name("out")
    assert len(scanned) == 10
    for name, record in scanned.items():
        synset = of_validation[int(name[-13:-5]) - 1] if "val" in name else name[:9]
        assert record["image/class/label"] == [sorted(synsets).index(synset) + 1]


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def test_mnist_keeps_its_order_and_gives_its_first_5000_to_validation():
    rng = np.random.default_rng(0)
    images, labels = (
        rng.integers(0, 256, (5010, 28, 28), np.uint8),
        rng.integers(0, 10, 5010, np.uint8),
    )
    save("in/train-images-idx3-ubyte.gz", gzip.compress(idx(images), 1))
    save("in/train-labels-idx1-ubyte.gz", gzip.compress(idx(labels)))
    save("in/t10k-images.idx3-ubyte", idx(images[:2]))
    save("in/t10k-labels.idx1-ubyte", idx(labels[:2]))
    tfrecipes.run(input="in", output="out")
    rows = [
        {"pixels": [784], "label": [n], "image_raw": [i.tobytes()]}
        for i, n in zip(images, labels, strict=True)
    ]
    assert [records("out", s) for s in ("validation", "train", "test")] == [
        rows[:5000],
        rows[5000:],
        rows[:2],
    ]


def test_an_idx_header_that_claims_too_much_is_reported():
    save("in/train-images-idx3-ubyte", idx(np.zeros((9, 28, 28), np.uint8))[:2000])
    with pytest.raises(DataError, match="train-images-idx3-ubyte: its header claims 9×28×28"):
        tfrecipes.run(input="in", output="out")


@needs_shared
def test_the_real_mnist_test_set():
    tfrecipes.run(input=SHARED / "mnist/mnist", output="out")
    images, labels = (
        gzip.decompress(p.read_bytes()) for p in sorted((SHARED / "mnist/mnist").glob("t10k*"))
    )
    scanned = records("out", "test")
    assert b"".join(r["image_raw"][0] for r in scanned) == images[16:]
    assert bytes(r["label"][0] for r in scanned) == labels[8:]


@pytest.mark.parametrize(("name", "labels"), [("data_batch_1.bin", b"\7"), ("train.bin", b"\3\7")])
def test_cifar_planes_become_png(name, labels):
    pixels = picture(32, 32)
    tfrecipes.run(
        input=save(f"in/{name}", labels + pixels.transpose(2, 0, 1).tobytes()).parent, output="out"
    )
    (record,) = records("out")
    assert np.array_equal(decode(record["image/encoded"][0]), pixels) and record[
        "image/class/label"
    ] == [7]
    assert record.get("image/class/coarse_label") == ([3] if len(labels) == 2 else None)


def test_numpy_arrays_pair_with_their_labels():
    images = np.stack([picture(8, 12, n) for n in range(3)])
    np.savez_compressed(
        "a.npz",
        x_train=images,
        y_train=np.eye(3)[[2, 0, 1]],
        x_test=images[:1].transpose(0, 3, 1, 2),
        y_test=[1],
    )
    tfrecipes.run(input="a.npz", output="out", shuffle=False)
    scanned = records("out", "train") + records("out", "test")
    assert [r["image/class/label"] for r in scanned] == [[2], [0], [1], [1]]
    assert np.array_equal([decode(r["image/encoded"][0]) for r in scanned], [*images, images[0]])


def test_numpy_objects_are_never_unpickled():
    np.save("a.npy", np.array([{"a": 1}]))
    with pytest.raises(DataError, match="pickled objects, which are never loaded"):
        tfrecipes.run(input="a.npy", output="out")
