"""Annotations for scanning.JPEG, which is 60 wide and 40 high."""

import json

import numpy as np
from helpers import save

# The cat is at 6,10 to 30,30, and the dog at 30,0 to 60,20.
CAT, DOG = ("cat", [0.1, 0.25, 0.5, 0.75]), ("dog", [0.5, 0, 1, 0.5])
CAT_OUTLINE = [6, 10, 30, 10, 30, 30, 6, 30]
CAT_MASK = np.zeros((40, 60), np.uint8)
CAT_MASK[10:30, 6:30] = 1
DEEP = 100_000


def objects_of(sample):
    texts = [text.decode() for text in sample.objects.columns.get("text") or ()]
    return list(zip(texts, sample.objects.boxes.round(4).tolist(), strict=True))


def by_key(scanned):
    """The objects of each valid sample."""
    keys = [item.key for item in scanned.items if not isinstance(item.data, Exception)]
    return dict(zip(keys, map(objects_of, scanned.samples), strict=True))


def source_ids(scanned):
    return sorted(sample.features.get("source_id", sample.name) for sample in scanned.samples)


def coco(path, *annotations, images=({},), categories=({"id": 1, "name": "cat"},)):
    content = {
        "images": [{"id": 1, "file_name": "a.jpg"} | image for image in images],
        "annotations": [{"image_id": 1, "category_id": 1} | fields for fields in annotations],
        "categories": categories,
    }
    return save(path, json.dumps(content))
