"""The jobs whose released outputs are pinned in tests/release, and the script that records them.

The bytes also depend on the libraries in tests/release/constraints.txt, which `make test` installs.
To upgrade one, edit that file, then run this one with each release on PYTHONPATH.
"""

import hashlib
import io
import json
import os
import shutil
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from helpers import ROOT, class_folders, encode, imagenet_shards, manifest, opened, picture, records

import tfrecipes

RELEASE = ROOT / "tests/release"
RECIPES = (
    *("cifar", "coco", "csv", "example", "image_folder", "imagenet", "imagenet_resize"),
    *("imagenet_upscale", "mnist", "numpy", "parquet", "reshard", "resize", "segmentation"),
    *("shrink", "voc", "webdataset", "yolo"),
)
# Jobs of which 0.1.0 wrote the first of two shards.
UNFINISHED = {
    "records": {"recipe": "resize", "resize": {"size": 8}},
    "photos": {"shards": 2},
}

CONTAINERS = ("tfrecord", "arrayrecord", "webdataset", "parquet")
HALVES = {"train": 0.5, "validation": 0.5}
SMALL = {"recipe": "resize", "resize": {"size": 8}}
# The jobs of 0.2.0, by output folder. Its archive holds their inputs and outputs.
FROM_PHOTOS = {
    f"photos_{name}": {"input": "photos", "container": name, "splits": HALVES}
    for name in CONTAINERS
}
FINISHED = {
    **FROM_PHOTOS,
    **{
        f"{source}_{name}": {"input": source, "container": name, **SMALL}
        for source in ("records", "tars", "table")
        for name in CONTAINERS
    },
}
HALF_DONE = {
    f"half_{name}": {"input": "photos", "container": name, "shards": 2} for name in CONTAINERS
}
# Recipes that 0.2.0 ran on their demo sets, into each container.
DEMOS = [
    *((recipe, "tfrecord") for recipe in ("box_table", "imagenet_compact", "labelme", "merge")),
    *((r, c) for r in ("coco", "csv", "segmentation") for c in CONTAINERS[1:]),
]


def differences_from_recording():
    """List what differs here from the machine and libraries that recorded the pinned bytes."""
    lines = (RELEASE / "constraints.txt").read_text().splitlines()
    pins = [line.split("==") for line in lines if not line.startswith("#")]
    if os.uname().machine != "x86_64":
        return [os.uname().machine]
    return [f"{name} {version(name)}" for name, pinned in pins if version(name) != pinned]


def checksums(folder):
    return {shard["name"]: shard["checksum"] for shard in manifest(folder)["shards"]}


def demo_result(recipe):
    """The checksum of each shard, and a digest of the records that leaves out encoded pixels."""

    def plain(value):
        is_image = isinstance(value, bytes) and value.startswith((b"\xff\xd8\xff", b"\x89PNG"))
        return (opened(value).format, opened(value).size) if is_image else value

    result = tfrecipes.run(recipe, workers=1)
    assert not any(" ignored" in warning for warning in result.warnings), result.warnings
    output = result.output
    content = [
        sorted((key, list(map(plain, values or ()))) for key, values in record.items())
        for record in records(output)
    ]
    content = [[pair for pair in record if not pair[0].endswith("sha256")] for record in content]
    return {
        "shards": checksums(output),
        "content": hashlib.sha256(repr(content).encode()).hexdigest()[:16],
    }


def backdate(folder):
    """A checkout gives files new times, and a job knows its input by them."""
    for path in Path(folder).rglob("*"):
        os.utime(path, (10**9, 10**9))


def record_0_1_0():
    results = {recipe: demo_result(recipe) for recipe in RECIPES}
    text = json.dumps({"recipes": results}, indent=1)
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


def demo_checksums(recipe, container):
    shutil.rmtree("tfrecipes-out", ignore_errors=True)
    return checksums(tfrecipes.run(recipe, container=container, workers=1).output)


def nameless_rows(count):
    return [{"image": picture(8, 8, seed), "label": seed % 2} for seed in range(count)]


def small_photos(folder, classes):
    for seed, name in enumerate(classes):
        Path(folder, name).mkdir(parents=True)
        for n in range(4):
            pixels = picture(12, 16, [seed, n, *name.encode()])
            Path(folder, name, f"{n}.jpg").write_bytes(encode(pixels))


def write_foreign_inputs():
    """Write a WebDataset tar and a Hugging Face Parquet file, as other tools lay them out."""
    images = [encode(picture(12, 16, seed)) for seed in range(4)]
    Path("tars").mkdir()
    with tarfile.open("tars/train-000000.tar", "w") as tar:
        for n, image in enumerate(images):
            members = {"jpg": image, "cls": b"%d" % (n % 2), "txt": b"photo %d" % n}
            for extension, data in (members | {"json": b'{"score": 0.%d}' % n}).items():
                member = tarfile.TarInfo(f"{n:04}.{extension}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    columns = {
        "image": [{"bytes": image, "path": f"{n}.jpg"} for n, image in enumerate(images)],
        "label": [0, 1, 0, 1],
        "caption": [f"photo {n}" for n in range(4)],
    }
    features = {
        "image": {"_type": "Image"},
        "label": {"_type": "ClassLabel", "names": ["cat", "dog"]},
        "caption": {"_type": "Value", "dtype": "string"},
    }
    table = pa.table(
        columns, metadata={"huggingface": json.dumps({"info": {"features": features}})}
    )
    Path("table/data").mkdir(parents=True)
    pq.write_table(table, "table/data/train-00000-of-00001.parquet")


def record_0_2_0():
    results = {f"{recipe} {name}": demo_checksums(recipe, name) for recipe, name in DEMOS}
    (RELEASE / "0.2.0-checksums.json").write_text(json.dumps(results, indent=1) + "\n")

    Path("archive").mkdir()
    os.chdir("archive")
    small_photos("photos", ["cat", "dog"])
    imagenet_shards("records", shards=2, each=2, size=(12, 16))
    write_foreign_inputs()
    backdate(".")
    for output, settings in FINISHED.items():
        tfrecipes.run(output=output, workers=1, **settings)
    for output, settings in HALF_DONE.items():
        tfrecipes.run(output=output, rank=0, world_size=2, **settings)
    tfrecipes.write(nameless_rows(8), "rows", splits=HALVES)

    # The new class sorts first, so the update's class numbers are not those of a fresh build.
    shutil.copytree("photos", "grown")
    tfrecipes.run(input="grown", output="updated", splits=HALVES)
    small_photos("grown", ["ant"])
    backdate("grown")
    tfrecipes.run(input="grown", output="updated", update=True)
    shutil.make_archive(str(RELEASE / "0.2.0"), "gztar")


if __name__ == "__main__":
    assert not differences_from_recording()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        {"0.1.0": record_0_1_0, "0.2.0": record_0_2_0}[tfrecipes.__version__]()
