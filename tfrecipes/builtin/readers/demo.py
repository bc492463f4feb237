"""Generates a small dataset for each reader, so that every recipe runs with no input.

Each image shows one coloured shape on a textured background. This module imports Pillow, so the
readers import it only when they need it.
"""

import gzip
import io
import json
import random
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from tfrecipes.builtin.containers.tfrecord import framing
from tfrecipes.model.boxes import CORNERS
from tfrecipes.model.records import example
from tfrecipes.model.records.features import as_feature

CLASSES = ("circle", "square", "triangle")
_SIZES = ((500, 375), (375, 500), (500, 333), (400, 400))


class Scene(NamedTuple):
    """One generated image, with its split, class, box and outline."""

    name: str
    split: str
    label: int
    image: Image.Image
    box: tuple[int, int, int, int]  # xmin, ymin, xmax, ymax in pixels
    outline: list[tuple[float, float]]

    @property
    def class_name(self) -> str:
        return CLASSES[self.label]

    @property
    def synset(self) -> str:
        return f"n9000000{self.label}"

    def jpeg(self) -> bytes:
        stream = io.BytesIO()
        self.image.save(stream, "JPEG", quality=95)
        return stream.getvalue()

    def mask(self) -> Image.Image:
        mask = Image.new("L", self.image.size)
        ImageDraw.Draw(mask).polygon(self.outline, self.label + 1)
        return mask


def scenes(count: int = 24) -> Iterator[Scene]:
    """Yield `count` deterministic images of one shape each. The last quarter are validation."""
    rng = random.Random(0)
    grain = Image.frombytes("L", (500, 500), rng.randbytes(500 * 500)).convert("RGB")
    grain = grain.filter(ImageFilter.BoxBlur(0.6))
    for number in range(count):
        width, height = size = _SIZES[number % len(_SIZES)]
        background = Image.frombytes("RGB", (4, 3), rng.randbytes(36))
        image = background.resize(size, Image.Resampling.BILINEAR)
        side = rng.randrange(120, 240)
        left, top = rng.randrange(width - side), rng.randrange(height - side)
        label = number % len(CLASSES)
        outline = [(left + x * side, top + y * side) for x, y in _unit_outline(label)]
        ImageDraw.Draw(image).polygon(outline, tuple(rng.randbytes(3)), "white", 3)
        image = Image.blend(image, grain.crop((0, 0, width, height)), 0.2)
        split = "train" if number < count * 3 // 4 else "validation"
        yield Scene(
            f"{number:06d}", split, label, image, (left, top, left + side, top + side), outline
        )


def _unit_outline(label: int) -> list[tuple[float, float]]:
    """Return the outline of a class's shape, inside a square from 0 to 1."""
    if CLASSES[label] == "circle":
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        return [(0.5 + float(np.cos(a)) / 2, 0.5 + float(np.sin(a)) / 2) for a in angles]
    return (
        [(0, 0), (1, 0), (1, 1), (0, 1)]
        if CLASSES[label] == "square"
        else [(0.5, 0), (1, 1), (0, 1)]
    )


