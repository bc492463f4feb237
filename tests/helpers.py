"""Inputs that the tests make, and stock TensorFlow as the outside reader and writer."""

import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfrecipes

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
TFRECIPES = [sys.executable, "-m", "tfrecipes"]
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared data is absent")


def cli(*arguments, status=0, env=None, **options):
    done = subprocess.run(
        [*TFRECIPES, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        timeout=300,
        **options,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def start(*arguments, env=None, **options):
    return subprocess.Popen(
        [*TFRECIPES, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **(env or {})},
        **options,
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def picture(height=48, width=64, seed=0, channels=3):
    """Smooth colour with some grain, so that it compresses like a photo."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    pixels = np.clip(smooth + rng.normal(0, 4, (height, width, 1)), 0, 255).astype(np.uint8)
    return pixels if channels == 3 else pixels[..., 0]


def encode(pixels, format="JPEG", **options):
    stream = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(stream, format, **({"quality": 92} if format == "JPEG" else {}) | options)
    return stream.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def opened(data):
    return Image.open(io.BytesIO(data))


def decode(data, channels=0):
    if data[:2] == b"\xff\xd8":
        return tf.io.decode_jpeg(data, channels, dct_method="INTEGER_ACCURATE").numpy()
    return tf.io.decode_image(data, channels, expand_animations=False).numpy()


def psnr(one, other):
    assert np.shape(one) == np.shape(other)
    error = np.mean((np.asarray(one, float) - np.asarray(other, float)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-10))


def save(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def feature(value):
    if isinstance(value, tf.train.Feature):
        return value
    values = [
        v.encode() if isinstance(v, str) else v
        for v in (value if isinstance(value, list) else [value])
    ]
    kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
    return tf.train.Feature(**{kind: {"value": values}})


def example(features):
    members = {key: feature(value) for key, value in features.items()}
    return tf.train.Example(features={"feature": members}).SerializeToString()


def write_records(path, records, compression=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record if isinstance(record, bytes) else example(record))
    return Path(path)


def payloads(path, compression=""):
    return list(tf.compat.v1.io.tf_record_iterator(str(path), compression))


def parsed(payload):
    found = tf.train.Example.FromString(payload).features.feature
    kinds = {key: value.WhichOneof("kind") for key, value in found.items()}
    return {
        key: list(getattr(found[key], kind).value) if kind else None for key, kind in kinds.items()
    }


def manifest(folder):
    return json.loads(Path(folder, "manifest.json").read_text())


def rejects(folder):
    return [json.loads(line) for line in Path(folder, "rejects.jsonl").read_text().splitlines()]


def records(folder, split=None, compression=""):
    shards = [s for s in manifest(folder)["shards"] if split in (None, s["split"])]
    return [parsed(p) for s in shards for p in payloads(Path(folder, s["name"]), compression)]


def rewritten(record, recipe="resize", **settings):
    """One record after a job, which by default resizes to 20, and the job's warnings."""
    write_records("in/train-0", [record])
    settings = {**({"resize": {"size": 20}} if recipe == "resize" else {}), **settings}
    result = tfrecipes.run(recipe, input="in", output="out", overwrite=True, **settings)
    return records("out")[0], "\n".join(result.warnings)


def by_name(folder, split=None):
    return {record["image/filename"][0].decode(): record for record in records(folder, split)}


def labelled(folder="out"):
    splits = manifest(folder)["splits"]
    return {
        split: sorted(
            (r["image/class/text"][0].decode(), r["image/class/label"][0])
            for r in records(folder, split)
        )
        for split in splits
    }


def shard_bytes(folder):
    return {s["name"]: Path(folder, s["name"]).read_bytes() for s in manifest(folder)["shards"]}


def boxes(record):
    corners = (record[f"image/object/bbox/{c}"] for c in ("xmin", "ymin", "xmax", "ymax"))
    return np.array(list(corners)).T.reshape(-1, 4)


def imagenet_record(data, number=0, **more):
    width, height = opened(data).size
    return {
        "image/encoded": data,
        "image/height": height,
        "image/width": width,
        "image/channels": 3,
        "image/colorspace": "RGB",
        "image/format": "JPEG",
        "image/filename": f"n01_{number}.JPEG",
        "image/class/label": number % 5 + 1,
        "image/class/synset": f"n0{number % 5}",
        "image/class/text": "tench, Tinca tinca",
        "image/object/bbox/xmin": 0.1,
        "image/object/bbox/ymin": 0.2,
        "image/object/bbox/xmax": 0.7,
        "image/object/bbox/ymax": 0.9,
        "image/object/bbox/label": number % 5 + 1,
        **more,
    }


def imagenet_shards(folder="in", shards=3, each=8, size=(60, 80)):
    for shard in range(shards):
        numbers = range(shard * each, (shard + 1) * each)
        images = {n: encode(picture(size[0] + n % 7, size[1], n)) for n in numbers}
        path = Path(folder, f"train-{shard:05d}-of-{shards:05d}")
        write_records(path, [imagenet_record(data, n) for n, data in images.items()])
    return Path(folder)


def class_folders(folder="photos", classes=("cat", "dog"), each=4):
    for c, name in enumerate(classes):
        for n in range(each):
            save(Path(folder, name, f"{n}.jpg"), encode(picture(seed=1000 * c + n)))
    return Path(folder)


def flip_bit(path, position, bit=0):
    data = bytearray(Path(path).read_bytes())
    data[position] ^= 1 << bit
    Path(path).write_bytes(data)
