"""Detects missing shards and unfinished jobs in a dataset's folder, which no checksum shows."""

import re
from collections import Counter
from collections.abc import Sequence

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import first_few, redact
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.model.manifest import JOURNALS, MANIFEST, PRIVATE, Manifest
from tfrecipes.storage import paths
from tfrecipes.storage.store import store_for

_NUMBERED_SHARD = re.compile(r"(?P<prefix>.*?)\d+-of-(?P<total>\d+)(?P<suffix>\D*)")


def is_unfinished(folder: str, manifest: Manifest | None) -> bool:
    """Return whether a job began to write the folder, and has not finished."""
    return manifest is None and bool(store_for(folder).sizes(f"{folder}/{PRIVATE}/splits"))


def check_not_being_replaced(folder: str) -> None:
    """Raise `DataError` if a job is midway through publishing new shards into the folder."""
    if store_for(folder).sizes(f"{folder}/{JOURNALS}"):
        raise DataError(
            f"{paths.shown(folder)} is being replaced, so it may hold both old and new shards",
            "wait for the job that writes it, or run that job again if it was stopped",
        )


def describe_missing_shards(
    folder: str, shards: Sequence[ShardFile], manifest: Manifest | None, split: str | None
) -> str | None:
    """Return a message that says what the folder lacks, or None if it seems complete.

    With `split`, the manifest's shards of other splits are not expected among `shards`.
    """
    sizes = {shard.file.name: shard.file.size for shard in shards}
    manifest_shards = manifest.shards if manifest else ()
    expected = [s for s in manifest_shards if split in (None, s.split)]
    if wrong := [shard.name for shard in expected if sizes.get(shard.name) != shard.bytes]:
        reasons = [f"missing, or not of the size in {MANIFEST}: {first_few(wrong, 3)}"]
    else:
        # A manifest outranks the names: a rewrite of some shards keeps their numbers.
        reasons = [] if manifest else _incomplete_series(list(sizes))
    if is_unfinished(folder, manifest):
        reasons.append("the job that writes it has not finished")
    if not reasons:
        return None
    return redact(f"{paths.shown(folder)} is incomplete: {'; '.join(reasons)}")


def is_subset(folder: str, shards: Sequence[ShardFile], manifest: Manifest | None) -> bool:
    """Return whether a folder is not our output, and has under half of its numbered shards.

    People download a few shards of a public dataset on purpose, but they lose a few by accident.
    """
    series = _count_series([shard.file.name for shard in shards])
    expected = sum(int(total) for _, total, _ in series)
    is_ours = manifest is not None or is_unfinished(folder, manifest)
    return not is_ours and 2 * series.total() < expected


def _count_series(names: Sequence[str]) -> Counter[tuple[str, ...]]:
    """Count names such as `train-00001-of-00004` by their prefix, total and suffix."""
    return Counter(match.groups() for match in map(_NUMBERED_SHARD.fullmatch, names) if match)


def _incomplete_series(names: Sequence[str]) -> list[str]:
    """Describe each series of numbered names that lacks members."""
    return [
        f"it has only {present:,} of the {int(total):,} shards {prefix}*{suffix}"
        for (prefix, total, suffix), present in _count_series(names).items()
        if present < int(total)
    ]
