"""Works out what `inspect` reports: a dataset's contents, and what is wrong with it."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError, NotAnExampleError
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.base.text import count, job_command, redact
from tfrecipes.builtin.schemas.settings import keep_setting
from tfrecipes.config.containers import container_name
from tfrecipes.imaging import color
from tfrecipes.imaging.formats import LOSSY, Encoding
from tfrecipes.loading.stats import DatasetStats, gather_stats
from tfrecipes.model.manifest import TFRECORD
from tfrecipes.stored.dataset import StoredDataset
from tfrecipes.stored.foreign import fetch_if_small
from tfrecipes.tools.inspect.report import Finding, Inspection
from tfrecipes.tools.inspect.snippet import dataset_code, tf_data_code

_SNIFFED_FILES = 64
_DECLARE_PIXELS = "it to schema.images or schema.masks"
_DECLARE_COORDINATES = (
    "schema.boxes=[XMIN,YMIN,XMAX,YMAX] or schema.points=[[X,Y]], and schema.units=pixels"
)


def inspect_dataset(dataset: StoredDataset, settings: Sequence[str] = ()) -> Inspection:
    """Inspect a dataset. The suggested commands repeat `settings`, which are key=value words."""
    if not dataset.prefers_index_sampling:
        fetch_if_small(dataset)
    shards, container = dataset.files, container_name(dataset.container)
    via_index, sniffed = dataset.prefers_index_sampling, sample_evenly(shards, _SNIFFED_FILES)
    compressions = {"none"} if via_index else set(dataset.compressions(sniffed).values())
    stats = gather_stats(dataset, via_index=via_index)
    is_tfrecord = container == TFRECORD
    classes = Counter(label for _, label in stats.labels) + stats.label_lists
    facts = {
        "path": redact(str(dataset.source)),
        "records": stats.total - (0 if stats.sampled else _count_damaged_stretches(stats)),
        "records_exact": stats.exact,
        "sampled": stats.sampled,
        "records_read": stats.read,
        "shards": len(shards),
        "bytes": sum(shard.file.size for shard in shards),
        "compression": ", ".join(sorted(compressions)),
        "message": _message_type(stats),
        "splits": dict(Counter(shard.split for shard in shards)),
        "features": _feature_facts(stats),
        "layout": dict(sorted(stats.roles.items())),
        "images": {key: _image_facts(stats, key) for key in stats.fields},
        "label": stats.label_key,
        "classes": _class_facts(classes, stats.class_names),
        **({"target": _target_facts(stats.targets)} if stats.targets else {}),
        "objects": _class_facts(stats.objects, stats.class_names),
        "findings": [f._asdict() for f in _findings(stats, dataset, compressions, settings)],
        "container": container,
        "code": tf_data_code(dataset, stats, compressions)
        if is_tfrecord
        else dataset_code(dataset),
    }
    return Inspection.of(facts)


def _count_damaged_stretches(stats: DatasetStats) -> int:
    """Return how many of the items read are corrupt byte ranges instead of records."""
    other_messages = sum(isinstance(error, NotAnExampleError) for error in stats.no_image)
    return stats.read - stats.examples - other_messages


def _message_type(stats: DatasetStats) -> str:
    if not stats.examples:
        return "not Example" if stats.read else "none"
    has_sequences = any("sequence" in column.kinds for column in stats.profile.values())
    return "SequenceExample" if has_sequences else "Example"


def _feature_facts(stats: DatasetStats) -> dict[str, Any]:
    total_bytes = stats.bytes_by_key.total() or 1
    return {
        key: {
            "kind": "|".join(column.kinds) or "unset",
            "values": [column.fewest, column.most],
            "present": column.records / stats.examples,
            "share": stats.bytes_by_key[key] / total_bytes,
            "role": stats.roles.get(key, ""),
            "evidence": stats.evidence.get(key, ""),
        }
        for key, column in stats.profile.items()
    }


def _image_facts(stats: DatasetStats, key: str) -> dict[str, Any]:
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


def _target_facts(values: Sequence[float]) -> dict[str, float]:
    finite = list(filter(math.isfinite, values)) or [0.0]
    return {"min": min(finite), "median": median(finite), "max": max(finite)}


def _class_facts(counts: Counter[int | str], names: Mapping[int, str]) -> list[dict[str, Any]]:
    return [
        {"label": label, "name": names.get(label) if isinstance(label, int) else label, "count": n}
        for label, n in counts.most_common()
    ]


def _findings(
    stats: DatasetStats, dataset: StoredDataset, compressions: set[str], settings: Sequence[str]
) -> Iterator[Finding]:
    # A job refuses an incomplete input, and the first finding says what is missing.
    skip = ["on_error=skip"] if dataset.missing_shard_warnings(of_subsets=False) else []

    def command(recipe: str, output: str, *more: str) -> str:
        return job_command(dataset.source.given, output, [*settings, *more, *skip], recipe)

    yield from (Finding("incomplete", warning) for warning in dataset.warnings())
    if stats.faults:
        message = f"{count(len(stats.faults), 'damaged record')}, such as {stats.faults[0]}"
        fix = command("reshard", "repaired", "check=decode", "on_error=skip")
        yield Finding("damaged", message, fix)
    if stats.no_image:
        first, share = stats.no_image[0], len(stats.no_image) / stats.read
        which = "" if share == 1 else f"in {share:.1%} of the records, "
        yield Finding("no_image", which + first.message, first.hint)
    if bloat := _estimate_compression_gain(stats):
        options = ["format=png"] if bloat.prefers_png else []
        yield Finding("bloated", bloat.message, command("shrink", "shrunk", *options))
    formats, compressed = sum(stats.formats.values(), Counter[str]()), compressions - {"none"}
    if compressed and 2 * sum(formats[name] for name in (*LOSSY, "png")) > formats.total():
        message = (
            f"{max(compressed)} around {formats.most_common(1)[0][0].upper()} images "
            "saves almost nothing, slows reading, and shuts out TFDS and DALI"
        )
        yield Finding("compressed_twice", message, command("reshard", "plain"))
    for key, (field, image, _) in stats.fields.items():
        if field.is_mask and image.header.quirk == "palette":
            message = f"{key} is a palette PNG, which TensorFlow decodes to colours, not classes"
            yield Finding("palette_mask", message, "tfrecipes.Dataset gives the class numbers")
    if _is_sorted_by_class(stats.labels):
        message = "the records are sorted by class, which a shuffle buffer cannot undo"
        yield Finding("sorted_by_class", message, command("reshard", "shuffled", "shuffle=true"))
    for message, times in stats.notes.items():
        yield Finding("note", f"{message} ({count(times, 'record')})")
    for key, remark in sorted(stats.maybe_stale.items()):
        if remark:
            declare = _DECLARE_PIXELS if key in stats.unparsed_images else _DECLARE_COORDINATES
            fix = f"to have it follow a resize, add {declare}; or else {keep_setting([key])}"
            yield Finding("note", f"{key} {remark}", fix)


class _Bloat(NamedTuple):
    message: str
    prefers_png: bool


def _estimate_compression_gain(stats: DatasetStats) -> _Bloat | None:
    """Return how much smaller uncompressed images would be as JPEG or PNG, or None."""
    uncompressed = [
        (image, size)
        for image, size in stats.images
        if image.format not in LOSSY
        and size >= 0.9 * image.size[0] * image.size[1] * image.channels
    ]
    if not uncompressed:
        return None
    from tfrecipes.imaging import pillow

    stored = jpeg = png = 0
    for position, (image, size) in enumerate(uncompressed):
        with contextlib.suppress(DataError, OSError, ValueError):  # no image format may hold it
            pixels = color.to_uint8(image.pixels())
            opaque = color.with_channels(pixels, 1 if image.channels < 3 else 3)
            as_jpeg = len(pillow.encode(opaque, Encoding("jpeg")))
            # PNG is slow, and wins only on small or flat images.
            worth_trying = pixels.size < 2**16 or position < 2
            png += len(pillow.encode(pixels, Encoding("png"))) if worth_trying else 4 * as_jpeg
            stored, jpeg = stored + size, jpeg + as_jpeg
    format = uncompressed[0][0].format
    if not stored or (format != "raw" and stored < 2 * min(jpeg, png)):
        return None
    subject = "raw pixels" if format == "raw" else f"uncompressed {format.upper()}"
    message = f"{subject}, about {stored / jpeg:.1f} times their JPEG size"
    if png < jpeg:
        message += f" and {stored / png:.1f} times their PNG size"
    return _Bloat(message, prefers_png=png < jpeg)


def _is_sorted_by_class(splits_and_labels: list[tuple[str, int | str]]) -> bool:
    """Return whether the label changes far less often than in a random order."""
    # Order matters to training alone.
    labels = [label for split, label in splits_and_labels if split == "train"]
    labels = labels or [label for _, label in splits_and_labels]
    chance_repeats = sum(n * (n - 1) for n in Counter(labels).values()) / max(1, len(labels))
    expected, changes = len(labels) - 1 - chance_repeats, sum(a != b for a, b in pairwise(labels))
    fewest = len(set(labels)) - 1
    return expected - fewest >= 3 and changes - fewest <= 0.25 * (expected - fewest)
