"""The result of `inspect`, and how it shows itself as text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from tfrecipes.base.text import count, format_size, printable, table
from tfrecipes.model.manifest import TFRECORD
from tfrecipes.tools import markup

_CLASSES_SHOWN = 10


class FeatureSummary(NamedTuple):
    """One feature's type, length, frequency, size and role in the records that were read."""

    kind: str  # bytes, int64 or float
    values: tuple[int, int]  # the fewest and the most in one record
    present: float  # the share of the records that have it
    share: float  # of the bytes
    role: str
    evidence: str  # for the role


class SideRange(NamedTuple):
    """The smallest, the median and the largest length of one side, in pixels."""

    min: int
    median: int
    max: int


class ImageSummary(NamedTuple):
    """The formats and sizes of the images or masks under one key."""

    role: str
    formats: Mapping[str, int]  # the number of images in each
    stored_as: str
    height: SideRange
    width: SideRange
    channels: Sequence[int]
    dtypes: Sequence[str]


class ClassCount(NamedTuple):
    """How often a class occurs in the records that were read."""

    label: int | str
    name: str | None
    samples: int


class Finding(NamedTuple):
    """A problem with a dataset, with a command or advice that fixes it."""

    kind: str
    message: str
    fix: str = ""


@dataclass(frozen=True, repr=False)
class Inspection:
    """The result of `tfrecipes.inspect`. It prints as the command's report, also in a notebook.

    A large dataset is sampled. `features` and all that follows it describe the records read.

    Attributes:
        path: The input, as it was given.
        container: The kind of file that the shards are.
        records: The number of records, which is an estimate unless `records_exact`.
        records_exact: Whether the records were counted, or a manifest gives their number.
        records_read: How many of them were read.
        shards: The number of shards.
        bytes: Their total size.
        compression: `none`, `gzip` or `zlib`; several where the shards differ.
        splits: The number of shards in each split.
        features: A summary of each feature, by key.
        layout: The role of each feature.
        images: A summary of each feature that holds images or masks, the main one first.
        classes: The classes of whole images, the commonest first.
        objects: The classes of boxes, the commonest first.
        findings: What is wrong or odd.
        code: Python code that reads the records.
    """

    path: str
    container: str
    records: int
    records_exact: bool
    records_read: int
    shards: int
    bytes: int
    compression: str
    splits: Mapping[str, int]
    features: Mapping[str, FeatureSummary]
    layout: Mapping[str, str]
    images: Mapping[str, ImageSummary]
    classes: Sequence[ClassCount]
    objects: Sequence[ClassCount]
    findings: Sequence[Finding]
    code: str
    _facts: dict[str, Any] = field(compare=False)

    @classmethod
    def of(cls, facts: dict[str, Any]) -> Self:
        """Internal: build the result from the plain data that `as_json` returns."""
        values: dict[str, Any] = {**facts, "_facts": facts}
        values["features"] = {
            key: FeatureSummary(**feature | {"values": tuple(feature["values"])})
            for key, feature in facts["features"].items()
        }
        values["images"] = {
            key: ImageSummary(**image | {s: SideRange(**image[s]) for s in ("height", "width")})
            for key, image in facts["images"].items()
        }
        values["findings"] = [Finding(**finding) for finding in facts["findings"]]
        for key in ("classes", "objects"):
            values[key] = [ClassCount(c["label"], c["name"], c["count"]) for c in facts[key]]
        return cls(**{name: values[name] for name in cls.__annotations__})

    def as_json(self) -> dict[str, Any]:
        """Return the facts as `tfrecipes inspect --json` prints them."""
        return self._facts

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _repr_html_(self) -> str:
        # The text is laid out in columns already, so it must not wrap.
        lines = "\n".join(map(markup.text, self._lines()))
        style = "white-space: pre; overflow-x: auto; font-size: 13px"
        return markup.fragment([f'<pre style="{style}">{lines}</pre>'])

    def _lines(self) -> Iterator[str]:
        records = ("" if self.records_exact else "about ") + count(self.records, "record")
        compression = "" if self.compression == "none" else f", {self.compression}"
        is_tfrecord = self.container == TFRECORD
        yield (
            f"{self.path}: {records} in {count(self.shards, 'shard')}, {format_size(self.bytes)}"
            f"{compression}, {self._facts['message'] if is_tfrecord else self.container}"
        )
        yield "splits: " + ", ".join(f"{s} ({count(n, 'shard')})" for s, n in self.splits.items())
        if self._facts["sampled"]:
            yield f"What follows comes from a sample of {count(self.records_read, 'record')}."
        if self.features:
            yield from ["", *_feature_table(self.features)]
        if self.images:
            yield ""
        for key, image in self.images.items():
            yield f"{image.role} {key}: {_describe_images(image)}"
        yield from _class_chart(self.classes, f"classes ({self._facts['label'] or 'text'})")
        if target := self._facts.get("target"):
            span = "{min:g} to {max:g}, median {median:g}".format(**target)
            yield from ["", f"regression target ({self._facts['label']}): {span}"]
        yield from _class_chart(self.objects, "boxes by class")
        for finding in self.findings:
            yield from ["", f"! {finding.message}"]
            if finding.fix:
                yield f"  {finding.fix}"
        reader = "tf.data" if is_tfrecord else "Python"
        yield from ["", f"# Reading it with {reader}:", *self.code.splitlines()]


def _feature_table(features: Mapping[str, FeatureSummary]) -> list[str]:
    rows = [["feature", "kind", "values", "in records", "of bytes", "role", "evidence"]]
    for key, f in features.items():
        shares = f"{f.present:.0%}", f"{f.share:.1%}"
        rows.append([key, f.kind, _format_range(*f.values), *shares, f.role, f.evidence])
    return table(rows, right=(2, 3, 4))


def _format_range(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _describe_images(image: ImageSummary) -> str:
    width, height, total = image.width, image.height, sum(image.formats.values())
    formats = [
        name.upper() + (f" {n / total:.0%}" if n < total else "")
        for name, n in image.formats.items()
    ]
    if image.stored_as != "encoded":
        formats.append(f"{'/'.join(image.dtypes)} as {image.stored_as}")
    size = f"{width.median}×{height.median}"
    if width.min != width.max or height.min != height.max:
        size = f"median {size} (width {_format_range(width.min, width.max)}, "
        size += f"height {_format_range(height.min, height.max)})"
    channels = " or ".join(map(str, image.channels))
    return f"{', '.join(formats)}, {size}, {channels} channel{'' if channels == '1' else 's'}"


def _class_chart(classes: Sequence[ClassCount], title: str) -> Iterator[str]:
    """Yield a bar chart of the commonest classes, as lines of text."""
    if not classes:
        return
    total, most, fewest = sum(c.samples for c in classes), classes[0].samples, classes[-1].samples
    yield from ["", f"{title}: {len(classes):,}, with {_format_range(fewest, most)} each"]
    rows = []
    for label, name, samples in classes[:_CLASSES_SHOWN]:
        name = name if name and name != str(label) else ""
        bar = "#" * max(1, round(20 * samples / most))
        rows.append(["", str(label)[:40], name[:40], f"{samples:,}", f"{samples / total:.1%}", bar])
    yield from table(rows, right=(3, 4))
    if len(classes) > _CLASSES_SHOWN:
        yield f"  and {len(classes) - _CLASSES_SHOWN:,} more (--json lists all)"
