"""Small sets of TFRecords with the traps of other containers, and jobs that start no process."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from helpers import encode, picture, save, write_records
from pools import InThisProcess

import tfrecipes

SPLITS = {"train": range(7), "holdout": range(7, 10)}
# Counted from 1 with a name that repeats, as ImageNet's are.
LABELS = {1: "crane", 2: "no: <b>", 3: "crane"}
CLASS_NAMES = ["background", "crane", "no: <b>", "crane (3)"]
BOXES = [[8, 6, 16, 12], [0, 0, 40, 30]]  # x, y, width and height, in images of 40 by 30


@dataclass(frozen=True)
class InThread:
    local = True

    def open(self, workers):
        return InThisProcess(1)


def run(input, output, recipe=None, **settings):
    return tfrecipes.run(recipe, input=input, output=output, executor=InThread(), **settings)


def image(number):
    """JPEG, until a PNG comes too late for a reader that looks at the first five."""
    return encode(picture(30, 40, number), "PNG" if number in (6, 8) else "JPEG")


def mask(number):
    return encode(np.random.default_rng(number).integers(0, 3, (30, 40), np.uint8), "PNG")


def listed(kind, values):
    return tf.train.Feature(**{f"{kind}_list": {"value": values}})


def classified(number):
    return {
        "image/encoded": image(number),
        "image/filename": f"a.v{number // 2}.jpg",
        "image/class/label": number % 3 + 1,
        "image/height": 30,
        "image/width": 40,
        "score": 0.1 * number,
        "tags": listed("bytes", [b"a", "é".encode()][: number % 3]),
        "blob": b"\xff\x00%d" % number,
    }


def count_of(number):
    """None in the first five."""
    return max(0, number - 4) % 3


def detected(number):
    count = count_of(number)
    x, y, width, height = np.array(BOXES[:count]).reshape(-1, 4).T
    corners = {"xmin": x / 40, "ymin": y / 30, "xmax": (x + width) / 40, "ymax": (y + height) / 30}
    return {
        "image/encoded": image(number),
        "image/filename": f"{number}.jpg",
        **{f"image/object/bbox/{name}": listed("float", own) for name, own in corners.items()},
        "image/object/class/label": listed("int64", [2, 3][:count]),
        "image/object/area": listed("float", width * height),
        "image/object/mask": listed("bytes", [mask(n) for n in range(count)]),
    }


def segmented(number):
    return {
        "image/encoded": image(number),
        "image/filename": f"{number}.jpg",
        "image/segmentation/class/encoded": mask(number),
        "image/segmentation/class/format": "png",
    }


def write_set(make, folder="in"):
    """TFDS's list of splits is what lets one be called holdout."""
    for split, numbers in SPLITS.items():
        write_records(f"{folder}/set-{split}.tfrecord-00000-of-00001", map(make, numbers))
    save(f"{folder}/dataset_info.json", '{"splits": [{"name": "train"}, {"name": "holdout"}]}')
    save(f"{folder}/labels.txt", "".join(f"{n}:{name}\n" for n, name in LABELS.items()))
    return Path(folder)
