"""Demo sets of records, class folders, tables and arrays."""

import gzip
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfrecipes.builtin.containers.tfrecord import framing
from tfrecipes.builtin.readers.demo.scenes import CLASSES, Scene, save, scenes
from tfrecipes.model.records import example
from tfrecipes.model.records.features import as_feature


def _add_record(folder: Path, scene: Scene, features: dict[str, Any]) -> None:
    shards = 2 if scene.split == "train" else 1
    name = f"{scene.split}-{int(scene.name) % shards:05d}-of-{shards:05d}"
    payload = example.serialize({key: as_feature(value) for key, value in features.items()})
    save(folder / name, framing.frame(payload))


def _imagenet_records(folder: Path) -> None:
    for scene in scenes():
        width, height = scene.image.size
        corners = np.divide(scene.box, [width, height, width, height])
        features = {
            "encoded": scene.jpeg(),
            "height": height,
            "width": width,
            "channels": 3,
            "colorspace": "RGB",
            "format": "JPEG",
            "filename": f"{scene.synset}_{scene.name}.JPEG",
            "class/label": scene.label + 1,
            "class/synset": scene.synset,
            "class/text": scene.text,
            "object/bbox/label": scene.label + 1,
        }
        names = ("xmin", "ymin", "xmax", "ymax")
        features |= {
            f"object/bbox/{name}": value for name, value in zip(names, corners, strict=True)
        }
        _add_record(folder, scene, {f"image/{key}": value for key, value in features.items()})


def _raw_records(folder: Path) -> None:
    for scene in scenes():
        width, height = scene.image.size
        size = {"height": height, "width": width, "depth": 3}
        _add_record(
            folder, scene, {"image_raw": scene.image.tobytes(), "label": scene.label, **size}
        )


def _image_folder(folder: Path) -> None:
    for scene in scenes():
        save(folder / scene.split / scene.text / f"{scene.name}.jpg", scene.jpeg())


def _csv(folder: Path) -> None:
    save(folder / "labels.csv", "image,label,split,side\n")
    for scene in scenes():
        save(folder / "images" / f"{scene.name}.jpg", scene.jpeg())
        side = scene.box[2] - scene.box[0]
        save(folder / "labels.csv", f"images/{scene.name}.jpg,{scene.text},{scene.split},{side}\n")


def _box_table(folder: Path) -> None:
    for split in sorted({scene.split for scene in scenes()}):
        save(folder / f"{split}.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n")
    for scene in scenes():
        save(folder / "images" / f"{scene.name}.jpg", scene.jpeg())
        cells = (f"{scene.name}.jpg", *scene.image.size, scene.text, *scene.box)
        save(folder / f"{scene.split}.csv", ",".join(map(str, cells)) + "\n")


def _imagenet(folder: Path) -> None:
    validation = 0
    for scene in scenes():
        if int(scene.name) < len(CLASSES):
            save(folder / "LOC_synset_mapping.txt", f"{scene.synset} {scene.text}\n")
        if scene.split == "train":
            save(
                folder / "train" / scene.synset / f"{scene.synset}_{scene.name}.JPEG", scene.jpeg()
            )
        else:
            validation += 1
            save(folder / "validation" / f"ILSVRC2012_val_{validation:08d}.JPEG", scene.jpeg())
            save(folder / "synset_labels.txt", f"{scene.synset}\n")


def _thumbnails(split: str, side: int, mode: str) -> tuple[Any, Any]:
    chosen = [scene for scene in scenes() if (scene.split == "train") == (split == "train")]
    images = [np.asarray(scene.image.resize((side, side)).convert(mode)) for scene in chosen]
    return np.stack(images), np.array([scene.label for scene in chosen], np.uint8)


def _mnist(folder: Path) -> None:
    for split in ("train", "t10k"):
        for kind, array in zip(("images", "labels"), _thumbnails(split, 28, "L"), strict=True):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            content = gzip.compress(header + array.tobytes(), mtime=0)
            save(folder / f"{split}-{kind}-idx{array.ndim}-ubyte.gz", content)


def _cifar(folder: Path) -> None:
    save(folder / "batches.meta.txt", "\n".join(CLASSES))
    for split, name in (("train", "data_batch_1.bin"), ("test", "test_batch.bin")):
        for image, label in zip(*_thumbnails(split, 32, "RGB"), strict=True):
            save(folder / name, bytes([label]) + image.transpose(2, 0, 1).tobytes())


def _numpy(folder: Path) -> None:
    (x_train, y_train), (x_test, y_test) = (_thumbnails(s, 64, "RGB") for s in ("train", "test"))
    np.savez(folder / "shapes.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)


SETS: dict[str, Callable[[Path], None]] = {
    "imagenet_records": _imagenet_records,
    "raw_records": _raw_records,
    "image_folder": _image_folder,
    "csv": _csv,
    "box_table": _box_table,
    "imagenet": _imagenet,
    "mnist": _mnist,
    "cifar": _cifar,
    "numpy": _numpy,
}
