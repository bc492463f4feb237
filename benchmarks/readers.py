"""How each reader's listing grows with its input: python -m benchmarks.readers [SIZE] [CASE...]

Detects and lists SIZE samples, then ten times as many, and prints the processor time of each.
The best of three rounds counts. It also prints the ratio of their function calls, which does not
depend on the machine. No image is decoded, so the images are empty files.
"""

import contextlib
import cProfile
import gc
import shutil
import struct
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.annotated_sets import CASES as ANNOTATED
from benchmarks.annotated_sets import Make
from tfrecipes import ConfigError, Input
from tfrecipes.builtin.readers.arrays import NumPy
from tfrecipes.builtin.readers.cifar import Cifar
from tfrecipes.builtin.readers.image_folder import ImageFolder
from tfrecipes.builtin.readers.imagenet import ImageNet
from tfrecipes.builtin.readers.mnist import Mnist
from tfrecipes.builtin.readers.tables.reader import BoxTable, Csv
from tfrecipes.config.detect import detect


def files(*patterns: str) -> Make:
    """For each sample `n`, and each group `g` of ten, a file of each pattern."""

    def make(folder: Path, size: int) -> None:
        for n in range(size):
            for pattern in patterns:
                path = folder / pattern.format(n=n, g=n // 10)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()

    return make


def table(header: str, row: str, image: str, name: str = "table.csv") -> Make:
    def make(folder: Path, size: int) -> None:
        files(image)(folder, size)
        rows = (row.format(n=n, g=n // 10) + "\n" for n in range(size))
        (folder / name).write_text(header + "".join(rows))

    return make


def _pack(folder: Path, path: Path) -> None:
    """Move a folder's files into a tar."""
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for member in sorted(folder.iterdir()):
            archive.add(member, member.name)
    shutil.rmtree(folder)


def _tar_of_tars(folder: Path, size: int) -> None:
    for synset in (f"n{number:08d}" for number in range(size // 100)):
        files(synset + "_{n}.JPEG")(images := folder / "tars" / synset, 100)
        _pack(images, images.with_suffix(".tar"))
    _pack(folder / "tars", folder / "ILSVRC2012_img_train.tar")


def _idx(folder: Path, size: int) -> None:
    for kind, shape in (("images-idx3", (size, 2, 2)), ("labels-idx1", (size,))):
        header = struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape)
        (folder / f"train-{kind}-ubyte").write_bytes(header + bytes(np.zeros(shape, np.uint8)))


def _cifar(folder: Path, size: int) -> None:
    for batch in range(size // 100):
        (folder / f"data_batch_{batch}.bin").write_bytes(bytes(3073 * 100))


def _arrays(folder: Path, size: int) -> None:
    for part in range(size // 10):
        np.save(folder / f"x_{part}.npy", np.zeros((10, 5, 5), np.uint8))
        np.save(folder / f"y_{part}.npy", np.arange(10))


_HEADER, _CASE = "image,label\n", "case{n}/image.jpg"
CASES: dict[str, tuple[Any, Make]] = {
    "class folders": (ImageFolder(), files("c{g}/{n}.jpg")),
    "a class an image": (ImageFolder(), files("c{n}/x/image.jpg")),
    "many splits": (ImageFolder(), files("train_{g}/c/{n}.jpg")),
    "imagenet": (ImageNet(), files("train/n{g:08d}/n{g:08d}_{n}.JPEG")),
    "imagenet tars": (ImageNet(), _tar_of_tars),
    "table": (Csv(), table(_HEADER, "{n}.jpg,c{g}", "images/{n}.jpg")),
    "table of one name": (Csv(), table(_HEADER, _CASE + ",a", _CASE)),
    "table of far paths": (Csv(), table(_HEADER, "C:/far/" + _CASE + ",a", _CASE)),
    "table of ambiguous names": (Csv(), table(_HEADER, "/far{n}/image.jpg,a", _CASE)),
    "table of long cells": (Csv(), table("image,label,text\n", '{n}.jpg,a,"x\ny"', "{n}.jpg")),
    "json lines": (Csv(), table("", '{{"image": "{n}.jpg", "label": 1}}', "{n}.jpg", "t.jsonl")),
    "name list": (Csv(), table("", "{n}.jpg {g}", "{n}.jpg", "train.txt")),
    "box table": (BoxTable(), table("", "case{g}/image.jpg,1,2,30,40,c{g}", "case{g}/image.jpg")),
    "box table of one image": (BoxTable(), table("", "a.jpg,1,2,{n},40,c", "a.jpg")),
    "mnist": (Mnist(), _idx),
    "cifar": (Cifar(), _cifar),
    "numpy": (NumPy(), _arrays),
    **ANNOTATED,
}


def seconds(reader: Any, folder: Path) -> float:
    gc.collect()
    started = time.process_time()
    source = Input(folder)
    with contextlib.suppress(ConfigError):  # a table in a tree of folders fits two layouts
        detect(source)
    for _ in reader.scan(source).items:
        pass
    return time.process_time() - started


def calls(reader: Any, folder: Path) -> int:
    with cProfile.Profile() as profile:
        seconds(reader, folder)
    return sum(function.callcount for function in profile.getstats())


def main(size: int, names: list[str]) -> None:
    gc.set_threshold(50_000)  # as the command does
    print(f"| Input | {size:,} samples, ms | {10 * size:,}, ms | Ratio | Ratio of calls |")
    print("|---|--:|--:|--:|--:|")
    for name in names or CASES:
        reader, make = CASES[name]
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
            make(Path(small), size)
            make(Path(large), 10 * size)
            rounds = [[seconds(reader, Path(f)) for f in (small, large)] for _ in range(3)]
            growth = calls(reader, Path(large)) / calls(reader, Path(small))
        first, second = np.min(rounds, axis=0) * 1000
        ratios = f"{second / first:.1f} | {growth:.1f}"
        print(f"| {name} | {first:.0f} | {second:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000, sys.argv[2:])
