"""Times `tfrecipes.write` on a generator of small arrays, against TFRecordWriter loops."""

import argparse
import io
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

WRITERS = {
    "tfrecipes": "tfrecipes.write",
    "opencv": "TFRecordWriter, cv2.imencode",
    "pillow": "TFRecordWriter, Pillow",
    "tensorflow": "TFRecordWriter, tf.io.encode_png",
}


def rows(count: int) -> Iterator[dict[str, Any]]:
    """32×32 windows on a smooth picture with some grain, which compress like small photos."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(16, 240, (64, 64, 3), np.uint8)).resize((1056, 1056))
    picture = np.asarray(coarse) // 8 * 7 + rng.integers(0, 8, (1056, 1056, 1), np.uint8)
    for number in range(count):
        top, left = divmod(number % 2**20, 1024)
        yield {"image": picture[top : top + 32, left : left + 32].copy(), "label": number % 10}


def _loop(name: str) -> Callable[[Iterator[dict[str, Any]], str], object]:
    import cv2
    import tensorflow as tf

    def png(pixels: Any) -> bytes:
        if name == "opencv":
            options = [cv2.IMWRITE_PNG_COMPRESSION, 1]
            return cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[
                1
            ].tobytes()
        if name == "tensorflow":
            return bytes(tf.io.encode_png(pixels, compression=1).numpy())
        stream = io.BytesIO()
        Image.fromarray(pixels).save(stream, "PNG", compress_level=1)
        return stream.getvalue()

    def write(given: Iterator[dict[str, Any]], folder: str) -> None:
        with tf.io.TFRecordWriter(f"{folder}/train-0") as writer:
            for row in given:
                feature = {
                    "image": tf.train.Feature(
                        bytes_list=tf.train.BytesList(value=[png(row["image"])])
                    ),
                    "label": tf.train.Feature(int64_list=tf.train.Int64List(value=[row["label"]])),
                }
                example = tf.train.Example(features=tf.train.Features(feature=feature))
                writer.write(example.SerializeToString())

    return write


def _run(name: str, count: int) -> None:
    """Prints the seconds after importing, the CPU seconds in all, and the largest process."""
    import tfrecipes

    write = tfrecipes.write if name == "tfrecipes" else _loop(name)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        write(rows(count), folder)
        seconds = time.perf_counter() - started
    uses = list(map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)))
    print(
        seconds, sum(u.ru_utime + u.ru_stime for u in uses), max(u.ru_maxrss for u in uses) / 1000
    )


def _measured(name: str, count: int) -> list[float]:
    command = [sys.executable, "-m", "benchmarks.write", "--only", name, "--rows", str(count)]
    started = time.perf_counter()
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    return [time.perf_counter() - started, *map(float, done.stdout.split())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--writers", nargs="+", choices=WRITERS, default=[*WRITERS])
    parser.add_argument("--only", choices=WRITERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        return _run(arguments.only, arguments.rows)
    names = arguments.writers
    rounds = [[_measured(name, arguments.rows) for name in names] for _ in range(arguments.rounds)]
    medians = [
        list(map(statistics.median, zip(*own, strict=True))) for own in zip(*rounds, strict=True)
    ]
    print("| | Seconds | Ratio | Without imports | Ratio | CPU seconds | Largest process |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, (whole, own, cpu, megabytes) in zip(names, medians, strict=True):
        times = f"{whole:.1f} | {whole / medians[0][0]:.2f} | {own:.1f} | {own / medians[0][1]:.2f}"
        print(f"| {WRITERS[name]} | {times} | {cpu:.1f} | {megabytes:.0f} MB |")
    half = arguments.rows // 2
    print(f"\nWith {half:,} rows, the largest process has {_measured(names[0], half)[3]:.0f} MB.")
    return None


if __name__ == "__main__":
    main()
