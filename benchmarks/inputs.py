"""The inputs of the benchmarks, made by repeating the photos of one folder."""

import io
import shutil
import struct
import zlib
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tfrecipes.builtin.containers.tfrecord import framing
from tfrecipes.model.records import example
from tfrecipes.model.records.features import as_feature


def photo_paths(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))


def read_photos(folder: Path) -> list[bytes]:
    files = photo_paths(folder)
    photos = [data for path in files[:8000] if (data := path.read_bytes()).startswith(b"\xff\xd8")]
    if not photos:
        raise SystemExit(f"{folder} holds no JPEG photos")
    return photos


def encode(image: Image.Image, format: str = "JPEG", **options: Any) -> bytes:
    image.save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def shrunk_to_256(path: Path) -> Image.Image:
    """Return a photo as RGB with a shorter side of 256."""
    image = Image.open(path).convert("RGB")
    width, height = (round(side * 256 / min(image.size)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def synthetic_photos(
    count: int, size: tuple[int, int], cells: tuple[int, int], grain: float
) -> list[bytes]:
    """Return JPEGs of (height, width), with some grain on a smooth blend of coloured cells."""
    rng, photos = np.random.default_rng(0), []
    for _ in range(count):
        coarse = Image.fromarray(rng.integers(0, 256, (*cells, 3), np.uint8))
        smooth = np.asarray(coarse.resize(size[::-1], Image.Resampling.BICUBIC))
        pixels = (smooth + rng.normal(0, grain, (*size, 1))).clip(0, 255).astype(np.uint8)
        photos.append(encode(Image.fromarray(pixels), quality=90))
    return photos


def small_photos(count: int = 100) -> list[bytes]:
    return synthetic_photos(count, size=(64, 80), cells=(4, 5), grain=6)


def training_photos(count: int) -> list[bytes]:
    """Return JPEGs of 256 by 341 and about 30 kB, as ImageNet's are at that size."""
    return synthetic_photos(count, size=(256, 341), cells=(12, 16), grain=7)


def twelve_megapixel(photos: list[bytes], count: int = 8) -> list[bytes]:
    """Mosaics of 64 photos, which have real detail in every pixel as an enlargement would not."""
    tiles, mosaics = cycle(photos), []
    for _ in range(count):
        mosaic = Image.new("RGB", (4000, 3000))
        for n in range(64):
            mosaic.paste(
                Image.open(io.BytesIO(next(tiles))).resize((500, 375)), (n % 8 * 500, n // 8 * 375)
            )
        mosaics.append(encode(mosaic, quality=90))
    return mosaics


def _frames(photos: list[bytes]) -> Iterator[bytes]:
    sizes = [Image.open(io.BytesIO(data)).size for data in photos]
    for number, (data, (width, height)) in enumerate(cycle(zip(photos, sizes, strict=True))):
        features = {
            "encoded": data,
            "height": height,
            "width": width,
            "channels": 3,
            "colorspace": "RGB",
            "format": "JPEG",
            "filename": f"n01440764_{number}.JPEG",
            "class/label": number % 1000 + 1,
            "class/synset": "n01440764",
            "class/text": "tench",
            "object/bbox/xmin": 0.1,
            "object/bbox/ymin": 0.1,
            "object/bbox/label": 1,
            "object/bbox/xmax": 0.9,
            "object/bbox/ymax": 0.9,
        }
        yield framing.frame(
            example.serialize({f"image/{k}": as_feature(v) for k, v in features.items()})
        )


def shards(folder: Path, photos: list[bytes], count: int, files: int) -> Path:
    if not folder.exists():
        partial = folder.with_suffix(".partial")  # an interrupted one must not be reused
        partial.mkdir(exist_ok=True)
        frames = _frames(photos)
        for number in range(files):
            data = b"".join(islice(frames, count // files))
            (partial / f"train-{number:05d}-of-{files:05d}").write_bytes(data)
        partial.rename(folder)
    return folder


def repeated_shard(folder: Path, photos: list[bytes], files: int, gzip: bool) -> Path:
    """Hard links to one shard of 1,000 photos, which take no time to make."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    data = b"".join(islice(_frames(photos), 1000))
    (folder / "train-00000").write_bytes(zlib.compress(data, 1, 31) if gzip else data)
    for number in range(1, files):
        (folder / f"train-{number:05d}").hardlink_to(folder / "train-00000")
    return folder


def class_folders(folder: Path, photos: list[bytes], count: int, classes: int = 20) -> Path:
    for number, data in enumerate(islice(cycle(photos), count)):
        (place := folder / f"class{number % classes}").mkdir(parents=True, exist_ok=True)
        (place / f"{number}.jpg").write_bytes(data)
    return folder


def mnist(folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    images = struct.pack(">4I", 0x803, 60_000, 28, 28) + rng.bytes(60_000 * 784)
    labels = struct.pack(">2I", 0x801, 60_000) + rng.integers(0, 10, 60_000, np.uint8).tobytes()
    (folder / "train-images-idx3-ubyte").write_bytes(images)
    (folder / "train-labels-idx1-ubyte").write_bytes(labels)
    return folder
