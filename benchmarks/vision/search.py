"""python -m benchmarks.vision.search PHOTOS MODEL.onnx: finds the shape of the `vision` tables.

Every candidate is scaled to the same bytes, and one parameter moves at a time. The aim is the
distance between logits, since a few doubtful photos decide the mean divergence of a small set.
"""

import io
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import inputs
from benchmarks.vision import halves
from tfrecipes.imaging.formats import Pixels
from tfrecipes.imaging.jpeg import TableCurve

SHARE = 0.735  # of the bytes of JPEG 90; the rest of a record does not shrink
START = TableCurve(luma_rise=2.1, chroma_rise=12, chroma=0.8, power=1.4)  # from earlier, wider runs
FACTORS = (1.6, 1.25)
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def encoded(images: list[Image.Image], **options: Any) -> list[bytes]:
    # Going through an array drops the metadata.
    return [inputs.encode(Image.fromarray(np.asarray(image)), **options) for image in images]


class Search:
    def __init__(self, photos: list[Path], model: str) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(model, options)
        self.images = [inputs.shrunk_to_256(path) for path in photos]
        self.reference = np.array([self.logits(image) for image in self.images])
        standard = encoded(self.images, quality=90, subsampling="4:2:0")
        self.target = SHARE * sum(map(len, standard))
        self.trial("standard tables, quality 90", standard)

    def logits(self, image: Image.Image) -> Pixels:
        top, left = (image.height - 224) // 2, (image.width - 224) // 2
        pixels = np.asarray(image, np.float32)[top : top + 224, left : left + 224]
        batch = ((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
        logits = self.session.run(None, {self.session.get_inputs()[0].name: batch})[0][0]
        return np.asarray(logits - np.logaddexp.reduce(logits))

    def trial(self, title: str, files: list[bytes]) -> float:
        answers = np.array([self.logits(Image.open(io.BytesIO(data))) for data in files])
        change = self.reference - answers
        distance, divergence = change.std(axis=1).mean(), (np.exp(self.reference) * change).sum(1)
        size = sum(map(len, files)) / len(files)
        print(
            f"{title}: {size:.0f} bytes, distance {distance:.4f}, KL {divergence.mean():.4f}",
            flush=True,
        )
        return float(distance)

    def distance(self, shape: TableCurve, subsampling: str) -> float:
        fine, coarse = 0.5, 40.0
        for _ in range(9):
            step = (fine * coarse) ** 0.5
            tables = shape.tables(step)
            files = encoded(self.images, qtables=tables, subsampling=subsampling, optimize=True)
            fine, coarse = (step, coarse) if sum(map(len, files)) > self.target else (fine, step)
        return self.trial(f"{subsampling} {shape}, step {step:.2f}", files)


def main(folder: str, model: str) -> None:
    distance = cache(Search(halves(Path(folder))[0], model).distance)
    best, subsampling = START, min(("4:4:4", "4:2:0"), key=lambda s: distance(START, s))
    for factor in FACTORS:
        before = None
        while best != before:
            before = best
            for name in TableCurve._fields:
                values = (round(getattr(best, name) * factor**n, 2) for n in (0, 1, -1))
                shapes = [best._replace(**{name: value}) for value in values]
                best = min(shapes, key=lambda shape: distance(shape, subsampling))
    print(f"best: {subsampling} {best}")


if __name__ == "__main__":
    main(*sys.argv[1:])
