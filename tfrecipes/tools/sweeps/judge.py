"""Scores each job of a sweep by the chosen metric, and keeps pictures of its worst images."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tfrecipes.base.processes import ProcessPool, usable_cores
from tfrecipes.contracts.conversion import Figures, as_rgb, as_score
from tfrecipes.engine.context import Context
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.execution.tasks import TaskRunner
from tfrecipes.engine.job import Job
from tfrecipes.engine.planning.estimate import sample_input
from tfrecipes.engine.planning.quality import (
    ObservationCache,
    ScoredImage,
    call_metric,
    metric_figures,
    score_sample,
)
from tfrecipes.imaging import pillow
from tfrecipes.imaging.formats import Encoding
from tfrecipes.imaging.geometry import resample
from tfrecipes.model.images.image import Image
from tfrecipes.storage.item import Item
from tfrecipes.tools.sweeps.measure import Measurement, Place, place_of

COLUMNS = ("ssim", "psnr")  # metrics that every sweep measures anyway
_MOST_WORKERS = 8  # each may hold a model
_WORST, _PICTURE = 4, 320  # images, and the pixels of their longer side


class Changed(NamedTuple):
    """An image with one of a job's lowest scores."""

    name: str
    score: float
    pictures: list[bytes]  # JPEGs of the reference and the result
    captions: list[str]


@dataclass
class Verdict:
    scores: dict[Place, float] = field(default_factory=dict)
    figures: Figures = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    worst: list[Changed] = field(default_factory=list)


class Judge:
    """Its workers outlive each job, so that a model loads once and sees each original once."""

    def __init__(self, pool: ProcessPool, workers: int) -> None:
        self._pool, self._workers = pool, workers
        self._seen: ObservationCache = {}

    def try_metric(self, job: Job) -> None:
        """A metric that cannot work must not let hours of conversion go first."""
        if job.metric.name not in COLUMNS:
            list(TaskRunner(self._pool, self._workers).map([partial(_try_metric, job)]))

    def verdict(self, context: Context, measurements: list[Measurement]) -> Verdict:
        job = context.job
        if job.metric.name in COLUMNS:
            return Verdict({m.place: getattr(m, job.metric.name) for m in measurements})
        context = replace(context, pool=self._pool, workers=self._workers)
        scored = score_sample(context, sample_input(context, job.settings.sample).items, self._seen)
        if not scored:
            return Verdict()
        worst = sorted(scored, key=lambda one: one.score)[:_WORST]
        pictured = zip(worst, context.map(_pictures, [one.item for one in worst]), strict=True)
        changed = [
            Changed(found[0], one.score, found[1], _captions(job, one))
            for one, found in pictured
            if isinstance(found, tuple)
        ]
        scores = {place_of(one.item): one.score for one in scored}
        return Verdict(scores, *metric_figures(job, scored), changed)


@contextmanager
def judging(job: Job) -> Iterator[Judge]:
    workers = job.settings.workers
    workers = workers if isinstance(workers, int) else min(_MOST_WORKERS, usable_cores())
    with ProcessPool(workers) as pool:
        yield Judge(pool, workers)


def _try_metric(job: Job, isolated: bool) -> None:
    seen = np.full((64, 64, 3), 128, np.uint8)
    if observe := job.metric.optional.observe:
        seen = call_metric(job, observe, seen)
    as_score(call_metric(job, job.metric.instance.score, seen, seen), job.metric)


def _captions(job: Job, scored: ScoredImage) -> list[str]:
    caption = job.metric.optional.caption
    both = scored.reference, scored.result
    return [str(call_metric(job, caption, seen)) if caption else "" for seen in both]


def _pictures(converter: Converter, item: Item) -> tuple[str, list[bytes]]:
    job, loaded = converter.job, converter.load(item)
    assert loaded.sample is not None
    sample = converter.transformed(loaded, item)
    stored = converter.encoder_for(loaded).stored(sample.image)
    reference = loaded.sample.image if job.metric.optional.against_original else sample.image
    return sample.name or item.where(), [_picture(job, image) for image in (reference, stored)]


def _picture(job: Job, image: Image) -> bytes:
    pixels = as_rgb(image.pixels(), job.settings.value_range)
    if (factor := _PICTURE / max(image.size)) < 1:
        height, width = (max(1, round(side * factor)) for side in image.size)
        pixels = resample(pixels, (height, width), "bicubic")
    return pillow.encode(pixels, Encoding("jpeg", 95, "444"))
