"""python -m benchmarks.sweep PHOTOS [MODEL.onnx]: a sweep's time over that of its parts.

The parts are its four jobs, each run by itself, and the model's answers on the sample.
"""

import json
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import inputs
from benchmarks.timing import measure

IMAGES = 200  # so few that the sample is most of the input, which is hardest on a sweep
AXES = {"quality": ("70", "90"), "chroma": ("420", "444")}
# It answers for each job's images, and for the originals.
_MODEL_ALONE = """
import sys, numpy, tfrecipes_model
model, pixels = tfrecipes_model.Model(sys.argv[1]), numpy.zeros((256, 341, 3), "uint8")
for _ in range(int(sys.argv[2])):
    model.observe(pixels)
"""


def seconds(folder: Path, *arguments: str) -> NDArray[np.float64]:
    """Run Python, and return its time on the clock and its processor time."""
    usage = measure([sys.executable, *arguments], folder)
    return np.array([usage.seconds, usage.cpu_seconds])


def main(photos: str, model: str = "") -> None:
    job = ["-m", "tfrecipes", "+recipe=imagenet_resize", "input=in", "output=out", "workers=1"]
    swept = [f"{key}={','.join(values)}" for key, values in AXES.items()]
    alone = list(product(*([f"{key}={v}" for v in values] for key, values in AXES.items())))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        inputs.shards(folder / "in", inputs.read_photos(Path(photos)), IMAGES, 1)
        conversions = sum(seconds(folder, *job, *settings) for settings in alone)
        whole = seconds(folder, *job, "-m", *swept)
        rows = json.loads((folder / "out/sweep.json").read_text())["jobs"]
        print(f"sweep / its own time column: {whole[0] / sum(row['seconds'] for row in rows):.2f}")
        clock, processor = whole / conversions
        print(f"sweep / conversions: {clock:.2f} on the clock, {processor:.2f} in processor time")
        if model:
            path = str(Path(model).absolute())
            model_alone = seconds(folder, "-c", _MODEL_ALONE, path, str(IMAGES * (len(alone) + 1)))
            whole = seconds(folder, *job, "-m", *swept, "metric=model", f"metric.path={path}")
            clock, processor = (whole - model_alone) / conversions
            print(f"(sweep - model) / conversions: {clock:.2f} and {processor:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
