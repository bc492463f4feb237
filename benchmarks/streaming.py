"""`Dataset.stream` against `DataLoader`: `python -m benchmarks.streaming PHOTOS [RECORDS]`.

Each loader gives uint8 batches of random resized crops, from two workers. It needs PyTorch, psutil
and webdataset. The first epoch is left out, since it starts the workers.
"""

import math
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
from PIL import Image

import tfrecipes
from benchmarks import inputs

_SIZE, _BATCH, _WORKERS, _ROUNDS, _MEMORY_EPOCHS = 224, 64, 2, 5, 10
_PHOTOS = 200


def write_small_copies(photos: Path, folder: Path, count: int) -> None:
    """Write `count` JPEGs with a shorter side of 256 into class folders, repeating the photos."""
    paths = inputs.photo_paths(photos)[:_PHOTOS]
    jpegs = [inputs.encode(inputs.shrunk_to_256(path), quality=90) for path in paths]
    inputs.class_folders(folder, jpegs, count, classes=10)


def crop_with_pillow(image: Image.Image) -> Any:
    """torchvision's RandomResizedCrop, RandomHorizontalFlip and PILToTensor, but channels last."""
    width, height = image.size
    box = 0, 0, width, height
    for _ in range(10):
        area, aspect = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            box = left, top, left + across, top + down
            break
    image = image.crop(box).resize((_SIZE, _SIZE), Image.Resampling.BILINEAR)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.array(image)


class ImageFolder:
    """As torchvision's."""

    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob("*/*.jpg"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path = self.paths[index]
        with Image.open(path) as image:
            return crop_with_pillow(image.convert("RGB")), int(path.parent.name[-1])


def loaders(folder: Path) -> dict[str, Iterable[Any]]:
    webdataset, torch_data = import_module("webdataset"), import_module("torch.utils.data")
    options = {"batch_size": _BATCH, "num_workers": _WORKERS, "persistent_workers": True}
    tars = webdataset.WebDataset(sorted(map(str, folder.glob("tars/*.tar"))), shardshuffle=4)
    pairs = tars.shuffle(1000).decode("pil").to_tuple("jpg", "cls").map_tuple(crop_with_pillow, int)

    def stream(name: str) -> Iterable[Any]:
        data = tfrecipes.Dataset(folder / name, keys=["image", "label"], channels=3)
        return data.stream(
            batch_size=_BATCH,
            shuffle=True,
            size=_SIZE,
            crop="random",
            flip=True,
            workers=_WORKERS,
            tensors=True,
            as_supervised=True,
        )

    photos = ImageFolder(folder / "photos")
    by_name = {
        "`DataLoader`, Pillow": torch_data.DataLoader(photos, shuffle=True, **options),
        "`webdataset`, Pillow": torch_data.DataLoader(pairs, **options),
        "`stream`": stream("records"),
        "`stream`, from tars": stream("tars"),
    }
    if find_spec("tfrecipes_turbo"):
        with patch("tfrecipes.loading.examples.find_spec", return_value=None):
            by_name["`stream`, without tfrecipes-turbo"] = stream("records")
    return by_name


def total(measure: Callable[[Any], float]) -> float:
    """Return the sum of a measure over this process and its children."""
    return sum(map(measure, [psutil.Process(), *psutil.Process().children(recursive=True)]))


def time_epoch(loader: Iterable[Any], count: int) -> tuple[float, float]:
    """Return the seconds of an epoch, on the clock and on all processors."""

    def cpu_seconds() -> float:
        return total(lambda process: sum(process.cpu_times()[:2]))

    cpu, started, given = cpu_seconds(), time.perf_counter(), 0
    for images, _ in loader:
        assert images.shape[1:] == (_SIZE, _SIZE, 3) and images.element_size() == 1
        given += len(images)
    assert given == count
    return time.perf_counter() - started, cpu_seconds() - cpu


def main(photos: Path, count: int = 4096) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_small_copies(photos, folder / "photos", count)
        for output, container in ("records", "tfrecord"), ("tars", "webdataset"):
            tfrecipes.run(
                input=folder / "photos", output=folder / output, container=container, shards=4
            )
        by_name = loaders(folder)
        rounds = [
            {name: time_epoch(loader, count) for name, loader in by_name.items()}
            for _ in range(1 + _ROUNDS)
        ][1:]
        print("| Loader | Images a second | Speed | CPU ms an image |\n|---|--:|--:|--:|")
        for name in by_name:
            wall, cpu = np.median([times[name] for times in rounds], axis=0)
            speed = statistics.median(next(iter(t.values()))[0] / t[name][0] for t in rounds)
            print(f"| {name} | {count / wall:,.0f} | {speed:.2f} | {1000 * cpu / count:.3f} |")
        megabytes = []
        for _ in range(_MEMORY_EPOCHS):
            time_epoch(by_name["`stream`"], count)
            megabytes.append(total(lambda process: process.memory_info().rss) / 1e6)
        growth = ", ".join(f"{size - megabytes[0]:+.0f}" for size in megabytes[1:])
        print(f"\nGrowth of memory over the epochs of `stream`, in MB: {growth}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
