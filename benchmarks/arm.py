"""Compares this machine's resized pixels with Arm's: `python -m benchmarks.arm PHOTOS PYTHON`.

PYTHON starts an aarch64 Python that has tfrecipes's dependencies. On x86-64, unpack Debian's arm64
packages of Python and libstdc++ into ROOT, install the wheels with `uv pip install --target SITE
--python-platform aarch64-manylinux_2_36 -r pyproject.toml`, and give the path of this script:

    #!/bin/sh
    export PYTHONHOME=ROOT/usr PYTHONPATH=SITE:$PYTHONPATH
    exec qemu-aarch64-static -0 "$0" -L ROOT ROOT/usr/bin/python3.11 "$@"

With `-0`, the workers start through the script too.
"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

import tfrecipes
from benchmarks import inputs
from benchmarks.timing import measure, tfrecipes_command
from tfrecipes.imaging.formats import Pixels
from tfrecipes.imaging.geometry import FILTERS
from tfrecipes.imaging.metrics import IDENTICAL, psnr

_PHOTOS = 10
_FACTORS = (0.6, 1.5)


def resized(python: str, folder: Path, filter: str, factor: float) -> list[Pixels]:
    settings = ["input=in", "output=out", "workers=1", "transforms=[resize]", "format=png"]
    settings += [f"resize.filter={filter}", f"resize.factor={factor}"]
    measure(tfrecipes_command(*settings, python=python), folder)
    return [sample["image"] for sample in tfrecipes.Dataset(folder / "out")]


def worst_image(python: str, folder: Path, filter: str, factor: float) -> str:
    here, there = (resized(each, folder, filter, factor) for each in (sys.executable, python))
    worst = min(psnr(*pair) for pair in zip(here, there, strict=True))
    return "equal" if worst == IDENTICAL else f"{worst:.1f} dB"


def main(source: Path, python: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name) / "in").mkdir()
        # As PNG, so that the JPEG decoders play no part.
        for number, data in enumerate(inputs.read_photos(source)[:_PHOTOS]):
            Image.open(io.BytesIO(data)).convert("RGB").save(folder / f"{number}.png")
        print("| Filter | Worst image, shrinking | Worst image, enlarging |\n|---|--:|--:|")
        for filter in FILTERS:
            cells = [worst_image(python, Path(name), filter, factor) for factor in _FACTORS]
            print(f"| {filter} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), str(Path(sys.argv[2]).absolute()))
