"""What release 0.1.0 did, as tests/release holds it.

Running this file with that release on PYTHONPATH records it again, which a newer image library
calls for: until then, only the part that no library decides can be compared.
"""

import hashlib
import json
import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from helpers import ROOT, class_folders, imagenet_shards, manifest, opened, records

import tfrecipes

RELEASE = ROOT / "tests/release"
LIBRARIES = ("numpy", "pillow", "opencv-python-headless")
RECIPES = (
    *("cifar", "coco", "csv", "example", "image_folder", "imagenet", "imagenet_resize"),
    *("imagenet_upscale", "mnist", "numpy", "parquet", "reshard", "resize", "segmentation"),
    *("shrink", "voc", "webdataset", "yolo"),
)
# Jobs of which the release wrote the first of two shards.
UNFINISHED = {
    "records": {"recipe": "resize", "resize": {"size": 8}},
    "photos": {"shards": 2},
}


def libraries():
    return {"machine": os.uname().machine} | {name: version(name) for name in LIBRARIES}


def demo_result(recipe):
    """The checksum of each shard, and a digest of the records that leaves out encoded pixels."""

    def plain(value):
        is_image = isinstance(value, bytes) and value.startswith((b"\xff\xd8\xff", b"\x89PNG"))
        return (opened(value).format, opened(value).size) if is_image else value

    result = tfrecipes.run(recipe, workers=1)
    assert not any("ignored by" in warning for warning in result.warnings), result.warnings
    output = result.output
    content = [
        sorted((key, list(map(plain, values or ()))) for key, values in record.items())
        for record in records(output)
    ]
    content = [[pair for pair in record if not pair[0].endswith("sha256")] for record in content]
    return {
        "shards": {shard["name"]: shard["checksum"] for shard in manifest(output)["shards"]},
        "content": hashlib.sha256(repr(content).encode()).hexdigest()[:16],
    }


def backdate(folder):
    """A checkout gives files new times, and a job knows its input by them."""
    for path in Path(folder).rglob("*"):
        os.utime(path, (10**9, 10**9))


def record():
    results = {recipe: demo_result(recipe) for recipe in RECIPES}
    text = json.dumps({"libraries": libraries(), "recipes": results}, indent=1)
    (RELEASE / "checksums.json").write_text(text + "\n")
    imagenet_shards("records", shards=2, each=2, size=(12, 16))
    class_folders("photos", each=2)
    shutil.rmtree(RELEASE / "unfinished", ignore_errors=True)
    for name, settings in UNFINISHED.items():
        backdate(name)
        tfrecipes.run(input=name, output=f"{name}_out", rank=0, world_size=2, **settings)
        shutil.rmtree(f"{name}_out/.tfrecipes/locks")
        for folder in (name, f"{name}_out"):
            shutil.copytree(folder, RELEASE / "unfinished" / folder)


if __name__ == "__main__":
    assert tfrecipes.__version__ == "0.1.0"
    os.chdir(tempfile.mkdtemp())
    record()
