"""How well and how fast copies are found: python -m benchmarks.audit [--photos FOLDER]."""

import argparse
import io
import resource
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image as Pillow
from PIL import ImageEnhance

from benchmarks.inputs import encode, read_photos
from tfrecipes import Image, Sample
from tfrecipes.builtin.codecs import OpenCV
from tfrecipes.contracts.conversion import as_running_codec
from tfrecipes.imaging.similarity import SIGNATURE, Signatures, find_kept_copies
from tfrecipes.model.images.decoding import current_codec
from tfrecipes.model.images.duplicates import perceptual_hash

_STEP = 10_000


COPIES: dict[str, Callable[[Pillow.Image], bytes]] = {
    "JPEG 50": lambda image: encode(image, quality=50),
    "half size": lambda image: encode(
        image.resize((image.width // 2, image.height // 2)), quality=90
    ),
    "PNG": lambda image: encode(image, "PNG", compress_level=1),
    "10% brighter": lambda image: encode(ImageEnhance.Brightness(image).enhance(1.1), quality=90),
}


def planted(folder: Path) -> None:
    """The folder must hold different photos."""
    files = read_photos(folder)
    current_codec.set(as_running_codec(OpenCV()))  # a job's default
    perceptual_hash(Sample(Image.from_bytes(files[0])))  # which loads the libraries
    started = time.process_time()
    signatures = [perceptual_hash(Sample(Image.from_bytes(data))) for data in files]
    reduced = time.process_time() - started
    for data in files:
        Image.from_bytes(data).pixels()
    full = time.process_time() - started - reduced
    print(f"a signature takes {1000 * reduced / len(files):.2f} ms, {reduced / full:.2f} decodes")
    for copy in COPIES.values():
        copies = (copy(Pillow.open(io.BytesIO(data)).convert("RGB")) for data in files)
        signatures += [perceptual_hash(Sample(Image.from_bytes(data))) for data in copies]
    kept = find_kept_copies(
        np.frombuffer(b"".join(signatures), SIGNATURE), ["train"] * len(signatures)
    )
    kept = kept.reshape(-1, len(files))
    for name, row in zip(COPIES, kept[1:], strict=True):
        print(f"{name}: {(row == kept[0]).sum()} of {len(files)} found")
    print(f"different photos joined: {(kept % len(files) != np.arange(len(files))).sum()}")


def made_up(count: int, kind: str) -> Signatures:
    """Cells as smooth as a photo's. The last tenth are noisy copies of the first."""
    rng, signatures = np.random.default_rng(0), np.zeros(count, SIGNATURE)
    signatures["digest"] = np.frombuffer(rng.bytes(16 * count), "V16")
    signatures["size"], signatures["detailed"] = 256, True
    frequencies = np.hypot(*np.meshgrid(np.arange(16), np.arange(16))).ravel()
    waves = np.cos(np.pi * np.outer(np.arange(16), np.arange(16) + 0.5) / 16)
    basis = (np.kron(waves, waves) * 30 / (1 + frequencies[:, None]) ** 1.3).astype(np.float32)
    grey, tenth = signatures["grey"], count // 10
    for start in range(0, count, _STEP):
        part = grey[start : start + _STEP]
        part[:] = (128 + rng.standard_normal(part.shape, np.float32) @ basis).clip(3, 252)
        if kind == "half near one" and start < count // 2:
            part[:] = grey[0].clip(6, 249) + rng.integers(-1, 2, part.shape)
    for start in range(0, tenth, _STEP):
        part = grey[-tenth:][start : start + _STEP]
        part[:] = grey[start : start + len(part)] + rng.integers(-3, 4, part.shape)
    half = signatures[tenth : tenth + count // 2]
    if kind == "half equal":
        half[:] = half[0]
    elif kind == "half blank":
        half["grey"], half["detailed"] = 0, False
    return signatures


def matching(count: int) -> None:
    for kind in ("all different", "half equal", "half blank", "half near one"):
        signatures, tenth = made_up(count, kind), count // 10
        started = time.process_time()
        kept = find_kept_copies(signatures, ["train"] * count)
        seconds = time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        found = (kept[:tenth] == kept[-tenth:]).mean()
        print(f"{count:,}, {kind}: {seconds:.1f} s, {found:.2%} found, peak so far {peak:.0f} MB")
        del signatures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder of different photos")
    parser.add_argument("--count", type=int, default=1_000_000, help="signatures to match, or 0")
    flags = parser.parse_args()
    if flags.count:
        matching(flags.count)
    if flags.photos:
        planted(flags.photos)
