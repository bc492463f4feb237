"""Checks every record of a dataset, and the dataset against its manifest."""

import tempfile
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfrecipes.base.errors import DataError, NoImageError, SizeMismatchError
from tfrecipes.base.limits import using
from tfrecipes.base.text import redact
from tfrecipes.builtin.schemas.annotations import STANDARD_BOXES
from tfrecipes.builtin.schemas.pixels import stated_size
from tfrecipes.builtin.schemas.reading import RecordOrigin
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.engine.context import Context
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.output.folder import crc32c_of
from tfrecipes.model.manifest import MANIFEST
from tfrecipes.model.objects import Objects
from tfrecipes.model.sample import images_of
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import scratch
from tfrecipes.storage.store import in_threads
from tfrecipes.stored.completeness import is_unfinished
from tfrecipes.stored.dataset import StoredDataset

_SLACK = 1e-5  # float32 rounding takes a box this far past the edge
_BATCH = 2**30  # bytes of input that are listed, and perhaps inflated, at a time


@dataclass
class Verdict:
    records: int = 0
    images: int = 0
    faults: list[str] = field(default_factory=list)
    no_image: list[tuple[str, str]] = field(default_factory=list)  # where and why; the first few
    imageless: int = 0


def verify(context: Context) -> Verdict:
    verdict, shards = Verdict(), context.shards
    assert shards
    counts: Counter[str] = Counter()
    context.observer.start(sum(shard.file.size for shard in shards.files))
    for batch in _batches(shards.files, context.workers):
        with tempfile.TemporaryDirectory(dir=context.scratch) as folder, using(scratch, folder):
            lists = in_threads(
                lambda s: list(shards.records(s, whole=True)), batch, context.workers
            )
            items = [item for items in lists for item in items]
            share = sum(shard.file.size for shard in batch) / max(1, len(items))
            for item, found in zip(items, context.map(_check, items), strict=True):
                _add(verdict, shards, item, found)
                counts[item.file.path] += 1
                context.observer.advance(share, 1)
    if verdict.images:  # among records with images, one without is a fault
        verdict.faults += [f"{where}: {why}" for where, why in verdict.no_image]
        if more := verdict.imageless - len(verdict.no_image):
            verdict.faults.append(f"{more:,} more records hold no image")
    verdict.faults += map(redact, _against_manifests(shards, counts))
    return verdict


def _batches(shards: list[ShardFile], workers: int) -> Iterator[list[ShardFile]]:
    waiting = deque(shards)
    while waiting:
        batch = [waiting.popleft()]
        while (
            waiting
            and sum(shard.file.size for shard in batch) < _BATCH
            and len(batch) < 64 * workers
        ):
            batch.append(waiting.popleft())
        yield batch


def _add(verdict: Verdict, shards: StoredDataset, item: Item, found: Any) -> None:
    verdict.records += 1
    if isinstance(found, NoImageError) and not isinstance(found, SizeMismatchError):
        verdict.imageless += 1
        if len(verdict.no_image) < 1000:
            verdict.no_image.append((redact(shards.optional.locate(item)), found.message))
        return
    images, faults = (0, [found.message]) if isinstance(found, DataError) else found
    verdict.images += images
    verdict.faults += [redact(f"{shards.optional.locate(item)}: {fault}") for fault in faults]


def _check(converter: Converter, item: Item) -> tuple[int, list[str]]:
    """How many images the record holds, and its faults."""
    features = converter.read_record(item).features
    sample = converter.job.schema.instance.read(dict(features))
    faults = list(_layout_faults(sample.origin)) if isinstance(sample.origin, RecordOrigin) else []
    images = list(images_of(sample))
    for image in images:
        try:
            image.check()
        except DataError as error:
            faults.append(error.message)
    for part in (sample, *sample.others.values()):
        for objects in (part.objects, *part.more_objects.values()):
            faults += _box_faults(objects) if objects else ()
    return len(images), faults


def _layout_faults(source: RecordOrigin) -> Iterator[str]:
    features, layout = source.features, source.layout
    yield from (fault.message for fault in source.faults.values())
    for objects in source.objects:
        yield from (
            why.message for key, why in objects.column_errors.items() if key not in source.faults
        )
        for name in ("class/label", "class/text"):
            key, boxes = objects.keys.prefix + name, objects.keys.boxes.count(features)
            if key in objects.keys.possible_columns and len(features[key] or ()) != boxes:
                yield f"{key} has {len(features[key] or ())} values for {boxes} boxes"
    is_unread = all(key in features and key not in layout.evidence for key in STANDARD_BOXES.keys)
    if is_unread and (why := STANDARD_BOXES.error_in(features)):
        yield why.message
    for own, (images, _), keys in source.fields:
        for index, image in enumerate(images):
            (height, width), stated = image.size, stated_size(features, keys, index)
            if stated.height is not None and stated[:2] != image.size:
                claimed = f"{stated.width}×{stated.height}"
                yield f"{own.key} is {width}×{height}, but its stated size is {claimed}"


def _box_faults(objects: Objects) -> Iterator[str]:
    for number, box in enumerate(objects.boxes):
        shown = f"box {number} ({', '.join(f'{value:.4g}' for value in box)})"
        if not np.isfinite(box).all():
            yield f"{shown} is not a number"
        elif (box[2:] < box[:2] if objects.fixed else box[2:] <= box[:2]).any():
            yield f"{shown} is inverted or empty"
        elif box.min() < -_SLACK or box.max() > 1 + _SLACK:
            yield f"{shown} reaches outside the image"
    for name in ("label", "text"):
        if len(objects.columns.get(name, objects)) != len(objects):
            yield f"{len(objects)} boxes have {len(objects.columns[name])} of {name}"


def _against_manifests(shards: StoredDataset, counts: Counter[str]) -> Iterator[str]:
    files = {shard.file.path: shard.file for shard in shards.files}
    for folder, manifest in sorted(shards.manifests.items()):
        whole_folder = shards.source.holds_whole(folder)
        if manifest is None:
            if whole_folder and is_unfinished(folder, manifest):
                shown = paths.shown(folder)
                yield f"{shown}: {MANIFEST} is missing or unreadable; run its job again"
            continue
        listed = {f"{folder}/{shard.name}": shard for shard in manifest.shards}
        if whole_folder:
            yield from (
                f"{paths.shown(p)}: in the manifest, but missing" for p in listed if p not in files
            )
        here = [file for path, file in files.items() if paths.parent(path) == folder]
        for file, crc in zip(here, in_threads(_checksum, here), strict=True):
            where, shard = paths.shown(file.path), listed.get(file.path)
            if shard is None:
                yield f"{where}: not in the manifest"
            elif (file.size, counts[file.path]) != (shard.bytes, shard.records):
                yield (
                    f"{where}: has {counts[file.path]:,} records in {file.size:,} bytes, "
                    f"but the manifest says {shard.records:,} in {shard.bytes:,}"
                )
            elif f"crc32c:{crc}" != shard.checksum:
                yield f"{where}: its checksum is not the manifest's"


def _checksum(file: File) -> str:
    with file.open() as stream:
        return crc32c_of(stream)
