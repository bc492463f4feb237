"""What a job does to the quality of a sample, and what it costs to write and to read."""

import time
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from tfrecipes.engine.context import Context
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.planning import estimate
from tfrecipes.imaging import color, metrics
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.storage.item import Item

_SAMPLE = 128
_CROP = 56  # pixels a side

Place = tuple[str, int, str]  # of a sample: the same in every job on its input


class Measurement(NamedTuple):
    name: str
    place: Place
    size: Size
    psnr: float
    ssim: float
    convert_seconds: float
    decode_seconds: float
    reference_crop: Pixels
    crop: Pixels


def place_of(item: Item) -> Place:
    return item.file.path, item.offset, item.key


def measure(context: Context) -> list[Measurement]:
    items = estimate.sample_input(context, min(_SAMPLE, context.job.settings.sample)).items
    return [found for found in context.map(_measure, items) if isinstance(found, Measurement)]


_warm: "WeakSet[Converter]" = WeakSet()


def _measure(converter: Converter, item: Item) -> Measurement | None:
    if converter not in _warm:  # so that no timing has an import in it
        _warm.add(converter)
        _measure(converter, item)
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
    window = _busiest_window(reference)
    return Measurement(
        sample.name or item.where(),
        place_of(item),
        stored.size,
        metrics.psnr(reference, decoded),
        metrics.ssim(reference, decoded),
        converted - started,
        finished - converted,
        reference[window].copy(),
        decoded[window].copy(),
    )


def _busiest_window(pixels: Pixels) -> tuple[slice, slice]:
    """Where compression shows most. It depends on the reference alone, so all jobs share it."""
    grey = pixels[..., min(1, pixels.shape[2] - 1)]

    def detail(window: tuple[slice, slice]) -> float:
        rows = grey[window].astype(np.float32)
        return float(np.abs(rows[1:] - rows[:-1]).sum())

    tops, lefts = (np.linspace(0, max(0, side - _CROP), 6)[1:-1].astype(int) for side in grey.shape)
    return max(
        ((slice(t, t + _CROP), slice(x, x + _CROP)) for t in tops for x in lefts), key=detail
    )
