"""The contract of a reader."""

import os
import pickle
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from tfrecipes.base.errors import Drop, describe
from tfrecipes.contracts.reader import WRAP_THE_IMAGE, Listing, Reader
from tfrecipes.engine.settings import SPLIT_NAME
from tfrecipes.imaging.formats import format_of
from tfrecipes.model.records import example
from tfrecipes.model.records.features import as_feature
from tfrecipes.model.records.record import Record
from tfrecipes.model.sample import Sample
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.testing._common import content, require, workers_copy


def check_reader(reader: Reader, path: str | os.PathLike[str] | None = None) -> None:
    """Check its listing and every sample of a small, sound input: by default, its demo set."""
    copy = workers_copy(reader, "reader")
    optional: Any = reader
    with tempfile.TemporaryDirectory() as temporary:
        if path is None:
            require(hasattr(reader, "write_demo"), "the reader has no write_demo: give a path")
            path = Path(temporary, "demo")
            path.mkdir()
            optional.write_demo(path)
        if hasattr(reader, "detect"):
            require(optional.detect(Input(path)), "detect does not recognise the input")
        listing = _scan(reader, path)
        _check_listing(listing)
        sent = _pickled(list(listing.items))
        again = _scan(reader, path)
        require(_outline(again) == _outline(listing), "two scans gave different listings")
        if Path(path).is_dir():
            moved = _copied(Path(path).absolute(), Path(temporary, "moved"))
            require(
                _outline(_scan(reader, moved)) == _outline(listing),
                "a copy of the input gave other keys or another order: "
                "sort the items, and make their keys relative",
            )
        samples = [_read(reader, item) for item in listing.items]
        # A worker has not run `scan`, and meets the items in any order.
        for item, sample in zip(reversed(sent), reversed(samples), strict=True):
            require(_read(copy, item) == sample, f"{item.key}: two reads gave different samples")


def _scan(reader: Reader, path: str | os.PathLike[str]) -> Listing:
    listing = reader.scan(Input(path))
    require(isinstance(listing, Listing), f"scan returned {type(listing).__name__}, not a Listing")
    return Listing(list(listing.items), listing.labels)


def _check_listing(listing: Listing) -> None:
    require(listing.items, "scan found no items")
    for item in listing.items:
        require(isinstance(item, Item), f"scan listed a {type(item).__name__}, not an Item")
        require(SPLIT_NAME.fullmatch(item.split), f"{item.split!r} cannot name a split")
    key, times = Counter(item.key for item in listing.items).most_common(1)[0]
    require(times == 1, f"keys must be unique, but {times} items have the key {key}")


def _pickled(items: list[Item]) -> list[Item]:
    try:
        return list(pickle.loads(pickle.dumps(items)))
    except Exception as error:
        raise AssertionError(f"the items cannot be pickled: {describe(error)}") from error


def _outline(listing: Listing) -> object:
    return [(item.key, item.split, item.label) for item in listing.items], dict(listing.labels)


def _copied(folder: Path, parent: Path) -> Path:
    """Made in reverse, since some file systems list files in the order of their making."""
    for file in sorted(folder.rglob("*"), reverse=True):
        if file.is_file():
            target = parent / file.relative_to(folder.parent)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    return parent / folder.name


def _read(reader: Reader, item: Item) -> object:
    try:
        sample = reader.read(item)
    except Drop as drop:
        return str(drop)
    if isinstance(sample, Record):
        return content(sample.features)
    if isinstance(sample, bytes):
        require(not format_of(sample), f"read returned the bytes of an image: {WRAP_THE_IMAGE}")
        return content(example.parse(sample))
    require(isinstance(sample, Sample), f"read returned {type(sample).__name__}, not a Sample")
    require(
        item.label in (None, sample.label),
        f"{item.key}: the item has the label {item.label}, but its sample has {sample.label}",
    )
    for key, value in sample.features.items():
        try:
            as_feature(value)
        except TypeError as error:
            raise AssertionError(f"{item.key}: the feature {key}: {error}") from error
    if sample.objects is not None:
        boxes = sample.objects.boxes
        require(
            boxes.shape[1:] == (4,)
            and ((boxes >= 0) & (boxes <= 1)).all()
            and (boxes[:, :2] <= boxes[:, 2:]).all(),
            f"{item.key}: boxes are rows of xmin, ymin, xmax, ymax, from 0 to 1",
        )
    return content(sample)
