"""The processor time to detect and list plain class folders, against other checkouts.

python -m benchmarks.detection SCRATCH [OTHER_CHECKOUT]
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import inputs
from benchmarks.timing import environment

_ROUNDS = 5
# By title: the number of classes, the images in each, and their names.
_FOLDERS = {
    "100,000 JPEGs with unique names": (100, 1000, "c{label}_{number}.jpg"),
    "100,000 PNGs, numbered in each class": (100, 1000, "{number}.png"),
    "3,000 JPEGs, numbered in each class": (10, 300, "{number}.jpg"),
}
# Runs a job until its listing has been checked, without the time of the first imports.
_STOPWATCH = """
import sys, time
import tfrecipes
from tfrecipes.engine import runner

def stop(*arguments):
    print(time.process_time() - started)
    sys.exit()

run = tfrecipes.run
runner.warn_before_run = stop
started = time.process_time()
run(input=sys.argv[1], output=sys.argv[2], workers=1)
"""


def class_folders(folder: Path, classes: int, each: int, name: str) -> Path:
    """Hard links to one 224-pixel picture a class."""
    if not folder.exists():
        for label in range(classes):
            coarse = np.random.default_rng(label).integers(0, 256, (8, 8, 3), np.uint8)
            format = "PNG" if name.endswith("png") else "JPEG"
            data = inputs.encode(Image.fromarray(coarse).resize((224, 224)), format)
            (place := folder / f"class{label}").mkdir(parents=True)
            (first := place / name.format(label=label, number=0)).write_bytes(data)
            for number in range(1, each):
                os.link(first, place / name.format(label=label, number=number))
    return folder


def listing_seconds(checkout: Path, source: Path) -> float:
    command = [sys.executable, "-P", "-c", _STOPWATCH, str(source), str(source.with_name("out"))]
    env = {**environment(checkout), "TFRECIPES_PLUGINS": ""}
    return float(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def main(scratch: Path, checkouts: list[Path]) -> None:
    print("| Input | Checkout | Seconds | Over the last |\n|---|---|--:|--:|")
    for number, (title, shape) in enumerate(_FOLDERS.items()):
        source = class_folders(scratch / f"classes{number}", *shape)
        rounds = [[listing_seconds(c, source) for c in checkouts] for _ in range(_ROUNDS)]
        medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
        for checkout, seconds in zip(checkouts, medians, strict=True):
            ratio = seconds / medians[-1]
            print(f"| {title} | {checkout.name} | {seconds:.2f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), [Path(__file__).parent.parent, *map(Path, sys.argv[2:])])
