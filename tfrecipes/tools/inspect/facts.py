"""The facts that `tfrecipes inspect` reports, as plain data."""

import os
from collections import Counter
from statistics import median
from typing import Any

from tfrecipes.base.errors import NotAnExampleError
from tfrecipes.base.text import redact
from tfrecipes.config.containers import container_name
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.loading.parsing import plan_parsing
from tfrecipes.loading.stats import DatasetStats, gather_stats
from tfrecipes.model.manifest import TFRECORD
from tfrecipes.storage.store import store_for
from tfrecipes.stored.dataset import StoredDataset
from tfrecipes.tools.inspect.findings import findings
from tfrecipes.tools.inspect.snippet import parsing_code

_LISTED_FILES = 4
_SNIFFED_FILES = 64


def describe_records(records: StoredDataset, settings: list[str]) -> dict[str, Any]:
    shards = records.files
    compressions = records.compressions(shards[:: 1 + len(shards) // _SNIFFED_FILES])
    stats = gather_stats(records)
    kinds = set(compressions.values())
    message = (
        "SequenceExample"
        if any("sequence" in c.kinds for c in stats.profile.values())
        else "Example"
    )
    weight = stats.weights.total() or 1
    return {
        "path": redact(str(records.source)),
        "records": stats.total - (0 if stats.sampled else _unframed(stats)),
        "records_exact": stats.exact,
        "sampled": stats.sampled,
        "records_read": stats.read,
        "shards": len(shards),
        "bytes": sum(shard.file.size for shard in shards),
        "compression": ", ".join(sorted(kinds)),
        "message": message if stats.examples else "not Example" if stats.read else "none",
        "splits": dict(Counter(shard.split for shard in shards)),
        "features": {
            key: {
                "kind": "|".join(column.kinds) or "unset",
                "values": [column.fewest, column.most],
                "present": column.records / stats.examples,
                "share": stats.weights[key] / weight,
                "role": stats.roles.get(key, ("", ""))[0],
                "evidence": stats.roles.get(key, ("", ""))[1],
            }
            for key, column in stats.profile.items()
        },
        "layout": {key: role for key, (role, _) in sorted(stats.roles.items())},
        "images": {key: _image(stats, key) for key in stats.fields},
        "label": stats.label_key,
        "classes": _classes(Counter(label for _, label in stats.labels), stats),
        "objects": _classes(stats.objects, stats),
        "findings": [finding._asdict() for finding in findings(stats, records, kinds, settings)],
        "container": container_name(records.container),
        "code": (
            _code(records, stats, compressions)
            if container_name(records.container) == TFRECORD
            else _dataset_code(records)
        ),
    }


def _unframed(stats: DatasetStats) -> int:
    return (
        stats.read - stats.examples - sum(isinstance(e, NotAnExampleError) for e in stats.no_image)
    )


def _image(stats: DatasetStats, key: str) -> dict[str, Any]:
    (field, _, packing), column = stats.fields[key], stats.profile[key]
    heights, widths = zip(*stats.sizes[key], strict=True)
    return {
        "role": "mask" if field.is_mask else "image",
        "formats": dict(stats.formats[key].most_common()),
        "stored_as": ("base64 of " if packing.base64 else "") + packing.kind,
        "height": {"min": min(heights), "median": round(median(heights)), "max": max(heights)},
        "width": {"min": min(widths), "median": round(median(widths)), "max": max(widths)},
        "channels": column.channels,
        "dtypes": column.dtypes,
    }


def _classes(counts: Counter[int | str], stats: DatasetStats) -> list[dict[str, Any]]:
    return [
        {
            "label": label,
            "name": stats.class_names.get(label) if isinstance(label, int) else label,
            "count": n,
        }
        for label, n in counts.most_common()
    ]


def _dataset_code(records: StoredDataset) -> str:
    given = [redact(path) for path in records.source.given]
    path = given[0] if len(given) == 1 else given
    return f"import tfrecipes\n\ndataset = tfrecipes.Dataset({path!r})\nexample = dataset[0]\n"


def _code(records: StoredDataset, stats: DatasetStats, compressions: dict[str, str]) -> str:
    files = [redact(shard.file.path) for shard in records.files]
    lines = ["import tensorflow as tf", ""]
    if stats.profile:
        lines += [parsing_code(plan_parsing(stats)), ""]
    lines.append(f"files = {_files_expression(records.files) or repr(files)}")
    kinds = {kind: "" if kind == "none" else kind.upper() for kind in compressions.values()}
    if len(kinds) == 1:
        option = "".join(f", compression_type={kind!r}" for kind in kinds.values() if kind)
        lines.append(f"dataset = tf.data.TFRecordDataset(files{option})")
    else:
        each = records.compressions(records.files)
        types = [
            each.get(shard.file.path, "none").upper().replace("NONE", "") for shard in records.files
        ]
        lines[-1] = f"files = tf.data.Dataset.from_tensor_slices(({files!r}, {types!r}))"
        lines.append("dataset = files.flat_map(tf.data.TFRecordDataset)")
    if stats.profile:
        lines.append("dataset = dataset.map(parse, num_parallel_calls=tf.data.AUTOTUNE)")
    return "\n".join(lines) + "\n"


def _files_expression(shards: list[ShardFile]) -> str | None:
    """One pattern a split, where that matches the shards and nothing else."""
    if len(shards) <= _LISTED_FILES or any(set("*?[]\\") & set(s.file.path) for s in shards):
        return None
    patterns, matched = [], set()
    for split in dict.fromkeys(shard.split for shard in shards):
        own = [shard.file.path for shard in shards if shard.split == split]
        start = os.path.commonprefix(own).rstrip("0123456789")  # noqa: RUF071 (letters are meant)
        end = os.path.commonprefix([path[len(start) :][::-1] for path in own])[::-1]  # noqa: RUF071
        patterns.append(own[0] if len(own) == 1 else f"{start}*{end}")
        matched.update(store_for(start).glob(patterns[-1]))
    if matched != {shard.file.path for shard in shards}:
        return None
    return f"sorted(tf.io.gfile.glob({list(map(redact, patterns))!r}))"
