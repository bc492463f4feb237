"""Annotated inputs for `benchmarks.readers`, with plain names and with one name for all."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrecipes.builtin.readers.coco import Coco
from tfrecipes.builtin.readers.labelme import LabelMe
from tfrecipes.builtin.readers.masks import Segmentation
from tfrecipes.builtin.readers.voc import Voc
from tfrecipes.builtin.readers.yolo import Yolo

Make = Callable[[Path, int], None]

_PLAIN, _CASE = "{n}", "case{n}/image"
_XML = (
    "<annotation><filename>image.jpg</filename><object><name>c{n}</name><bndbox><xmin>1</xmin>"
    "<ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object></annotation>"
)
_SHAPES = '{"imagePath": "image.jpg", "shapes": [{"label": "c", "points": [[1, 1], [9, 9]]}]}'
_ROW = "0 .5 .5 .2 .2\n"


def _files(each: dict[str, str], once: dict[str, str] | None = None) -> Make:
    """`each` is appended to its files for every sample `n`."""

    def make(folder: Path, size: int) -> None:
        texts = dict(once or {})
        for n in range(size):
            for pattern, text in each.items():
                name = pattern.format(n=n)
                texts[name] = texts.get(name, "") + text.replace("{n}", str(n))
        for name, text in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    return make


def _coco(name: str, each: int | None = None) -> Make:
    def make(folder: Path, size: int) -> None:
        _files({f"images/{name}.jpg": ""})(folder, size)
        for first in range(0, size, each or size):
            ids = range(first, first + (each or size))
            content = {
                "images": [{"id": n, "file_name": name.format(n=n) + ".jpg"} for n in ids],
                "annotations": [{"image_id": n, "category_id": 1, "bbox": [1] * 4} for n in ids],
                "categories": [{"id": 1, "name": "cat"}],
            }
            (folder / f"part{first}.json").write_text(json.dumps(content))

    return make


def _voc(id: str, listed: str) -> Make:
    files = {f"JPEGImages/{id}.jpg": "", f"Annotations/{id}.xml": _XML}
    return _files(files | {"ImageSets/Main/train.txt": f"{listed}\n"})


def _yolo(id: str, train: str) -> Make:
    files = {
        f"images/{id}.jpg": "",
        f"labels/{id}.txt": _ROW,
        "list.txt": f"/far/images/{id}.jpg\n",
    }
    return _files(files, {"data.yaml": f"train: {train}\nnames: [cat]"})


def _beside(id: str, ending: str, text: str) -> Make:
    return _files({f"{id}.jpg": "", f"{id}{ending}": text})


def _masks(images: str, masks: str) -> Make:
    return _files({f"{images}.jpg": "", f"{masks}.png": ""})


CASES: dict[str, tuple[Any, Make]] = {
    "coco": (Coco(), _coco(_PLAIN)),
    "coco of one name": (Coco(), _coco(_CASE)),
    "coco in many files": (Coco(), _coco(_PLAIN, 10)),
    "voc": (Voc(), _voc(_PLAIN, _PLAIN)),
    "voc of one name": (Voc(), _voc(_CASE, _CASE)),
    "voc beside, of one name": (Voc(), _beside(_CASE, ".xml", _XML)),
    "voc of ambiguous names": (Voc(), _files({f"{_CASE}.jpg": "", "xml/{n}.xml": _XML})),
    "yolo": (Yolo(), _yolo(_PLAIN, "images")),
    "yolo list of one name": (Yolo(), _yolo(_CASE, "list.txt")),
    "yolo beside, of one name": (Yolo(), _beside(_CASE, ".txt", _ROW)),
    "labelme of one name": (LabelMe(), _beside(_CASE, ".json", _SHAPES)),
    "masks": (Segmentation(), _masks("images/{n}", "masks/{n}")),
    "masks of one name": (Segmentation(), _masks(f"images/{_CASE}", f"masks/{_CASE}")),
    "masks in many roots": (Segmentation(), _masks("case{n}/images/a", "case{n}/masks/a")),
    "masks of ambiguous names": (Segmentation(), _masks("a{n}/images/a", "b{n}/masks/a")),
}
