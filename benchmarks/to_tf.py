"""Times `to_tf(size=224, batch_size=64, shuffle=True)` against a hand-tuned tf.data pipeline."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import tensorflow as tf

import tfrecipes
from benchmarks import inputs


def by_hand(folder: Path) -> Any:
    """It knows that every image is a JPEG, and parses nothing but that and the label."""
    features = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    }

    def parse(record: Any) -> Any:
        example = tf.io.parse_single_example(record, features)
        image = tf.io.decode_jpeg(example["image/encoded"], channels=3)
        return tf.image.resize(image, (224, 224)), example["image/class/label"]

    auto = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}
    files = tf.data.Dataset.list_files(f"{folder}/train-*")
    records = files.interleave(tf.data.TFRecordDataset, 16, **auto).shuffle(10_000)
    return records.map(parse, **auto).batch(64).prefetch(tf.data.AUTOTUNE)


def _epoch(dataset: Any) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in dataset:
        pass
    return time.perf_counter() - wall, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG photos")
    parser.add_argument("--records", type=int, default=4000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = inputs.shards(
            Path(name, "in"), inputs.read_photos(arguments.photos), arguments.records, 8
        )
        data = tfrecipes.Dataset(folder)
        pipelines = {
            "hand-tuned": by_hand(folder),
            "to_tf": data.to_tf(size=224, batch_size=64, shuffle=True),
            "to_tf, as_supervised": data.to_tf(
                size=224, batch_size=64, shuffle=True, as_supervised=True
            ),
        }
        # The first round only warms up.
        rounds = [list(map(_epoch, pipelines.values())) for _ in range(1 + arguments.rounds)][1:]
    print("| | Images a second | Times hand-tuned | The same by CPU time |\n|---|--:|--:|--:|")
    for n, title in enumerate(pipelines):
        speed = arguments.records / statistics.median(one[n][0] for one in rounds)
        wall, cpu = (statistics.median(one[0][k] / one[n][k] for one in rounds) for k in (0, 1))
        print(f"| {title} | {speed:,.0f} | {wall:.2f} | {cpu:.2f} |")


if __name__ == "__main__":
    main()
