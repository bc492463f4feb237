"""Tiles a 100-megapixel JPEG with 5,000 boxes: `python -m benchmarks.tiles SCRATCH [SIDE]`.

The floor is a script that only decodes the image and encodes its tiles, with the same library and
quality. Both sides are timed as whole processes, on the large image and on a tiny one. The
difference is the cost of the image, without that of starting.
"""

import json
import statistics
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import Usage, measure
from tfrecipes.imaging.formats import Encoding

_ROUNDS, _BOXES, _TILE, _OVERLAP = 5, 5000, 640, 128
_FLOOR = f"""
import sys, cv2
cv2.setNumThreads(1)
pixels = cv2.imread(sys.argv[1])
last = len(pixels) - {_TILE}
starts = [*range(0, last, {_TILE - _OVERLAP}), last]
for top in starts:
    for left in starts:
        tile = pixels[top : top + {_TILE}, left : left + {_TILE}]
        cv2.imencode(".jpg", tile, [cv2.IMWRITE_JPEG_QUALITY, {Encoding("jpeg").quality}])
"""


def aerial_set(folder: Path, side: int, boxes: int) -> Path:
    """Write a COCO set of one square image, with detail at several scales, and small boxes."""
    if folder.exists():
        return folder
    rng = np.random.default_rng(0)

    def noise(cells: int) -> Image.Image:
        coarse = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        return coarse.resize((side, side), Image.Resampling.BILINEAR)

    (folder / "train").mkdir(parents=True)
    Image.blend(noise(side // 100), noise(side // 3), 0.25).save(folder / "train/a.jpg", quality=90)
    corners, sizes = rng.integers(0, side - 80, (boxes, 2)), rng.integers(10, 80, (boxes, 2))
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": side, "height": side}],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [
            {"id": number, "image_id": 1, "category_id": 1, "bbox": box}
            for number, box in enumerate(np.hstack([corners, sizes]).tolist(), 1)
        ],
    }
    (folder / "annotations").mkdir()
    (folder / "annotations/instances_train.json").write_text(json.dumps(content))
    return folder


def commands(source: Path) -> dict[str, list[str]]:
    job = [f"input={source}", "output=out", f"tile.size={_TILE}", f"tile.overlap={_OVERLAP}"]
    return {
        "decode and encode": [sys.executable, "-c", _FLOOR, str(source / "train/a.jpg")],
        "tfrecipes": [sys.executable, "-m", "tfrecipes", *job, "workers=1"],
    }


def main(scratch: Path, side: int) -> None:
    large = commands(aerial_set(scratch / f"aerial{side}", side, _BOXES))
    tiny = commands(aerial_set(scratch / "aerial-tiny", _TILE + 1, 1))
    usages: dict[str, list[tuple[Usage, Usage]]] = {name: [] for name in large}
    for _ in range(_ROUNDS):
        for name, pairs in usages.items():
            pairs.append((measure(tiny[name], scratch), measure(large[name], scratch)))
    columns = ["Whole process", "Without starting", "CPU, without starting"]
    print(f"| | {' | '.join(columns)} | Largest process, over the pixels |\n|---|{'--:|' * 4}")
    floor = None
    for name, pairs in usages.items():
        each = [(b.seconds, b.seconds - a.seconds, b.cpu_seconds - a.cpu_seconds) for a, b in pairs]
        times = list(map(statistics.median, zip(*each, strict=True)))
        floor = floor or times
        cells = [
            f"{took:.2f} s ({took / base:.2f})" for took, base in zip(times, floor, strict=True)
        ]
        peak = max(usage.peak_bytes for _, usage in pairs)
        print(f"| {name} | {' | '.join(cells)} | {peak / 1e6:.0f} MB ({peak / 3 / side**2:.2f}) |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]) if sys.argv[2:] else 10_000)
