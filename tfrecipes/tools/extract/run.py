"""Reads every record on the workers, then lets the exporter lay the files out."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import cloudpickle

from tfrecipes.base.errors import DataError, Error, describe
from tfrecipes.base.limits import using
from tfrecipes.base.notes import collecting, note
from tfrecipes.base.text import count, some
from tfrecipes.contracts.file_formats import Exporter, ExporterMembers
from tfrecipes.engine.context import Context
from tfrecipes.storage import paths
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import scratch
from tfrecipes.stored.dataset import StoredDataset
from tfrecipes.tools.extract.folder import ExportFolder
from tfrecipes.tools.extract.staging import Staged, stage

_BATCH_ITEMS, _BATCH_BYTES = 20_000, 2**30  # of shards that are listed, and perhaps inflated


@dataclass
class Extracted:
    images: int = 0
    errors: list[DataError] = field(default_factory=list)


def extract(
    context: Context,
    exporter: Exporter,
    name: str,
    folder: Path,
    split: str | None = None,
    most: int | None = None,
) -> Extracted:
    """`folder` is empty. It stays so, unless the export is whole."""
    assert context.shards
    shards = context.shards if split is None else context.shards.of_split(split)
    for message in filter(None, [*shards.missing_shard_warnings(), shards.class_conflict()]):
        context.observer.warn(message)
    is_new, work = not folder.exists(), folder.absolute() / ".unfinished"
    (work / "staged").mkdir(parents=True)
    (work / "done").mkdir()
    try:
        export = ExportFolder(work / "done")
        with collecting() as notes:
            result = _read(context, shards, exporter, str(work / "staged"), export, most)
            _write(context, exporter, name, export)
        for path in list((work / "done").iterdir()):
            path.rename(folder / path.name)
    finally:
        shutil.rmtree(work, ignore_errors=True)
        if is_new:
            with suppress(OSError):  # it is not empty
                folder.rmdir()
    for message in notes:
        context.observer.warn(message)
    return result


def _read(
    context: Context,
    shards: StoredDataset,
    exporter: Exporter,
    staging: str,
    export: ExportFolder,
    most: int | None,
) -> Extracted:
    action = partial(stage, cloudpickle.dumps(exporter), staging)
    result, locate = Extracted(), shards.optional.locate
    parts, notes, firsts = Counter[str](), Counter[str](), dict[str, str]()
    context.observer.start(0 if most else sum(shard.file.size for shard in shards.files))
    for items, share in _batches(context, shards, most):
        for item, staged in zip(items, context.map(action, items), strict=True):
            context.observer.advance(share, 1)
            if not isinstance(staged, Staged):
                hint = staged.hint if isinstance(staged, DataError) else ""
                result.errors.append(DataError(f"{locate(item)}: {describe(staged)}", hint))
                continue
            export.add(staged)
            result.images += staged.files
            parts.update(staged.parts)
            notes.update(staged.notes)
            for message in staged.notes:
                if message not in firsts:
                    firsts[message] = locate(item)
    if not len(export):
        raise next(iter(result.errors), DataError(f"{context.source}: there are no records"))
    for message, times in notes.items():
        note(f"{message}: {count(times, 'record')}, first {firsts[message]}")
    export.parts = parts
    if lost := sorted(parts.keys() - set(exporter.holds or ())):
        listed = some((f"{part} ({count(parts[part], 'record')})" for part in lost), 40)
        note(f"this format has no room for {listed}; without --as, nothing is left out")
    return result


def _batches(
    context: Context, shards: StoredDataset, most: int | None
) -> Iterator[tuple[list[Item], float]]:
    """Items, and the bytes of input that each stands for. Small shards share a batch."""
    waiting = shards.files[::-1]
    while waiting and most != 0:
        items: list[Item] = []
        size = 0
        with tempfile.TemporaryDirectory(dir=context.scratch) as folder, using(scratch, folder):
            while waiting and most != 0 and len(items) < _BATCH_ITEMS and size < _BATCH_BYTES:
                shard = waiting.pop()
                listed = list(islice(shards.records(shard, whole=True), most))
                items += listed
                size += shard.file.size
                most = most and most - len(listed)
            yield items, size / max(1, len(items))


def _write(context: Context, exporter: Exporter, name: str, export: ExportFolder) -> None:
    needs = ExporterMembers.of(exporter).needs
    if needs and not set(needs).intersection(export.parts):
        raise DataError(
            f"{context.source}: the records have no {' or '.join(needs)} for {name} to hold",
            "`tfrecipes inspect` shows what was found in them; without --as, all is extracted",
        )
    assert context.shards
    nameless = any(label is not None and text is None for label, text in export.classes)
    if nameless and (clash := context.shards.class_conflict()):
        raise DataError(clash, "join the inputs with +recipe=merge, and extract its output")
    export.name_classes(context.shards.sidecars().labels)
    if exporter.holds is not None:
        for split in sorted(s for s in export.splits if not paths.split_folder(s)):
            note(f"{split} is no usual name for a split, so a reader may have to be told of it")
    try:
        exporter.write(export)
    except (Error, OSError):
        raise
    except Exception as error:
        raise Error(f"exporter {name} failed: {describe(error)}", "--debug shows where") from error