def _append(path: Path, content: bytes | str) -> None:
    """Append to a file, and create it and its folder if necessary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(content.encode() if isinstance(content, str) else content)


def _add_record(folder: Path, scene: Scene, features: dict[str, Any]) -> None:
    """Append a record to the shard that a scene belongs to."""
    shards = 2 if scene.split == "train" else 1
    name = f"{scene.split}-{int(scene.name) % shards:05d}-of-{shards:05d}"
    payload = example.serialize({key: as_feature(value) for key, value in features.items()})
    _append(folder / name, framing.frame(payload))


def _write_imagenet_records(folder: Path) -> None:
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
            "class/text": scene.class_name,
            "object/bbox/label": scene.label + 1,
        }
        features |= {
            f"object/bbox/{name}": value for name, value in zip(CORNERS, corners, strict=True)
        }
        _add_record(folder, scene, {f"image/{key}": value for key, value in features.items()})


def _write_raw_records(folder: Path) -> None:
    for scene in scenes():
        width, height = scene.image.size
        size = {"height": height, "width": width, "depth": 3}
        _add_record(
            folder, scene, {"image_raw": scene.image.tobytes(), "label": scene.label, **size}
        )


def _write_image_folder(folder: Path) -> None:
    for scene in scenes():
        _append(folder / scene.split / scene.class_name / f"{scene.name}.jpg", scene.jpeg())


def _write_captions(folder: Path) -> None:
    for scene in scenes():
        _append(folder / scene.split / f"{scene.name}.jpg", scene.jpeg())
        _append(folder / scene.split / f"{scene.name}.txt", f"A {scene.class_name} on a wall.\n")


def _write_img2dataset(folder: Path) -> None:
    for scene in scenes():
        key, caption = f"000{scene.name}", f"A {scene.class_name} on a wall."
        row = {"caption": caption, "url": f"https://example.com/{key}.jpg", "key": key}
        _append(folder / "00000" / f"{key}.jpg", scene.jpeg())
        _append(folder / "00000" / f"{key}.txt", caption)
        _append(folder / "00000" / f"{key}.json", json.dumps(row | {"status": "success"}))


def _write_csv(folder: Path) -> None:
    _append(folder / "labels.csv", "image,label,split,side\n")
    for scene in scenes():
        _append(folder / "images" / f"{scene.name}.jpg", scene.jpeg())
        side = scene.box[2] - scene.box[0]
        _append(
            folder / "labels.csv",
            f"images/{scene.name}.jpg,{scene.class_name},{scene.split},{side}\n",
        )


def _write_box_table(folder: Path) -> None:
    for split in sorted({scene.split for scene in scenes()}):
        _append(folder / f"{split}.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n")
    for scene in scenes():
        _append(folder / "images" / f"{scene.name}.jpg", scene.jpeg())
        cells = (f"{scene.name}.jpg", *scene.image.size, scene.class_name, *scene.box)
        _append(folder / f"{scene.split}.csv", ",".join(map(str, cells)) + "\n")


def _write_imagenet(folder: Path) -> None:
    validation = 0
    for scene in scenes():
        if int(scene.name) < len(CLASSES):
            _append(folder / "LOC_synset_mapping.txt", f"{scene.synset} {scene.class_name}\n")
        if scene.split == "train":
            _append(
                folder / "train" / scene.synset / f"{scene.synset}_{scene.name}.JPEG", scene.jpeg()
            )
        else:
            validation += 1
            _append(folder / "validation" / f"ILSVRC2012_val_{validation:08d}.JPEG", scene.jpeg())
            _append(folder / "synset_labels.txt", f"{scene.synset}\n")


def _split_arrays(split: str, side: int, mode: str) -> tuple[Any, Any]:
    """Return a split's square images and labels. Any split but `train` means validation."""
    chosen = [scene for scene in scenes() if (scene.split == "train") == (split == "train")]
    images = [np.asarray(scene.image.resize((side, side)).convert(mode)) for scene in chosen]
    return np.stack(images), np.array([scene.label for scene in chosen], np.uint8)


def _write_mnist(folder: Path) -> None:
    for split in ("train", "t10k"):
        for kind, array in zip(("images", "labels"), _split_arrays(split, 28, "L"), strict=True):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            content = gzip.compress(header + array.tobytes(), mtime=0)
            _append(folder / f"{split}-{kind}-idx{array.ndim}-ubyte.gz", content)


def _write_cifar(folder: Path) -> None:
    _append(folder / "batches.meta.txt", "\n".join(CLASSES))
    for split, name in (("train", "data_batch_1.bin"), ("test", "test_batch.bin")):
        for image, label in zip(*_split_arrays(split, 32, "RGB"), strict=True):
            _append(folder / name, bytes([label]) + image.transpose(2, 0, 1).tobytes())


def _write_numpy(folder: Path) -> None:
    (x_train, y_train), (x_test, y_test) = (_split_arrays(s, 64, "RGB") for s in ("train", "test"))
    np.savez(folder / "shapes.npz", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)


