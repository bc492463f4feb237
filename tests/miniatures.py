"""Small folders under `in`, and what the records of a job say about their images."""

import zlib

import numpy as np
from helpers import encode, manifest, opened, picture, records, save

import tfrecipes

MASK = "image/segmentation/class/encoded"
FORMATS = {"png": "PNG", "ppm": "PPM", "tif": "TIFF"}


def photos(*names):
    """Each is 60 pixels wide and 40 high."""
    for name in names:
        pixels = picture(40, 60, zlib.crc32(name.encode()))
        save(f"in/{name}", encode(pixels, FORMATS.get(name[-3:], "JPEG")))


def masks(*names, inside=1, outside=0):
    pixels = np.full((40, 60), outside, np.uint8)
    pixels[10:30, 20:40] = inside
    for name in names:
        save(f"in/{name}", encode(pixels, FORMATS[name[-3:]]))


def lines(name, *rows):
    save(f"in/{name}", "".join(f"{row}\n" for row in rows))


def convert(recipe=None, input="in", **settings):
    """Return `{file name: record}`, with each record's split under "split", and the warnings."""
    result = tfrecipes.run(recipe, input=input, output="out", **{"overwrite": True} | settings)
    by_name = {
        record["image/filename"][0].decode(): record | {"split": split}
        for split in manifest("out")["splits"]
        for record in records("out", split)
    }
    return by_name, "\n".join(result.warnings)


def each(by_name, view):
    return {name: view(record) for name, record in by_name.items()}


def placed(record):
    return record["split"], b"+".join(record.get("image/class/text", [])).decode()


def objects(record):
    sides = (record[f"image/object/bbox/{side}"] for side in ("xmin", "ymin", "xmax", "ymax"))
    rows = zip(record["image/object/class/text"], *sides, strict=True)
    return [(name.decode(), *(round(side, 3) for side in box)) for name, *box in rows]


def mask_values(record, key=MASK):
    return sorted(np.unique(opened(record[key][0])).tolist()) if record.get(key) else None
