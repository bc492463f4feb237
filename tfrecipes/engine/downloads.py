"""Reads the items of a reader that downloads, so that no URL is requested needlessly or twice.

Planning reads previews, which cost no request. Where it needs the images, as `dedupe` and
`budget` do, their downloads are kept in the scratch folder until the shards are written.
That is by item. Only the reader can share one request among several items with the same URL.
"""

import os
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfrecipes.base.errors import REJECTIONS, result_or_error
from tfrecipes.base.hashing import digest_key
from tfrecipes.contracts.conversion import Transform
from tfrecipes.engine.job import Job
from tfrecipes.model.records.features import Bytes
from tfrecipes.model.sample import Sample
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import scratch_folder


def with_previews(job: Job) -> Job:
    """Return a job that reads previews in place of downloads. Other jobs stay as they are."""
    if not job.downloads:
        return job
    transforms = tuple(replace(t, instance=_NeverRejecting(t.instance)) for t in job.transforms)
    return replace(job, download_mode="preview", transforms=transforms)


@dataclass(frozen=True)
class _NeverRejecting:
    """A transform for previews, whose stand-in image says nothing about the real one."""

    transform: Transform

    def __call__(self, sample: Sample, rng: Any) -> Any:
        try:
            result = self.transform(sample, rng)
        except REJECTIONS:
            return sample
        return sample if isinstance(result, list | tuple) and not result else result


def screens_of(job: Job) -> list[Callable[[Sample], None]]:
    """Return the `screen` of each transform that sees the labels and features of the input."""
    screens = []
    for transform in job.transforms:
        if transform.optional.screen:
            screens.append(transform.optional.screen)
        elif transform.optional.whole_record or not transform.is_built_in:
            break
    return screens


def download(
    job: Job, items: Sequence[Item], screen: Callable[[Item], None] | None
) -> Generator[Any, None, None]:
    """Yield each item's sample, `DataError` or `Drop`, in order.

    `screen` raises `Drop` for an item that need not be downloaded.
    """
    reader = job.reader.optional
    assert reader.read_batch and reader.preview
    if job.download_mode == "preview":
        yield from (
            result_or_error(REJECTIONS, _complete_preview, reader.preview, item) for item in items
        )
        return
    folder = os.path.join(scratch_folder(), "downloads")
    if job.download_mode == "keep":
        os.makedirs(folder, exist_ok=True)
    rejected = [screen and result_or_error(REJECTIONS, screen, item) for item in items]
    has_kept = os.path.isdir(folder)
    is_kept = [has_kept and os.path.exists(_kept_path(folder, item)) for item in items]
    states = list(zip(items, rejected, is_kept, strict=True))
    wanted = [item for item, rejection, kept in states if not (rejection or kept)]
    results = iter(reader.read_batch(wanted))
    try:
        for item, rejection, kept in states:
            if rejection:
                yield rejection
            elif kept:
                yield DiskList.load(_kept_path(folder, item))[0]
            else:
                result = next(results)
                if job.download_mode == "keep":
                    _keep(_kept_path(folder, item), result)
                yield result
    finally:
        if isinstance(results, Generator):
            results.close()


def _complete_preview(preview: Callable[[Item], Sample], item: Item) -> Sample:
    """Return a preview with some text in each feature that only the download can give."""
    sample = preview(item)
    unknown = {key: Bytes([b"unknown"]) for key, value in sample.features.items() if value is None}
    return sample.replace(features={**sample.features, **unknown})


def _kept_path(folder: str, item: Item) -> str:
    return os.path.join(folder, digest_key(item.key))


def _keep(path: str, result: object) -> None:
    """Store a download's sample or failure, so that it is not requested again."""
    kept = DiskList[object](path)
    kept.append(result)
    kept.save()
