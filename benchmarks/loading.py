"""`Dataset[i]` against a hand-written reader: `python -m benchmarks.loading [RECORDS]`."""

import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

import tfrecipes

_ROUNDS = 15


def write_photos(folder: Path, count: int, different: int = sys.maxsize) -> None:
    """256 by 341, with the grain that makes them about 30 kB, as ImageNet's are at that size."""
    rng = np.random.default_rng(0)
    for number in range(count):
        path = folder / f"class{number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if number >= different:
            first = number % different
            path.write_bytes((folder / f"class{first % 10}" / f"{first}.jpg").read_bytes())
            continue
        coarse = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8))
        smooth = np.asarray(coarse.resize((341, 256), Image.Resampling.BICUBIC))
        pixels = (smooth + rng.normal(0, 7, (256, 341, 1))).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(path, quality=90)


def hand_written(shard: Path) -> Callable[[int], dict[str, Any]]:
    """It checks no checksum, and gives only the image and its label."""
    from tfrecord import example_pb2

    places = np.loadtxt(shard.parent / "index" / f"{shard.name}.idx", int).tolist()
    descriptor = os.open(shard, os.O_RDONLY)

    def read(index: int) -> dict[str, Any]:
        offset, size = places[index]
        example = example_pb2.Example.FromString(os.pread(descriptor, size - 16, offset + 12))
        features = example.features.feature
        data = np.frombuffer(features["image/encoded"].bytes_list.value[0], np.uint8)
        pixels: Any = cv2.imdecode(data, cv2.IMREAD_COLOR)
        label = features["image/class/label"].int64_list.value[0]
        return {"image": cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), "label": label}

    return read


def main(count: int = 500) -> None:
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as folder:
        photos, records = Path(folder, "photos"), Path(folder, "records")
        write_photos(photos, count)
        tfrecipes.run(input=photos, output=records, shards=1)
        readers = {
            "hand-written": hand_written(records / "train-00000-of-00001"),
            "Dataset": tfrecipes.Dataset(records).__getitem__,
            "Dataset, two keys": tfrecipes.Dataset(records, keys=["image", "label"]).__getitem__,
        }
        order = random.Random(0).sample(range(count), count)
        times: dict[str, list[float]] = {name: [] for name in readers}
        for _ in range(_ROUNDS):
            for name, read in readers.items():
                started = time.process_time()
                for index in order:
                    read(index)
                times[name].append((time.process_time() - started) / count)
    print("| Reader | CPU ms a record | Speed |\n|---|--:|--:|")
    for name, own in times.items():
        speed = statistics.median(a / b for a, b in zip(times["hand-written"], own, strict=True))
        print(f"| {name} | {1000 * statistics.median(own):.3f} | {speed:.2f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
