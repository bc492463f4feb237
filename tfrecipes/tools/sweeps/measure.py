"""Measures a sample of one job's images: speed, PSNR and SSIM, and the chosen metric's score."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from tfrecipes.base.processes import ProcessPool, usable_cores
from tfrecipes.contracts.conversion import Figures, as_rgb, as_score
from tfrecipes.engine.context import Context
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.execution.tasks import TaskRunner
from tfrecipes.engine.job import Job
from tfrecipes.engine.planning.estimate import sample_input
from tfrecipes.engine.planning.quality import (
    ObservationCache,
    ScoredImage,
    call_metric,
    metric_figures,
    original_of,
    score_items,
)
from tfrecipes.imaging import color, metrics
from tfrecipes.imaging.formats import Encoding, Pixels, Size
from tfrecipes.imaging.geometry import resample, with_longer_side
from tfrecipes.model.images.image import Image
from tfrecipes.storage.item import Item

_MAX_SAMPLE = 128
_CROP = 56  # pixels a side
PIXEL_METRICS = ("ssim", "psnr")  # metrics that every sweep measures anyway
_MAX_SCORING_WORKERS = 8  # each may hold a model
_WORST_IMAGES, _THUMBNAIL_SIDE = 4, 320  # images, and the pixels of their longer side

SampleId = tuple[str, int, str]  # path, offset and key: the same in every job on an input


class Measurement(NamedTuple):
    """The quality and cost of one image under one job."""

    name: str
    sample_id: SampleId
    size: Size
    psnr: float
    ssim: float
    convert_seconds: float
    decode_seconds: float
    reference_crop: Pixels
    crop: Pixels


def _sample_id(item: Item) -> SampleId:
    return item.file.path, item.offset, item.key


def measure(context: Context) -> list[Measurement]:
    """Measure a sample of the job's images, leaving out those that are bad or dropped."""
    items = sample_input(context, min(_MAX_SAMPLE, context.job.settings.sample)).items
    return [
        result for result in context.map(_measure_item, items) if isinstance(result, Measurement)
    ]


_warmed_up: "WeakSet[Converter]" = WeakSet()


def _measure_item(converter: Converter, item: Item) -> Measurement | None:
    if converter not in _warmed_up:  # so that no timing has an import in it
        _warmed_up.add(converter)
        _measure_item(converter, item)
    started = time.process_time()
    loaded = converter.load(item)
    if loaded.sample is None:
        return None
    sample, count = converter.pick_transformed(loaded, item)
    encoder, transformed = converter.encoder_for(loaded), time.process_time()
    stored = encoder.stored(sample.image)
    converted = time.process_time()
    decoded = stored.pixels()
    finished = time.process_time()
    reference = encoder.pixels(sample.image)
    decoded = color.with_channels(decoded, reference.shape[2])
    window = _busiest_window(reference)
    return Measurement(
        sample.name or item.where(),
        _sample_id(item),
        stored.size,
        metrics.psnr(reference, decoded),
        metrics.ssim(reference, decoded),
        (transformed - started) / count + converted - transformed,
        finished - converted,
        reference[window].copy(),
        decoded[window].copy(),
    )


def _busiest_window(pixels: Pixels) -> tuple[slice, slice]:
    """Return the crop with the most detail, where compression shows best.

    It depends on the reference alone, so that all jobs share it.
    """
    grey = pixels[..., min(1, pixels.shape[2] - 1)]

    def detail(window: tuple[slice, slice]) -> float:
        rows = grey[window].astype(np.float32)
        return float(np.abs(rows[1:] - rows[:-1]).sum())

    tops, lefts = (np.linspace(0, max(0, side - _CROP), 6)[1:-1].astype(int) for side in grey.shape)
    return max(
        ((slice(t, t + _CROP), slice(x, x + _CROP)) for t in tops for x in lefts), key=detail
    )


class WorstImage(NamedTuple):
    """An image with one of a job's lowest scores."""

    name: str
    score: float
    thumbnails: list[bytes]  # JPEGs of the reference and the result
    captions: list[str]


