"""A worker's part: one record's pixels go into temporary files, and the rest comes back."""

import functools
import io
import os
import pickle
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError, Error, describe
from tfrecipes.base.notes import collecting, note
from tfrecipes.base.text import to_bytes, to_text
from tfrecipes.contracts import file_formats as parts
from tfrecipes.contracts.file_formats import ExportedSample, Exporter, ExporterMembers
from tfrecipes.engine.converter import Converter
from tfrecipes.imaging import pillow
from tfrecipes.imaging.formats import SUFFIXES, Encoding, canonical
from tfrecipes.model.boxes import clip_boxes
from tfrecipes.model.classes import NO_CLASS, StoredClass
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects, as_column
from tfrecipes.model.records.features import Bytes, Ints, as_feature
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.item import Item
from tfrecipes.tools.extract.names import safe

_SLACK = 1e-5  # float32 rounding takes a box this far past the edge
_SAYS_NOTHING = (0, b"", b"Unspecified")


class Staged(NamedTuple):
    sample: ExportedSample  # without its labels, which only all the records together can number
    own_class: StoredClass
    object_classes: list[StoredClass]
    parts: set[str]
    files: int
    notes: list[str]


@functools.lru_cache(1)
def _unpickled(exporter: bytes) -> tuple[Exporter, ExporterMembers]:
    instance = pickle.loads(exporter)
    return instance, ExporterMembers.of(instance)


def stage(pickled: bytes, folder: str, converter: Converter, item: Item) -> Staged:
    exporter, optional = _unpickled(pickled)
    features = converter.read_record(item).features
    with collecting() as notes:
        sample = converter.job.schema.instance.read(dict(features))
        if exporter.holds is None:
            notes.clear()  # what the schema could not place is written all the same
        name = safe(paths.name((sample.name or "").replace("\\", "/")))
        stem = name.rpartition(".")[0] if paths.suffix(name) in SUFFIXES else name
        saved: list[Path] = []

        def save(image: Image) -> Path:
            saved.append(_write(image, folder, name[len(stem) :]))
            return saved[-1]

        image, holds = save(sample.image), exporter.holds or ()
        found = set() if exporter.holds is None else set(_parts_of(sample, holds))
        sample = _as_tools_expect(sample, holds)
        try:
            prepared = optional.prepare and optional.prepare(sample, features, save)
        except (Error, OSError, MemoryError):
            raise
        except Exception as error:
            raise DataError(
                f"the exporter failed: {describe(error)}", "--debug shows where"
            ) from error
    own = _stored_class(sample.label, sample.text)
    objects = sample.objects if parts.BOXES in holds else None
    exported = ExportedSample(
        safe(item.split),
        stem,
        image,
        sample.image.size,
        sample.image.channels,
        None,
        None if objects is None else replace(objects, masks=None),
        prepared,
    )
    classes = _object_classes(objects, own) if objects else []
    own = own if parts.LABEL in holds else NO_CLASS
    return Staged(exported, own, classes, found, len(saved), notes)


def _write(image: Image, folder: str, ending: str) -> Path:
    """Encoded images byte for byte; raw pixels in a format that loses nothing."""
    if image.format != "raw" and not image.changed:
        data, kind = image.data, image.format
    elif (pixels := image.pixels()).dtype in (np.uint8, np.uint16) and image.channels <= 4:
        data, kind = pillow.encode(pixels, Encoding("png", png_level=6)), "png"
    else:
        note("pixels that PNG cannot hold were written as .npy")
        np.save(stream := io.BytesIO(), pixels)
        data, kind = stream.getvalue(), "npy"
    if canonical(ending) != kind:
        ending = ".jpg" if kind == "jpeg" else f".{kind}"
    path = Path(folder, os.urandom(12).hex() + ending)
    path.write_bytes(data)
    return path


def _as_tools_expect(sample: Sample, holds: Collection[str]) -> Sample:
    if sample.objects and parts.BOXES in holds:
        boxes, valid = clip_boxes(sample.objects.boxes, tolerance=_SLACK)
        columns = {name: as_column(name, v) for name, v in sample.objects.columns.items()}
        objects = replace(sample.objects, boxes=boxes, columns=columns)
        if not valid.all():
            objects = objects.select(np.flatnonzero(valid).tolist())
        sample = sample.replace(objects=objects)
    # In a record, coordinates refer to the stored pixels. Labelling tools show the image upright.
    orientation = sample.image.header.orientation
    if orientation != 1 and (parts.BOXES in holds or parts.MASK in holds):
        note("an image has an EXIF orientation, so its annotations were turned to match")
        sample = sample.turn(orientation)
    return sample


def _stored_class(label: int | None, text: str | None) -> StoredClass:
    return None if label is None or label < 0 else int(label), text or None


def _object_classes(objects: Objects, of_image: StoredClass) -> list[StoredClass]:
    def values(name: str, kind: type) -> list[Any]:
        found: list[Any] = objects.columns.get(name) or []
        fits = len(found) == len(objects) and type(found) is kind
        return found if fits else [None] * len(objects)

    texts = (text and to_text(text) for text in values("text", Bytes))
    classes = list(map(_stored_class, values("label", Ints), texts))
    if NO_CLASS in classes and of_image == NO_CLASS:
        note("a box has no class, and was called object")
        of_image = None, "object"
    # ImageNet's boxes have the image's number, and only the image has its name.
    return [of_image if c in (NO_CLASS, (of_image[0], None)) else c for c in classes]


def _parts_of(sample: Sample, holds: Collection[str]) -> Iterator[str]:
    if _stored_class(sample.label, sample.text) != NO_CLASS:
        yield parts.LABEL
    yield from [parts.MASK, *list(sample.masks)[1:]] if sample.masks else ()
    yield from (*sample.points, *sample.others)
    yield from (key for key, more in sample.more_objects.items() if len(more))
    for key, value in sample.features.items():
        if (feature := as_feature(value)) and not key.endswith("source_id"):
            yield key
        elif feature and feature != [to_bytes(sample.name or "")]:
            yield key.removeprefix("image/")
    if (objects := sample.objects) is None:
        return
    if len(objects) or parts.BOXES in holds:  # an empty list can be held, but is no loss
        yield parts.BOXES
    if not len(objects):
        return
    yield from [parts.OBJECT_MASKS] if objects.masks else ()
    yield from [parts.AREA] if objects.areas is not None else ()
    yield from (parts.KEYPOINTS if name == "keypoint" else name for name in objects.points)
    own = {"label", "text"}
    if "keypoint" in objects.points:
        own |= {"keypoint/visibility", "keypoint/num", "keypoint/text"}
    for name in objects.columns.keys() - own:
        if any(v not in _SAYS_NOTHING for v in as_column(name, objects.columns[name]) or ()):
            yield name
