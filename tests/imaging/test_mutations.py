"""A file with a few wrong bytes converts or is refused by a DataError, whatever its format."""

import io

import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import encode, exif, picture
from PIL import Image
from storing import stored

from tfrecipes import DataError
from tfrecipes.base.limits import Limits, limits, using
from tfrecipes.builtin.transforms.pixels import Color, Resize

PIXELS = picture(18, 20)
ROUNDS = 150


def written(write, *arguments, **options):
    stream = io.BytesIO()
    write(stream, *arguments, **options)
    return stream.getvalue()


def bands(**options):
    pixels = np.dstack([PIXELS, PIXELS]).astype(np.uint16)
    return written(tifffile.imwrite, pixels, photometric="rgb", planarconfig="contig", **options)


TWO = {"save_all": True, "append_images": [Image.fromarray(PIXELS[::-1])]}
FILES = {
    "tiff": lambda: encode(PIXELS, "TIFF"),
    "tiff-pages": lambda: encode(PIXELS, "TIFF", compression="tiff_lzw", **TWO),
    "tiff-16": lambda: written(tifffile.imwrite, PIXELS.astype(np.uint16), photometric="rgb"),
    "tiff-bands": lambda: bands(extrasamples=[0, 0, 0]),
    "tiff-tiles": lambda: bands(extrasamples=[2, 0, 0], tile=(16, 16), compression=8, bigtiff=True),
    "jpeg": lambda: encode(PIXELS, exif=exif(6)),
    "png": lambda: encode(Image.fromarray(PIXELS).convert("P"), "PNG", transparency=0),
    "gif": lambda: encode(PIXELS, "GIF", **TWO),
    "bmp": lambda: encode(PIXELS, "BMP"),
    "webp": lambda: encode(PIXELS, "WEBP", exif=exif(6)),
    "avif": lambda: encode(PIXELS, "AVIF", exif=exif(6)),
    "jpeg2000": lambda: encode(PIXELS, "JPEG2000"),
    "ppm": lambda: encode(PIXELS, "PPM"),
    "heic": lambda: written(pillow_heif.from_pillow(Image.fromarray(PIXELS)).save),
}


def mutated(data, rng):
    """Headers are at the start, or for some TIFFs at the end."""
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        place = int(rng.integers(min(len(data), 400)))
        data[place if rng.random() < 0.7 else -place] = rng.choice(
            [0, 1, 2, 255, rng.integers(256)]
        )
    return bytes(data[: rng.integers(len(data))] if rng.random() < 0.1 else data)


@pytest.mark.parametrize("kind", FILES)
def test_mutated_headers_never_give_a_raw_exception(kind):
    sound, rng, refused = FILES[kind](), np.random.default_rng(0), 0
    with using(limits, Limits(pixels=10**6)):
        for round in range(ROUNDS):
            steps = [[], [Resize((8, 9))], [Color(profile="srgb")]][round % 3]
            try:
                image, _ = stored(mutated(sound, rng), *steps, format=["keep", "raw"][round % 2])
            except DataError:
                refused += 1
            else:
                assert image.pixels().shape == (*image.size, image.channels)
    assert 0 < refused < ROUNDS
