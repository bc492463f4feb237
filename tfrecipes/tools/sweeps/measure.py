"""What a job does to the quality of a sample, and what it costs to write and to read."""

import time
from typing import NamedTuple

import numpy as np

from tfrecipes.engine.context import Context
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.planning import estimate
from tfrecipes.imaging import color, metrics, pillow
from tfrecipes.imaging.formats import Encoding, Pixels, Size
from tfrecipes.storage.item import Item

_SAMPLE = 128
_CROP = 56  # pixels a side


class Measurement(NamedTuple):
    name: str
    place: tuple[str, int]  # the same in every job on this input
    size: Size
    psnr: float
    ssim: float
    convert_seconds: float
    decode_seconds: float
    reference_crop: bytes  # PNG
    crop: bytes


def measure(context: Context) -> list[Measurement]:
    items = estimate.sample_input(context, min(_SAMPLE, context.job.settings.sample)).items
    list(
        context.map(_measure, items[: 4 * context.workers])
    )  # so that no timing has an import in it
    return [found for found in context.map(_measure, items) if isinstance(found, Measurement)]


def _measure(converter: Converter, item: Item) -> Measurement | None:
    started = time.process_time()
    loaded = converter.load(item)
    if loaded.sample is None:
        return None
    sample, encoder = converter.transformed(loaded, item), converter.encoder_for(loaded)
    stored = encoder.stored(sample.image)
    converted = time.process_time()
    decoded = stored.pixels()
    finished = time.process_time()
    reference = encoder.pixels(sample.image)
    decoded = color.with_channels(decoded, reference.shape[2])
    if np.array_equal(reference, decoded, equal_nan=reference.dtype.kind == "f"):
        psnr, ssim = metrics.IDENTICAL, 1.0
    else:
        psnr, ssim = metrics.psnr(reference, decoded), metrics.ssim(reference, decoded)
    window = _busiest_window(reference)
    return Measurement(
        sample.name or item.where(),
        (item.file.path, item.offset),
        stored.size,
        psnr,
        ssim,
        converted - started,
        finished - converted,
        _png(reference[window]),
        _png(decoded[window]),
    )


def _busiest_window(pixels: Pixels) -> tuple[slice, slice]:
    """Where compression shows most. It depends on the reference alone, so all jobs share it."""
    grey = pixels[..., min(1, pixels.shape[2] - 1)]

    def detail(window: tuple[slice, slice]) -> float:
        return float(np.abs(np.diff(grey[window].astype(np.float32), prepend=0, axis=0)[1:]).sum())

    tops, lefts = (np.linspace(0, max(0, side - _CROP), 6)[1:-1].astype(int) for side in grey.shape)
    return max(
        ((slice(t, t + _CROP), slice(x, x + _CROP)) for t in tops for x in lefts), key=detail
    )


def _png(pixels: Pixels) -> bytes:
    return pillow.encode(color.viewable(pixels), Encoding("png", png_level=6))
