"""Checks for the plugins that make and change samples: readers, transforms and schemas."""

import os
import pickle
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from tfrecipes.base.errors import DataError, Drop, describe
from tfrecipes.contracts.conversion import (
    WRAP_THE_IMAGE,
    Listing,
    Reader,
    ReaderMembers,
    Schema,
    SchemaMembers,
    Transform,
    fit_schema,
)
from tfrecipes.engine.settings import SPLIT_NAME
from tfrecipes.imaging.formats import Pixels, Size, format_of
from tfrecipes.model.images.image import Image
from tfrecipes.model.records import example
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Bytes, Features, Floats, Ints, as_feature
from tfrecipes.model.sample import Sample, map_images, relabelled
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.testing._common import (
    check_and_copy,
    comparable,
    patch_sample,
    pillow_encode,
    require,
)


def check_reader(reader: Reader, path: str | os.PathLike[str] | None = None) -> None:
    """Check a reader's listing and every sample of a small, valid input.

    `path` is that input, by default the reader's demo set. It checks `detect`, that keys are unique
    and items pickle, that a copy of the input gives the same listing, that samples are the same in
    any order, and that their features and boxes are valid. Raises `AssertionError` at the first
    broken promise.
    """
    copy = check_and_copy(reader, "reader")
    optional = ReaderMembers.of(reader)
    with tempfile.TemporaryDirectory() as temporary:
        if path is None:
            if optional.write_demo is None:
                raise AssertionError("the reader has no write_demo: give a path")
            path = Path(temporary, "demo")
            path.mkdir()
            optional.write_demo(path)
        if optional.detect:
            require(optional.detect(Input(path)), "detect does not recognise the input")
        listing = _scan(reader, path)
        _check_listing(listing)
        sent = _pickle_round_trip(list(listing.items))
        again = _scan(reader, path)
        require(
            _keys_and_labels(again) == _keys_and_labels(listing),
            "two scans gave different listings",
        )
        if Path(path).is_dir():
            moved = _copy_in_reverse(Path(path).absolute(), Path(temporary, "moved"))
            require(
                _keys_and_labels(_scan(reader, moved)) == _keys_and_labels(listing),
                "a copy of the input gave other keys or another order: "
                "sort the items, and make their keys relative",
            )
        samples = [_read_item(reader, item) for item in listing.items]
        # A worker has not run `scan`, and meets the items in any order.
        for item, sample in zip(reversed(sent), reversed(samples), strict=True):
            require(
                _read_item(copy, item) == sample, f"{item.key}: two reads gave different samples"
            )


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


def _pickle_round_trip(items: list[Item]) -> list[Item]:
    try:
        return list(pickle.loads(pickle.dumps(items)))
    except Exception as error:
        raise AssertionError(f"the items cannot be pickled: {describe(error)}") from error


def _keys_and_labels(listing: Listing) -> object:
    return [(item.key, item.split, item.label) for item in listing.items], dict(listing.labels)


def _copy_in_reverse(folder: Path, parent: Path) -> Path:
    """Copy a folder in reverse name order, since some file systems list in creation order."""
    for file in sorted(folder.rglob("*"), reverse=True):
        if file.is_file():
            target = parent / file.relative_to(folder.parent)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    return parent / folder.name


