"""Makes small folders of images and annotation files under `in`, from patterns of names."""

import json
import re
import zlib
from pathlib import Path

import numpy as np
from helpers import encode, picture, save
from PIL import Image, ImageFilter

import tfrecipes

ANT = {"category_id": 1, "bbox": [6, 4, 24, 16]}
BOX = "<bndbox><xmin>6</xmin><ymin>4</ymin><xmax>30</xmax><ymax>20</ymax></bndbox>"
XML = f"<annotation><object><name>ant</name>{BOX}</object></annotation>"
YOLO = "0 0.3 0.3 0.4 0.4"
FORMATS = {"jpg": "JPEG", "tif": "TIFF", "pgm": "PPM"}


def expand(names):
    """`a/{1,2}.jpg b.jpg` as three names. Equal braces in one name take the same value."""
    pending, done = names.split(), []
    while pending:
        name = pending.pop(0)
        if match := re.search(r"\{(.*?)\}", name):
            pending[:0] = [name.replace(match[0], value) for value in match[1].split(",")]
        else:
            done.append(name)
    return done


def photo(name):
    return Image.fromarray(picture(40, 60, zlib.crc32(name.encode())))


def scene(name):
    """A picture that depends only on the first number in a file's name."""
    return photo(re.search(r"\d+", Path(name).name)[0])


def patch(inside, outside=0, dtype=np.uint8):
    pixels = np.full((40, 60, *np.shape(inside)), outside, dtype)
    pixels[9:28, 13:42] = inside
    return Image.fromarray(pixels)


KINDS = {
    "photos": photo,
    "grey": lambda name: photo(name).convert("L"),
    "sharp": scene,
    "blurred": lambda name: scene(name).filter(ImageFilter.GaussianBlur(2)),
    "dark": lambda name: scene(name).point(lambda value: value // 8),
    "small": lambda name: scene(name).resize((30, 20)),
    "masks": lambda name: patch(1),
    "white": lambda name: patch(255),
    "painted": lambda name: patch((10, 200, 90)),
    "depth": lambda name: Image.fromarray(np.asarray(photo(name).convert("L"), np.uint16) * 99),
}


def make(files=(), **names_by_kind):
    for kind, names in names_by_kind.items():
        for name in expand(names):
            extension = name.rpartition(".")[2]
            save(f"in/{name}", encode(KINDS[kind](name), FORMATS.get(extension, extension)))
    for names, content in dict(files).items():
        for name in expand(names):
            save(f"in/{name}", content)


def rows(text):
    """A line for each name that `expand` gives, with spaces in place of `|`."""
    return "".join(f"{line.replace('|', ' ')}\n" for line in expand(text))


def coco(*annotations, size=(60, 40)):
    images = [
        {"id": i, "file_name": f"{i}.jpg", "width": size[0], "height": size[1]} for i in (1, 2)
    ]
    listed = [{"image_id": i, **fields} for i in (1, 2) for fields in annotations]
    categories = {} if "caption" in listed[0] else {"categories": [{"id": 1, "name": "ant"}]}
    return json.dumps({"images": images, "annotations": listed, **categories})


def run(**settings):
    return tfrecipes.run(**{"input": "in", "output": "out", **settings})
