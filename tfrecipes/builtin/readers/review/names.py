"""Finds what is implausible in the names of a listing's images: repeats, and facts left unread."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.base.text import count, first_few
from tfrecipes.imaging.formats import without_image_extension
from tfrecipes.model.reading import ListingSummary
from tfrecipes.storage import paths
from tfrecipes.storage.file import File

_PROBED_NAMES = 256
_BALANCED_GROUP = 4  # images; smaller groups are of one size by chance
_DATE_OR_TIME = re.compile(r"(19|20)\d\d([._-]?\d\d){2}[\d ._-]*(at [\d.]+)?")


def repeated_images(listing: ListingSummary) -> Iterator[str]:
    """Yield a sentence if tables or annotation files make several samples of one image."""
    if not listing.files_read:
        return  # a folder lists each file once
    splits_of: dict[tuple[File, int], list[str]] = defaultdict(list)
    for item in listing.items:
        if not isinstance(item.data, DataError):
            splits_of[item.file, item.offset].append(item.split)
    # A description may give one folder as two whole splits, as small YOLO sets do.
    memberships = {frozenset(splits) for splits in splits_of.values()}
    kinds = Counter(split for membership in memberships for split in membership)
    overlapping = {split for split, number in kinds.items() if number > 1}
    repeated = [
        file.path
        for (file, _), splits in splits_of.items()
        if len(splits) > len(set(splits))
        or (len(splits) > 1 and not overlapping.isdisjoint(splits))
    ]
    if repeated:
        listed = first_few(sorted(map(paths.shown, listing.files_read)), 4)
        images, example = count(len(repeated), "image"), paths.shown(repeated[0])
        yield f"{images}, such as {example}, would be read twice from {listed}"


def unread_labels_and_splits(listing: ListingSummary, lacks_splits: bool) -> Iterator[str]:
    """Yield a sentence if the images' paths hold splits or labels that the listing lacks."""
    if lacks_splits and (examples := _paths_by_split_word(listing)):
        yield f"{first_few(examples, 3)} are named for different splits, but all would be in train"
    # One such field may be a camera or a video, unless official splits or groups of one size
    # show a prepared dataset.
    fields = label_fields(listing)
    has_splits = len(listing.splits) > 1 or _has_train_class(listing)
    if fields.number > 1 or (fields.number and (has_splits or _is_balanced(listing, fields))):
        yield f"names such as {first_few(fields.examples)} seem to hold labels, which would be lost"


def _is_balanced(listing: ListingSummary, fields: "NameFields") -> bool:
    """Return whether each value of the first field has the same number of images, and several."""
    keys = (key for block in listing.key_blocks for key in block.split("\0"))
    values = Counter(value for key in keys for value in _fields_of(key)[fields.first :][:1])
    sizes = set(values.values())
    return len(sizes) == 1 and min(sizes) >= _BALANCED_GROUP


def _fields_of(key: str) -> list[str]:
    """Return the fields of a file's name, without a final number, which counts the images."""
    stem = without_image_extension(paths.name(key))
    *fields, last = re.split(r"[._-]+", _DATE_OR_TIME.sub("0_", stem).rstrip("_"))
    return [*fields, last] if fields and last.isalpha() else fields


def _paths_by_split_word(listing: ListingSummary) -> list[str]:
    """Return a path for each split that paths name, if most do and there are several splits."""
    classes = {name.lower() for name in listing.classes if paths.split_in(name)}
    keys = [item.key for item in listing.probe("train", _PROBED_NAMES)]
    keys = [key for key in keys if classes.isdisjoint(key.lower().split("/"))]
    named = [(split, key) for key in keys if (split := paths.split_in(key))]
    examples = dict(reversed(named))
    return sorted(examples.values()) if len(examples) > 1 and 2 * len(named) > len(keys) else []


def _has_train_class(listing: ListingSummary) -> bool:
    """Return whether a class called `train` may be a split folder, as it is beside `query`."""
    return len(listing.splits) == 1 and len(listing.classes) < 5 and "train" in listing.classes


class NameFields(NamedTuple):
    """The fields of file names that look like labels."""

    number: int
    examples: list[str]  # names that differ in the first of them
    first: int = 0  # its position among the fields of a name


def label_fields(listing: ListingSummary) -> NameFields:
    """Find the fields of unlabelled images' names that take a few values, each repeatedly.

    Such are the class in `cat.1.jpg`, and the age and sex in `25_0_20170116.jpg`.
    """
    none = NameFields(0, [])
    has_classes = len(listing.classes) > 1 and not _has_train_class(listing)
    if has_classes or listing.files_read or "train" not in listing.splits:
        return none
    positions = listing.splits["train"]
    # Neighbours show whether a value repeats, and distant names whether it varies.
    starts = sample_evenly(range(len(positions)), _PROBED_NAMES)
    chosen = sorted({p for start in starts for p in positions[start : start + 2].tolist()})
    columns: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for key in (listing.items[position].key for position in chosen):
        for index, field in enumerate(_fields_of(key)):
            if not paths.split_named(field) and field not in key.split("/")[:-1]:
                columns[index][field].append(key)
    repeating = [
        (index, [keys[0] for keys in values.values()])
        for index, values in columns.items()
        if (filled := sum(map(len, values.values()))) > len(chosen) / 2
        and 1 < len(values) <= 3 / 4 * filled
    ]
    if not repeating or any(kinds - {"other columns"} for kinds in listing.annotations.values()):
        return none
    first, examples = repeating[0]
    return NameFields(len(repeating), examples[:2], first)