def _write_coco(folder: Path) -> None:
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    files: dict[str, Any] = {}
    for number, scene in enumerate(scenes(), 1):
        _append(folder / scene.split / f"{scene.name}.jpg", scene.jpeg())
        file = files.setdefault(
            scene.split, {"images": [], "annotations": [], "categories": categories}
        )
        (width, height), (left, top, right, bottom) = scene.image.size, scene.box
        image = {"id": number, "file_name": f"{scene.name}.jpg", "width": width, "height": height}
        annotation = {
            "id": number,
            "image_id": number,
            "category_id": scene.label + 1,
            "bbox": [left, top, right - left, bottom - top],
            "area": scene.mask().histogram()[scene.label + 1],
            "iscrowd": 0,
            "segmentation": [[value for point in scene.outline for value in point]],
        }
        file["images"].append(image)
        file["annotations"].append(annotation)
    for split, file in files.items():
        _append(folder / "annotations" / f"instances_{split}.json", json.dumps(file))


def _write_voc(folder: Path) -> None:
    for scene in scenes():
        _append(folder / "JPEGImages" / f"{scene.name}.jpg", scene.jpeg())
        listing = "train.txt" if scene.split == "train" else "val.txt"
        _append(folder / "ImageSets" / "Main" / listing, f"{scene.name}\n")
        corners = zip(CORNERS, scene.box, strict=True)
        box = "".join(f"<{name}>{value}</{name}>" for name, value in corners)
        _append(
            folder / "Annotations" / f"{scene.name}.xml",
            f"<annotation><filename>{scene.name}.jpg</filename>"
            f"<size><width>{scene.image.width}</width><height>{scene.image.height}</height></size>"
            f"<object><name>{scene.class_name}</name><bndbox>{box}</bndbox></object></annotation>\n",
        )


def _write_yolo(folder: Path) -> None:
    names = ", ".join(CLASSES)
    _append(
        folder / "data.yaml", f"train: images/train\nval: images/validation\nnames: [{names}]\n"
    )
    for scene in scenes():
        _append(folder / "images" / scene.split / f"{scene.name}.jpg", scene.jpeg())
        (width, height), (left, top, right, bottom) = scene.image.size, scene.box
        centre = f"{(left + right) / 2 / width:.6f} {(top + bottom) / 2 / height:.6f}"
        size = f"{(right - left) / width:.6f} {(bottom - top) / height:.6f}"
        _append(
            folder / "labels" / scene.split / f"{scene.name}.txt",
            f"{scene.label} {centre} {size}\n",
        )


def _write_labelme(folder: Path) -> None:
    for scene in scenes():
        _append(folder / scene.split / f"{scene.name}.jpg", scene.jpeg())
        annotation = {
            "shapes": [
                {"label": scene.class_name, "points": scene.outline, "shape_type": "polygon"}
            ],
            "imagePath": f"{scene.name}.jpg",
            "imageHeight": scene.image.height,
            "imageWidth": scene.image.width,
        }
        _append(folder / scene.split / f"{scene.name}.json", json.dumps(annotation))


def _write_segmentation(folder: Path) -> None:
    for scene in scenes():
        _append(folder / "images" / scene.split / f"{scene.name}.jpg", scene.jpeg())
        masks = folder / "masks" / scene.split
        masks.mkdir(parents=True, exist_ok=True)
        scene.mask().save(masks / f"{scene.name}.png")


_WRITERS: dict[str, Callable[[Path], None]] = {
    "imagenet_records": _write_imagenet_records,
    "raw_records": _write_raw_records,
    "image_folder": _write_image_folder,
    "captions": _write_captions,
    "img2dataset": _write_img2dataset,
    "csv": _write_csv,
    "box_table": _write_box_table,
    "imagenet": _write_imagenet,
    "mnist": _write_mnist,
    "cifar": _write_cifar,
    "numpy": _write_numpy,
    "coco": _write_coco,
    "voc": _write_voc,
    "yolo": _write_yolo,
    "labelme": _write_labelme,
    "segmentation": _write_segmentation,
}


def write(name: str, folder: Path) -> None:
    """Write the demo dataset called `name` into `folder`."""
    _WRITERS[name](folder)
