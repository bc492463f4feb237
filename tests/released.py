"""The jobs whose released outputs are pinned in tests/release, and the script that records them.

The bytes also depend on the libraries in tests/release/constraints.txt, which `make test` installs.
To upgrade one, edit that file, then run this one with each release on PYTHONPATH.
"""

import hashlib
import io
import json
import os
import shutil
import socket
import tarfile
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
from helpers import (
    ROOT,
    class_folders,
    encode,
    imagenet_shards,
    manifest,
    opened,
    picture,
    records,
    save,
)

import tfrecipes
from tfrecipes.builtin.executors import Local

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

# The jobs of 0.3.0, by output folder. Its archive holds their inputs and outputs.
PATTERN = {
    "plugin": "pattern",
    "image": "images/{id}.jpg",
    "files": {"mask": "masks/{id}.png"},
    "masks": "mask",
    "tables": [{"path": "lists/{split}.txt", "line": "{id} {label} {score}"}],
}
TAGS = {"plugin": "csv", "label_separator": " ", "others": ["before"]}
NEW_INPUTS = {
    "pattern": {"input": "layout", "reader": PATTERN},
    "captions": {"input": "captioned", "container": "webdataset", "splits": HALVES},
    "tags": {"input": "tagged/tags.csv", "reader": TAGS, "resize": {"size": 8}},
    "tiles": {"input": "voc", "tile": {"size": 8, "overlap": 2}},
    "urls": {"input": "urls.csv", "reader": {"allow": ["127.0.0.1"]}},
}
FINISHED_0_3_0 = {
    **{f"out_{name}": settings for name, settings in NEW_INPUTS.items()},
    **{f"out_tags_{name}": {**NEW_INPUTS["tags"], "container": name} for name in CONTAINERS[1:]},
    **{output: FINISHED[output] for output in ("tars_webdataset", "table_parquet")},
    "photos_tfrecord": FINISHED["photos_tfrecord"],
}
HALF_DONE_0_3_0 = {
    f"half_{name}": {**NEW_INPUTS[name], "shards": 2} for name in ("pattern", "tiles", "urls")
}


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


def write_new_inputs(numbers):
    """Write the samples with these numbers into each of `NEW_INPUTS`, beside those it has."""

    def append(path, line, header=""):
        path = Path(path)
        save(path, (path.read_text() if path.exists() else header) + line + "\n")

    for n in numbers:
        pixels, label = picture(12, 16, n), ("cat", "dog")[n % 2]
        for folder in ("layout/images", "captioned", "tagged", "voc/JPEGImages", "served"):
            save(f"{folder}/{n}.jpg", encode(pixels))
        save(f"layout/masks/{n}.png", encode(pixels[..., 0] // 100, "PNG"))
        append(f"layout/lists/{'train' if n % 3 else 'val'}.txt", f"{n} {label} 0.{n}")
        save(f"captioned/{n}.txt", f"A {label} sits on wall number {n}.\n")
        save(f"tagged/{n}-before.png", encode(picture(24, 32, n), "PNG"))
        row = f"{n}.jpg,{label}{' wall' if n % 3 else ''},{n}-before.png,photo {n}"
        append("tagged/tags.csv", row, "image,label,before,caption\n")
        box = f"<xmin>{2 + n}</xmin><ymin>2</ymin><xmax>{7 + n}</xmax><ymax>9</ymax>"
        size = "<size><width>16</width><height>12</height></size>"
        body = f"{size}<object><name>{label}</name><bndbox>{box}</bndbox></object>"
        annotation = f"<annotation><filename>{n}.jpg</filename>{body}</annotation>"
        save(f"voc/Annotations/{n}.xml", annotation)
        append("urls.csv", f"http://localhost/{n}.jpg,{label},photo {n}", "url,label,caption\n")


@contextmanager
def serving_urls():
    """Serve the images of urls.csv on loopback, to jobs that run in this process.

    A record holds its URL, so the server's port comes from the look-up and not from the list.
    """
    handler = partial(SimpleHTTPRequestHandler, directory="served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = (socket.AF_INET, socket.SOCK_STREAM, 0, "", server.server_address)
        try:
            with (
                patch("socket.getaddrinfo", return_value=[address]),
                patch.object(Local, "open", lambda self, workers: ThreadPoolExecutor(1)),
            ):
                yield
        finally:
            server.shutdown()


def write_numbered_rows():
    """Write enough bytes for a stream to have several blocks, in several shards."""
    image = encode(picture(8, 8), "PNG")
    rows = ({"image": image, "label": n, "padding": bytes(50_000)} for n in range(120))
    tfrecipes.write(rows, "numbered", shuffle=False, shards=3, workers=1)


def shuffled_stream(**options):
    data = tfrecipes.Dataset("numbered", keys=["label"])
    return data.stream(batch_size=8, shuffle=True, seed=3, workers=0, **options)


def labels_of(batches):
    return [label for batch in batches for label in batch["label"].tolist()]


def stream_result():
    """Return the labels in the order of several streams, and the state after five batches."""
    stream, stopped = shuffled_stream(), shuffled_stream()
    labels_of(islice(stopped, 5))
    with patch("tfrecipes.loading.order.BUFFER_BYTES", 2**22):  # as if the dataset were large
        in_lanes = labels_of(shuffled_stream())
    return {
        "epoch 0": labels_of(stream),
        "epoch 1": labels_of(stream),
        "rank 1 of 3": labels_of(shuffled_stream(shard=(1, 3))),
        "in lanes": in_lanes,
        "state": stopped.state_dict(),
    }


def record_0_3_0():
    write_numbered_rows()
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in stream_result().items())
    (RELEASE / "0.3.0-stream.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    Path("archive").mkdir()
    os.chdir("archive")
    small_photos("photos", ["cat", "dog"])
    write_foreign_inputs()
    write_new_inputs(range(6))
    backdate(".")
    with serving_urls():
        for output, settings in FINISHED_0_3_0.items():
            tfrecipes.run(output=output, workers=1, **settings)
        for output, settings in HALF_DONE_0_3_0.items():
            tfrecipes.run(output=output, rank=0, world_size=2, workers=1, **settings)
    shutil.make_archive(str(RELEASE / "0.3.0"), "gztar")


if __name__ == "__main__":
    assert not differences_from_recording()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        recorders = {"0.1.0": record_0_1_0, "0.2.0": record_0_2_0, "0.3.0": record_0_3_0}
        recorders[tfrecipes.__version__]()
