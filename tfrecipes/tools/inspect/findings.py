"""What is wrong with a dataset, and the command that mends it."""

import contextlib
import shlex
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import count, redact
from tfrecipes.builtin.schemas.settings import keep_setting
from tfrecipes.imaging import color
from tfrecipes.imaging.formats import LOSSY, Encoding
from tfrecipes.loading.stats import DatasetStats
from tfrecipes.stored.dataset import StoredDataset

_DECLARE_PIXELS = "it to schema.images or schema.masks"
_DECLARE_COORDINATES = (
    "schema.boxes=[XMIN,YMIN,XMAX,YMAX] or schema.points=[[X,Y]], and schema.units=pixels"
)


class Finding(NamedTuple):
    kind: str
    message: str
    fix: str = ""


def findings(
    stats: DatasetStats, records: StoredDataset, compressions: set[str], settings: list[str]
) -> Iterator[Finding]:
    """`settings` are those that the user gave in order to read the records."""
    source = records.source
    given = source.given[0] if len(source.given) == 1 else f"[{','.join(source.given)}]"

    def command(recipe: str, output: str, *more: str) -> str:
        words = [f"input={redact(given)}", f"output={output}", *settings, *more]
        return shlex.join(["tfrecipes", f"+recipe={recipe}", *words])

    yield from (Finding("incomplete", gap) for gap in records.warnings())
    if stats.faults:
        message = f"{count(len(stats.faults), 'damaged record')}, such as {stats.faults[0]}"
        yield Finding(
            "damaged", message, command("reshard", "mended", "check=decode", "on_error=skip")
        )
    if stats.no_image:
        first, share = stats.no_image[0], len(stats.no_image) / stats.read
        which = "" if share == 1 else f"in {share:.1%} of the records, "
        yield Finding("no_image", which + first.message, first.hint)
    if bloat := _bloat(stats):
        message, lossless = bloat
        yield Finding("bloated", message, command("shrink", "shrunk", *["format=png"] * lossless))
    formats = sum(stats.formats.values(), Counter[str]())
    if compressions - {"none"} and 2 * sum(formats[f] for f in (*LOSSY, "png")) > formats.total():
        message = (
            f"{max(compressions - {'none'})} around {formats.most_common(1)[0][0].upper()} images "
            "saves almost nothing, slows reading, and shuts out TFDS and DALI"
        )
        yield Finding("compressed_twice", message, command("reshard", "plain"))
    for key, (field, image, _) in stats.fields.items():
        if field.is_mask and image.header.quirk == "palette":
            message = f"{key} is a palette PNG, which TensorFlow decodes to colours, not classes"
            yield Finding("palette_mask", message, "tfrecipes.Dataset gives the class numbers")
    if _sorted_by_class(stats.labels):
        message = "the records are sorted by class, which a shuffle buffer cannot undo"
        yield Finding("sorted_by_class", message, command("reshard", "shuffled", "shuffle=true"))
    for message, times in stats.notes.items():
        yield Finding("note", f"{message} ({count(times, 'record')})")
    for key, remark in sorted(stats.unexplained.items()):
        if remark:
            declare = _DECLARE_PIXELS if key in stats.unparsed_images else _DECLARE_COORDINATES
            fix = f"to have it follow a resize, add {declare}; or else {keep_setting([key])}"
            yield Finding("note", f"{key} {remark}", fix)


def _bloat(stats: DatasetStats) -> tuple[str, bool] | None:
    """The message, and whether PNG is the better cure."""
    loose = [
        (image, stored)
        for image, stored in stats.images
        if image.format not in LOSSY
        and stored >= 0.9 * image.size[0] * image.size[1] * image.channels
    ]
    if not loose:
        return None
    from tfrecipes.imaging import pillow

    stored = jpeg = png = 0
    for position, (image, size) in enumerate(loose):
        with contextlib.suppress(DataError, OSError, ValueError):  # no image format may hold it
            pixels = color.to_uint8(image.pixels())
            flat = color.with_channels(pixels, 1 if image.channels < 3 else 3)
            as_jpeg = len(pillow.encode(flat, Encoding("jpeg")))
            # PNG is slow, and wins only on small or flat images.
            worth_trying = pixels.size < 2**16 or position < 2
            png += len(pillow.encode(pixels, Encoding("png"))) if worth_trying else 4 * as_jpeg
            stored, jpeg = stored + size, jpeg + as_jpeg
    what = (
        "raw pixels"
        if loose[0][0].format == "raw"
        else f"uncompressed {loose[0][0].format.upper()}"
    )
    if not stored or (loose[0][0].format != "raw" and stored < 2 * min(jpeg, png)):
        return None
    message = f"{what}, about {stored / jpeg:.1f} times their JPEG size"
    return message + (
        f" and {stored / png:.1f} times their PNG size" if png < jpeg else ""
    ), png < jpeg


def _sorted_by_class(labelled: list[tuple[str, int | str]]) -> bool:
    """Far fewer changes of label than chance would give. Order matters to training alone."""
    labels = [label for split, label in labelled if split == "train"] or [
        pair[1] for pair in labelled
    ]
    same = sum(n * (n - 1) for n in Counter(labels).values()) / max(1, len(labels))
    expected, changes = len(labels) - 1 - same, sum(a != b for a, b in pairwise(labels))
    fewest = len(set(labels)) - 1
    return expected - fewest >= 3 and changes - fewest <= 0.25 * (expected - fewest)
