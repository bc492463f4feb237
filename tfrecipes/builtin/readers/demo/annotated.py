"""Demo sets with boxes or masks."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrecipes.builtin.readers.demo.scenes import CLASSES, save, scenes


def _coco(folder: Path) -> None:
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    files: dict[str, Any] = {}
    for number, scene in enumerate(scenes(), 1):
        save(folder / scene.split / f"{scene.name}.jpg", scene.jpeg())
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
        save(folder / "annotations" / f"instances_{split}.json", json.dumps(file))


def _voc(folder: Path) -> None:
    for scene in scenes():
        save(folder / "JPEGImages" / f"{scene.name}.jpg", scene.jpeg())
        listing = "train.txt" if scene.split == "train" else "val.txt"
        save(folder / "ImageSets" / "Main" / listing, f"{scene.name}\n")
        corners = zip(("xmin", "ymin", "xmax", "ymax"), scene.box, strict=True)
        box = "".join(f"<{name}>{value}</{name}>" for name, value in corners)
        save(
            folder / "Annotations" / f"{scene.name}.xml",
            f"<annotation><filename>{scene.name}.jpg</filename>"
            f"<size><width>{scene.image.width}</width><height>{scene.image.height}</height></size>"
            f"<object><name>{scene.text}</name><bndbox>{box}</bndbox></object></annotation>\n",
        )


def _yolo(folder: Path) -> None:
    names = ", ".join(CLASSES)
    save(folder / "data.yaml", f"train: images/train\nval: images/validation\nnames: [{names}]\n")
    for scene in scenes():
        save(folder / "images" / scene.split / f"{scene.name}.jpg", scene.jpeg())
        (width, height), (left, top, right, bottom) = scene.image.size, scene.box
        centre = f"{(left + right) / 2 / width:.6f} {(top + bottom) / 2 / height:.6f}"
        size = f"{(right - left) / width:.6f} {(bottom - top) / height:.6f}"
        save(
            folder / "labels" / scene.split / f"{scene.name}.txt",
            f"{scene.label} {centre} {size}\n",
        )


def _labelme(folder: Path) -> None:
    for scene in scenes():
        save(folder / scene.split / f"{scene.name}.jpg", scene.jpeg())
        annotation = {
            "shapes": [{"label": scene.text, "points": scene.outline, "shape_type": "polygon"}],
            "imagePath": f"{scene.name}.jpg",
            "imageHeight": scene.image.height,
            "imageWidth": scene.image.width,
        }
        save(folder / scene.split / f"{scene.name}.json", json.dumps(annotation))


def _segmentation(folder: Path) -> None:
    for scene in scenes():
        save(folder / "images" / scene.split / f"{scene.name}.jpg", scene.jpeg())
        masks = folder / "masks" / scene.split
        masks.mkdir(parents=True, exist_ok=True)
        scene.mask().save(masks / f"{scene.name}.png")


SETS: dict[str, Callable[[Path], None]] = {
    "coco": _coco,
    "voc": _voc,
    "yolo": _yolo,
    "labelme": _labelme,
    "segmentation": _segmentation,
}
