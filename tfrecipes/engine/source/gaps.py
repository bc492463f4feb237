"""Signs that a folder of shards is not the whole dataset. Checksums cannot show these."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import redact, some
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.model.manifest import JOURNALS, MANIFEST, PRIVATE, Manifest
from tfrecipes.storage import paths
from tfrecipes.storage.store import store_for

_NUMBERED = re.compile(r"(.*?)\d+-of-(\d+)(\D*)")


def is_unfinished(folder: str, manifest: Manifest | None) -> bool:
    """Whether a job has begun to write the folder, and has not ended."""
    return manifest is None and bool(store_for(folder).sizes(f"{folder}/{PRIVATE}/splits"))


def refuse_if_half_published(folder: str) -> None:
    if store_for(folder).sizes(f"{folder}/{JOURNALS}"):
        raise DataError(
            f"{paths.shown(folder)} is being replaced, so it may hold both old and new shards",
            "wait for the job that writes it, or run that job again if it was stopped",
        )


def gaps_in(folder: str, shards: Sequence[ShardFile], manifest: Manifest | None) -> Iterator[str]:
    sizes = {shard.file.name: shard.file.size for shard in shards}
    listed = manifest.shards if manifest else ()
    if wrong := [shard.name for shard in listed if sizes.get(shard.name) != shard.bytes]:
        found = f"missing, or not of the size in {MANIFEST}: {some(wrong, 3)}"
    else:
        series = Counter(m.groups() for name in sizes if (m := _NUMBERED.fullmatch(name)))
        found = "; ".join(
            f"it has only {there:,} of the {int(total):,} shards {start}*{end}"
            for (start, total, end), there in series.items()
            if there < int(total)
        )
    if is_unfinished(folder, manifest):
        found = "; ".join(filter(None, [found, "the job that writes it has not finished"]))
    if found:
        yield redact(f"{paths.shown(folder)} is incomplete: {found}")