def _read_item(reader: Reader, item: Item) -> object:
    """Check an item's sample, and return its content in a comparable form."""
    try:
        sample = reader.read(item)
    except Drop as drop:
        return str(drop)
    if isinstance(sample, Record):
        return comparable(sample.features)
    if isinstance(sample, bytes):
        require(not format_of(sample), f"read returned the bytes of an image: {WRAP_THE_IMAGE}")
        return comparable(example.parse(sample))
    require(isinstance(sample, Sample), f"read returned {type(sample).__name__}, not a Sample")
    require(
        item.label in (None, sample.label, *sample.labels),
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
    return comparable(sample)


_SEEDS = range(16)
_BLUR = 2  # pixels on each side of an edge that resampling may blend


def check_transform(transform: Transform, *, size: Size = (240, 320)) -> None:
    """Check that a transform is deterministic, takes any image, and moves annotations with it.

    It runs on a patch in an image of `size`, which at least one of 16 seeds must leave visible, and
    on grey, RGBA and one-pixel images. Boxes, masks and points must follow the patch, and the
    argument must stay unchanged. If it returns a list, each sample is checked, and must have a name
    of its own. Raises `AssertionError` at the first broken promise.
    """
    copy = check_and_copy(transform, "transform")
    sample = patch_sample(size)
    before = comparable(sample)
    results = [_apply(transform, sample, seed) for seed in _SEEDS]
    require(comparable(sample) == before, "it changed its argument: return a new sample")
    for seed in reversed(_SEEDS):  # in another order, as workers meet samples in any
        require(
            comparable(_apply(copy, sample, seed)) == comparable(results[seed]),
            "the same sample and seed gave two results: take all randomness from rng",
        )
    checked = [_check_annotations(result) for samples in results for result in samples]
    for samples in results:
        names = [result.name for result in samples]
        require(len({*names}) == len(names), "it gave several samples one name: add to sample.name")
    require(any(checked), f"nothing of a {size} image was left to check: give another size")
    for shape in ((1, 1, 3), (*size, 1), (*size, 4), (3, 200, 3)):
        try:
            result = _apply(copy, Sample(Image.from_array(np.full(shape, 99, np.uint8))), 0)
            comparable(result)  # decodes, which applies the lazy geometry
        except DataError:
            continue
        except Exception as error:
            message = f"it fails on a bare image of shape {shape}: {describe(error)}"
            raise AssertionError(message) from error


def _apply(transform: Transform, sample: Sample, seed: int) -> list[Sample]:
    """Return the samples that the transform makes, which are none if it drops this one."""
    try:
        result = transform(sample, np.random.default_rng(seed))
    except Drop:
        return []
    results = list(result) if isinstance(result, list | tuple) else [result]
    for one in results:
        require(isinstance(one, Sample), f"it returned {type(one).__name__}, not a Sample")
    return results


def _check_annotations(sample: Sample) -> bool:
    """Check that the annotations lie on the patch. Return False if too little of it is left."""
    objects = sample.objects
    if objects is None or "mask" not in sample.masks or "centre" not in sample.points:
        raise AssertionError("it lost boxes, masks or points: start from sample.replace")
    if not len(objects):
        return False
    height, width = sample.image.size
    scale = np.array([width, height] * 2)
    box = objects.boxes[0] * scale
    if min(box[2:] - box[:2]) < 4 * _BLUR:
        return False
    advice = "did not follow the pixels: move them with sample.resize, crop or turn"
    require(_box_matches_patch(sample.image.pixels(), box), f"boxes {advice}")
    require(objects.masks, "it lost the masks of the objects")
    for mask in (sample.masks["mask"], *(objects.masks or ())[:1]):
        rows, columns = np.nonzero(mask.pixels()[..., 0] == 1)
        require(mask.size == sample.image.size and len(rows), f"masks {advice}")
        extent = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        require(np.abs(extent - box).max() <= _BLUR, f"masks {advice}")
    point = sample.points["centre"][0] * scale[:2]
    cropped_out = (point < 0).any() or (point > scale[:2]).any()
    require(cropped_out or ((box[:2] <= point) & (point <= box[2:])).all(), f"points {advice}")
    return True


def _box_matches_patch(pixels: Pixels, box: Pixels) -> bool:
    """Return whether the box holds one colour and is surrounded by another."""
    rows, columns = np.mgrid[0 : pixels.shape[0], 0 : pixels.shape[1]] + 0.5
    beyond = np.max([box[0] - columns, box[1] - rows, columns - box[2], rows - box[3]], axis=0)
    inside = pixels[beyond < -_BLUR].astype(float)
    ring = pixels[(beyond > _BLUR) & (beyond < 3 * _BLUR)].astype(float)
    if not len(ring):  # the patch fills the image
        return True
    patch, ground = np.median(inside, axis=0), np.median(ring, axis=0)

    def share_of_patch(colours: Pixels) -> float:
        nearer = np.abs(colours - patch).sum(axis=1) < np.abs(colours - ground).sum(axis=1)
        return float(nearer.mean())

    return share_of_patch(inside) > 0.8 and share_of_patch(ring) < 0.1


_UNKNOWN_FEATURES: Features = {
    "unknown/ints": Ints([-7, 2**40]),
    "unknown/floats": Floats([1.0]),
    "unknown/bytes": Bytes([b"\xff\x00", b""]),
    "unknown/empty": Floats(),
}


def check_schema(schema: Schema) -> None:
    """Check that a schema reads what it writes, and keeps the features that it does not know.

    The image, the label and any boxes that it reads must survive a round trip, and a crop must
    leave no stale feature. Raises `AssertionError` at the first broken promise.
    """
    copy = check_and_copy(schema, "schema")
    sample = _with_encoded_images(schema, patch_sample((40, 60)).replace(points={}))
    record = _write_record(schema, sample)
    require(not _differing_keys(record, _write_record(copy, sample)), "one sample gave two records")

    back = _read_record(copy, record)
    require(
        comparable(back.image) == comparable(sample.image), "the image did not survive a round trip"
    )
    require(back.label == sample.label, f"the label {sample.label} came back as {back.label}")
    if back.objects is not None and sample.objects is not None:
        same = len(back.objects) == 1 and np.allclose(back.objects.boxes, sample.objects.boxes)
        require(same, "the boxes did not survive a round trip: they are xmin, ymin, xmax, ymax")

    fitted = check_and_copy(fit_schema(schema, {}, lambda: [record]), "schema")
    again = _read_record(fitted, record)
    require(
        comparable(again.image) == comparable(back.image), "it reads another image once adapted"
    )
    if feature_roles := SchemaMembers.of(schema).feature_roles:
        unwritten = feature_roles(sample, record).keys() - record.keys()
        require(
            not unwritten,
            f"feature_roles names features that were not written: {sorted(unwritten)}",
        )

    carried = _write_record(schema, sample.replace(features=_UNKNOWN_FEATURES))
    lost = _differing_keys(_UNKNOWN_FEATURES, carried)
    require(not lost, f"write lost or changed these of sample.features: {lost}")
    lost = _differing_keys(carried, _write_record(copy, _read_record(copy, carried)))
    require(not lost, f"reading and writing a record lost or changed these features: {lost}")

    def cropped(whole: Sample) -> Sample:
        return _with_encoded_images(schema, whole.crop(2, 4, (30, 50)))

    stale = _differing_keys(
        _write_record(schema, cropped(sample)), _write_record(copy, cropped(back))
    )
    require(not stale, f"after a crop, these features still describe the old image: {stale}")


def _with_encoded_images(schema: Schema, sample: Sample) -> Sample:
    """Return the sample with its images as they reach a schema's `write`."""

    def store(image: Image) -> Image:
        if SchemaMembers.of(schema).default_format == "raw" and not image.is_mask:
            return Image.from_array(image.pixels())
        return Image.from_bytes(pillow_encode(image.pixels(), "png"), mask=image.is_mask)

    return map_images(sample, store)


def _read_record(schema: Schema, record: Features) -> Sample:
    """Read a record, and undo the offset that `write` adds to its labels."""
    sample = schema.read(dict(record))
    require(isinstance(sample, Sample), f"read returned {type(sample).__name__}, not a Sample")
    return relabelled(sample, -SchemaMembers.of(schema).label_offset)


def _write_record(schema: Schema, sample: Sample) -> Features:
    """Return a sample's features as they are after being serialised and parsed."""
    features = {key: as_feature(value) for key, value in schema.write(sample).items()}
    return example.parse(example.serialize(features))


def _differing_keys(expected: Features, actual: Features) -> str:
    """Return the keys of `expected` that `actual` lacks or has changed, joined by commas."""

    def same(one: object, other: object) -> bool:
        if type(one) is Floats and type(other) is Floats:  # rounded to 32 bits at each step
            return len(one) == len(other) and np.allclose(one, other, atol=1e-6)
        return type(one) is type(other) and one == other

    return ", ".join(key for key, value in expected.items() if not same(value, actual.get(key)))