@dataclass
class Scores:
    """The chosen metric's per-image scores, extra figures and worst images for one job."""

    by_sample: dict[SampleId, float] = field(default_factory=dict)
    figures: Figures = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    worst: list[WorstImage] = field(default_factory=list)


class Scorer:
    """Scores jobs by their metric, in workers that outlive each job.

    A model thus loads once in each worker, and each original is observed once.
    """

    def __init__(self, pool: ProcessPool, workers: int) -> None:
        self._pool, self._workers = pool, workers
        self._cache: ObservationCache = {}

    def try_metric(self, job: Job) -> None:
        """Run the metric on a test image, so that a broken one fails before any conversion."""
        if job.metric.name not in PIXEL_METRICS:
            list(TaskRunner(self._pool, self._workers).map([partial(_try_metric, job)]))

    def score(self, context: Context, measurements: list[Measurement]) -> Scores:
        """Score a sample of the job. PSNR and SSIM are taken from its measurements."""
        job = context.job
        if job.metric.name in PIXEL_METRICS:
            return Scores({m.sample_id: getattr(m, job.metric.name) for m in measurements})
        context = replace(context, pool=self._pool, workers=self._workers)
        scored = score_items(context, sample_input(context, job.settings.sample).items, self._cache)
        if not scored:
            return Scores()
        lowest = sorted(scored, key=lambda image: image.score)[:_WORST_IMAGES]
        results = context.map(_thumbnails, [image.item for image in lowest])
        worst = []
        for image, result in zip(lowest, results, strict=True):
            if isinstance(result, tuple):
                name, thumbnails = result
                worst.append(WorstImage(name, image.score, thumbnails, _captions(job, image)))
        figures, notes = metric_figures(job, scored)
        by_sample = {_sample_id(image.item): image.score for image in scored}
        return Scores(by_sample, figures, notes, worst)


@contextmanager
def open_scorer(job: Job) -> Iterator[Scorer]:
    """Yield a scorer with a pool of its own, sized by the job's `workers`."""
    workers = job.settings.workers
    workers = workers if isinstance(workers, int) else min(_MAX_SCORING_WORKERS, usable_cores())
    with ProcessPool(workers) as pool:
        yield Scorer(pool, workers)


def _try_metric(job: Job, isolated: bool) -> None:
    """Score a grey image against itself."""
    observation = np.full((64, 64, 3), 128, np.uint8)
    if observe := job.metric.optional.observe:
        observation = call_metric(job, observe, observation)
    as_score(call_metric(job, job.metric.instance.score, observation, observation), job.metric)


def _captions(job: Job, scored: ScoredImage) -> list[str]:
    """Return the metric's captions for an image's reference and result."""
    caption = job.metric.optional.caption
    both = scored.reference, scored.result
    return [str(call_metric(job, caption, observation)) if caption else "" for observation in both]


def _thumbnails(converter: Converter, item: Item) -> tuple[str, list[bytes]]:
    """Return the sample's name, and JPEG thumbnails of its reference and its result."""
    job, loaded = converter.job, converter.load(item)
    assert loaded.sample is not None
    sample, count = converter.pick_transformed(loaded, item)
    stored = converter.encoder_for(loaded).stored(sample.image)
    reference = sample.image
    if job.metric.optional.against_original:
        reference = original_of(loaded.sample.image, sample.image, count)
    return sample.name or item.where(), [_thumbnail(job, image) for image in (reference, stored)]


def _thumbnail(job: Job, image: Image) -> bytes:
    """Return a JPEG of what the metric saw. Unlike `audit`, this never decodes at reduced size."""
    from tfrecipes.imaging import pillow

    pixels = as_rgb(image.pixels(), job.settings.value_range)
    if max(image.size) > _THUMBNAIL_SIDE:
        pixels = resample(pixels, with_longer_side(image.size, _THUMBNAIL_SIDE), "bicubic")
    return pillow.encode(pixels, Encoding("jpeg", 95, "444"))
