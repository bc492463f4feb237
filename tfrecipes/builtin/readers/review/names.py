"""Finds what is implausible in the names of a reading's images: repeats, and facts left unread."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import count, some
from tfrecipes.model.reading import Reading
from tfrecipes.storage import paths
from tfrecipes.storage.file import File

_PROBED_NAMES = 256


def repeated_images(reading: Reading) -> Iterator[str]:
    """Yield a sentence if tables or annotation files make several samples of one image."""
    if not reading.files_read:
        return  # a folder lists each file once
    splits_of: dict[tuple[File, int], list[str]] = defaultdict(list)
    for item in reading.items:
        if not isinstance(item.data, DataError):
            splits_of[item.file, item.offset].append(item.split)
    # A description may give one folder as two whole splits, as small YOLO sets do.
    memberships = {frozenset(splits) for splits in splits_of.values()}
    kinds = Counter(split for membership in memberships for split in membership)
    overlapping = {split for split, number in kinds.items() if number > 1}
    repeated = [
        file.path
        for (file, _), splits in splits_of.items()
        if len(splits) > len(set(splits)) or (splits[1:] and not overlapping.isdisjoint(splits))
    ]
    if repeated:
        listed = some(sorted(map(paths.shown, reading.files_read)), 4)
        images, example = count(len(repeated), "image"), paths.shown(repeated[0])
        yield f"{images}, such as {example}, would be read twice from {listed}"


def facts_in_names(reading: Reading, lacks_splits: bool) -> Iterator[str]:
    """Yield a sentence if the images' paths hold splits or labels that the reading lacks."""
    if lacks_splits and (examples := _paths_by_split_word(reading)):
        yield f"{some(examples, 3)} are named for different splits, but all would be in train"
    # Unlabelled photos are common. With official splits, though, they were meant to have labels.
    if len(reading.splits) > 1 and (examples := names_with_labels(reading)):
        yield f"names such as {some(examples, 2)} seem to start with a label, which would be lost"


def _paths_by_split_word(reading: Reading) -> list[str]:
    """Return a path for each split that paths name, if most do and there are several splits."""
    classes = {name.lower() for name in reading.classes if paths.split_in(name)}
    keys = [item.key for item in reading.probe("train", _PROBED_NAMES)]
    keys = [key for key in keys if classes.isdisjoint(key.lower().split("/"))]
    named = [(split, key) for key in keys if (split := paths.split_in(key))]
    examples = dict(reversed(named))
    return sorted(examples.values()) if len(examples) > 1 and 2 * len(named) > len(keys) else []


def names_with_labels(reading: Reading) -> list[str]:
    """Return examples if the reading has no labels, and the file names start with repeated values.

    Such are `cat.1.jpg` and `dog.1.jpg`, or the identity in `0002_c1s1_000451.jpg`.
    """
    if len(reading.classes) > 1 or reading.files_read or "train" not in reading.splits:
        return []
    positions = reading.splits["train"]
    # Neighbours show whether a value repeats, and distant names whether it varies.
    starts = positions[:: -(-len(positions) // _PROBED_NAMES)].tolist()
    chosen = sorted({p for start in starts for p in (start, start + 1) if p <= positions[-1]})
    by_field = defaultdict(list)
    for item in map(reading.items.__getitem__, chosen):
        field, *rest = re.split(r"[._-]", paths.stem(item.key))
        if rest and item.split == "train":
            by_field[field].append(item.key)
    repeated = [keys for keys in by_field.values() if len(keys) > 1]
    if len(repeated) < 2 or 2 * sum(map(len, repeated)) <= len(chosen):
        return []
    return [] if any(reading.annotations.values()) else [keys[0] for keys in repeated]
