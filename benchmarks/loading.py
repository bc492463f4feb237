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

import tfrecipes
from benchmarks import inputs

_ROUNDS = 15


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
        inputs.class_folders(photos, inputs.training_photos(count), count, classes=10)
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
    for name, measured in times.items():
        speed = statistics.median(
            a / b for a, b in zip(times["hand-written"], measured, strict=True)
        )
        print(f"| {name} | {1000 * statistics.median(measured):.3f} | {speed:.2f} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
