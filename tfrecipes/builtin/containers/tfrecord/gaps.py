"""Signs that a folder of shards is not the whole dataset. Checksums cannot show these."""

import re
from collections import Counter
from collections.abc import Iterator

from tfrecipes.base.text import redact, some
from tfrecipes.builtin.containers.tfrecord.files import RecordFile, manifest_shards
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input

_NUMBERED = re.compile(r"(.*?)\d+-of-(\d+)(\D*)")


def gaps(source: Input, shards: list[RecordFile]) -> Iterator[str]:
    """A message for each folder given whole. Whoever names files or a glob may mean a part."""
    for folder in sorted({paths.parent(shard.file.path) for shard in shards}):
        if not any(paths.is_within(folder, given) for given in source.folders):
            continue
        sizes = {s.file.name: s.file.size for s in shards if paths.parent(s.file.path) == folder}
        listed = manifest_shards(folder) or ()
        if wrong := [s["name"] for s in listed if sizes.get(s["name"]) != s["bytes"]]:
            found = f"missing, or not of the size in manifest.json: {some(wrong, 3)}"
        else:
            series = Counter(m.groups() for name in sizes if (m := _NUMBERED.fullmatch(name)))
            found = "; ".join(
                f"it has only {there:,} of the {int(total):,} shards {start}*{end}"
                for (start, total, end), there in series.items()
                if there < int(total)
            )
        if found:
            yield redact(f"{paths.shown(folder)} is incomplete: {found}")
