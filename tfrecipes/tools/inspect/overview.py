"""`tfrecipes inspect` as text."""

from collections.abc import Iterator
from typing import Any

from tfrecipes.base.text import count, format_size, table
from tfrecipes.model.manifest import TFRECORD

_CLASSES_SHOWN = 10


def overview(facts: dict[str, Any]) -> Iterator[str]:
    records = ("" if facts["records_exact"] else "about ") + count(facts["records"], "record")
    packed = "" if facts["compression"] == "none" else f", {facts['compression']}"
    is_tfrecord = facts["container"] == TFRECORD
    yield (
        f"{facts['path']}: {records} in {count(facts['shards'], 'shard')}, "
        f"{format_size(facts['bytes'])}{packed}, {facts['message' if is_tfrecord else 'container']}"
    )
    yield "splits: " + ", ".join(f"{s} ({count(n, 'shard')})" for s, n in facts["splits"].items())
    if facts["sampled"]:
        yield f"What follows comes from a sample of {count(facts['records_read'], 'record')}."
    if facts["features"]:
        rows = [["feature", "kind", "values", "in records", "of bytes", "role", "evidence"]]
        for key, f in facts["features"].items():
            shares = f"{f['present']:.0%}", f"{f['share']:.1%}"
            rows.append([key, f["kind"], _span(*f["values"]), *shares, f["role"], f["evidence"]])
        yield from ["", *table(rows, right=(2, 3, 4))]
    yield from [""] * bool(facts["images"])
    for key, image in facts["images"].items():
        yield f"{image['role']} {key}: {_image(image)}"
    yield from _balance(facts["classes"], f"classes ({facts['label'] or 'text'})")
    yield from _balance(facts["objects"], "boxes by class")
    for finding in facts["findings"]:
        yield from ["", f"! {finding['message']}", *[f"  {finding['fix']}"] * bool(finding["fix"])]
    reader = "tf.data" if is_tfrecord else "Python"
    yield from ["", f"# Reading it with {reader}:", *facts["code"].splitlines()]


def _span(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _image(image: dict[str, Any]) -> str:
    formats, width, height = image["formats"], image["width"], image["height"]
    total = sum(formats.values())
    parts = [
        name.upper() + (f" {n / total:.0%}" if n < total else "") for name, n in formats.items()
    ]
    if image["stored_as"] != "encoded":
        parts.append(f"{'/'.join(image['dtypes'])} as {image['stored_as']}")
    size = f"{width['median']}×{height['median']}"
    if width["min"] != width["max"] or height["min"] != height["max"]:
        size = f"median {size} (width {_span(width['min'], width['max'])}, "
        size += f"height {_span(height['min'], height['max'])})"
    channels = " or ".join(map(str, image["channels"]))
    return f"{', '.join(parts)}, {size}, {channels} channel{'' if channels == '1' else 's'}"


def _balance(classes: list[dict[str, Any]], title: str) -> Iterator[str]:
    if not classes:
        return
    total, most, fewest = (
        sum(c["count"] for c in classes),
        classes[0]["count"],
        classes[-1]["count"],
    )
    yield from ["", f"{title}: {len(classes):,}, with {_span(fewest, most)} each"]
    rows = []
    for entry in classes[:_CLASSES_SHOWN]:
        name = entry["name"] if entry["name"] not in (None, str(entry["label"])) else ""
        bar = "#" * max(1, round(20 * entry["count"] / most))
        share = f"{entry['count'] / total:.1%}"
        rows.append(["", str(entry["label"])[:40], name[:40], f"{entry['count']:,}", share, bar])
    yield from table(rows, right=(3, 4))
    if len(classes) > _CLASSES_SHOWN:
        yield f"  and {len(classes) - _CLASSES_SHOWN:,} more (--json lists all)"
