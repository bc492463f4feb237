"""Prepares one record for an exporter, in a worker. Its pixels go into temporary files."""

import functools
import io
import os
import pickle
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import call_plugin
from tfrecipes.base.notes import collecting, note, remark
from tfrecipes.base.text import to_bytes
from tfrecipes.contracts import file_formats as parts
from tfrecipes.contracts.file_formats import ExportedSample, Exporter, ExporterMembers
from tfrecipes.engine.converter import Converter
from tfrecipes.imaging import pillow
from tfrecipes.imaging.formats import Encoding, canonical_format, without_image_extension
from tfrecipes.model.box_faults import BOX_TOLERANCE
from tfrecipes.model.boxes import clip_boxes
from tfrecipes.model.classes import NO_CLASS, Class, stored_classes
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects, as_column
from tfrecipes.model.records.features import as_feature
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.model.sample import Sample, label_list
from tfrecipes.storage import paths
from tfrecipes.storage.item import Item
from tfrecipes.tools.scan import sample_of

MAX_NAME_BYTES = 160  # short enough for a counter and an extension to be added
_LABEL_LISTS = "several labels"  # a part that only `prepare` can read
_DEFAULT_VALUES = (0, b"", b"Unspecified")


class StagedRecord(NamedTuple):
    """A record whose images are saved in temporary files, with its classes and warnings."""

    sample: ExportedSample  # without its labels, which only all the records together can number
    image_class: Class
    object_classes: list[Class]
    parts: set[str]  # the kinds of annotation that it has
    files: int  # how many images were saved
    notes: list[str]


def safe_name(name: str, max_bytes: int = MAX_NAME_BYTES) -> str:
    """Return a file name that is not hidden, and cannot lead out of its folder. It may be empty."""
    plain = re.sub(r'[/\\:*?"<>|\x00-\x1f\x7f-\x9f]', "_", name).strip(". ")
    return to_bytes(plain)[-max_bytes:].decode("utf-8", "ignore").strip(". ")


@functools.lru_cache(1)
def _load_exporter(exporter: bytes) -> tuple[Exporter, ExporterMembers]:
    instance = pickle.loads(exporter)
    return instance, ExporterMembers.of(instance)


def prepare_record(
    pickled: bytes, plugin: str, folder: str, converter: Converter, item: Item
) -> StagedRecord:
    """Save a record's images in `folder`, and return their paths and its annotations.

    `pickled` is the exporter, and `plugin` names it in messages.
    """
    exporter, optional = _load_exporter(pickled)
    record = converter.read_record(item)
    with collecting() as notes:
        sample = sample_of(converter, record)
        if exporter.holds is None:
            notes.clear()  # this exporter writes every feature, even those with no role
        name = safe_name(paths.name((sample.name or "").replace("\\", "/")))
        stem = without_image_extension(name)
        saved: list[Path] = []

        def save(image: Image) -> Path:
            saved.append(_save_image(image, folder, name[len(stem) :]))
            return saved[-1]

        image, holds = save(sample.image), exporter.holds or ()
        present = set() if exporter.holds is None else set(_annotation_kinds(sample, holds))
        sample = _normalise_annotations(sample, holds)
        prepared = None
        if optional.prepare:
            prepared = call_plugin(plugin, optional.prepare, sample, record.features, save)
    image_class = _stored_class(sample.label, sample.text)
    objects = sample.objects if parts.BOXES in holds else None
    exported = ExportedSample(
        split=safe_name(item.split),
        name=stem,
        image=image,
        size=sample.image.size,
        channels=sample.image.channels,
        label=None,
        objects=None if objects is None else replace(objects, masks=None),
        prepared=prepared,
    )
    return StagedRecord(
        sample=exported,
        image_class=image_class if parts.LABEL in holds else NO_CLASS,
        object_classes=_object_classes(objects, image_class) if objects else [],
        parts=present,
        files=len(saved),
        notes=notes,
    )


def _save_image(image: Image, folder: str, extension: str) -> Path:
    """Save an encoded image byte for byte, or raw pixels in a format that loses nothing."""
    if image.format != "raw" and not image.changed:
        data, kind = image.data, image.format
    elif (pixels := image.pixels()).dtype in (np.uint8, np.uint16) and image.channels <= 4:
        data, kind = pillow.encode(pixels, Encoding("png", png_level=6)), "png"
    else:
        remark("pixels that PNG cannot hold were written as .npy")
        np.save(stream := io.BytesIO(), pixels)
        data, kind = stream.getvalue(), "npy"
    if canonical_format(extension) != kind:
        extension = ".jpg" if kind == "jpeg" else f".{kind}"
    path = Path(folder, os.urandom(12).hex() + extension)
    path.write_bytes(data)
    return path


def _normalise_annotations(sample: Sample, holds: Collection[str]) -> Sample:
    """Return the sample as labelling tools expect it: upright, with boxes inside the image."""
    if sample.objects and parts.BOXES in holds:
        boxes, valid = clip_boxes(sample.objects.boxes, tolerance=BOX_TOLERANCE)
        columns = {name: as_column(name, v) for name, v in sample.objects.columns.items()}
        objects = replace(sample.objects, boxes=boxes, columns=columns)
        if not valid.all():
            objects = objects.select(np.flatnonzero(valid).tolist())
        sample = sample.replace(objects=objects)
    # In a record, coordinates refer to the stored pixels. Labelling tools show the image upright.
    orientation = sample.image.header.orientation
    if orientation != 1 and (parts.BOXES in holds or parts.MASK in holds):
        remark("an image has an EXIF orientation, so its annotations were turned to match")
        sample = sample.turn(orientation)
    return sample


def _stored_class(label: int | None, text: str | None) -> Class:
    """Return the class to export. Unlike in `classes_of`, a text counts beside a label of -1."""
    return Class(None if label is None or label < 0 else int(label), text or None)


def _object_classes(objects: Objects, image_class: Class) -> list[Class]:
    """Return the class of each object. One that has none takes the image's."""
    classes = [_stored_class(label, text) for label, text in stored_classes(objects)]
    if NO_CLASS in classes and image_class == NO_CLASS:
        note("a box has no class, and was called object")
        image_class = Class(None, "object")
    # ImageNet's boxes have the image's number, and only the image has its name.
    return [image_class if c in (NO_CLASS, (image_class.number, None)) else c for c in classes]


def _annotation_kinds(sample: Sample, holds: Collection[str]) -> Iterator[str]:
    """Yield the name of each kind of annotation that the sample has, as exporters name them."""
    if _stored_class(sample.label, sample.text) != NO_CLASS:
        yield parts.LABEL
    if sample.masks:
        yield parts.MASK
        yield from list(sample.masks)[1:]
    yield from (*sample.points, *sample.others)
    yield from (key for key, more in sample.more_objects.items() if len(more))
    has_list = label_list(sample) is not None and sample.label_keys[0] not in holds
    label_keys = sample.label_keys if has_list else ()
    if label_keys and sample.labels:
        yield _LABEL_LISTS
    for key, value in sample.features.items():
        if key in label_keys or (key == CAPTION and as_feature(value) == [b""]):
            continue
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
    if objects.masks:
        yield parts.OBJECT_MASKS
    if objects.areas is not None:
        yield parts.AREA
    yield from (parts.KEYPOINTS if name == "keypoint" else name for name in objects.points)
    covered = {"label", "text"}
    if "keypoint" in objects.points:
        covered |= {"keypoint/visibility", "keypoint/num", "keypoint/text"}
    for name in objects.columns.keys() - covered:
        if any(v not in _DEFAULT_VALUES for v in as_column(name, objects.columns[name]) or ()):
            yield name
