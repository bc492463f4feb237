"""Turns records into examples for a `Dataset` and its streams, in any process."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError, call_plugin, result_or_error
from tfrecipes.builtin.schemas import writing
from tfrecipes.builtin.schemas.images import update_metadata
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.builtin.schemas.reading import RecordOrigin, read_images
from tfrecipes.contracts.conversion import Codec, Schema, with_formats_of
from tfrecipes.loading.examples import ExampleBuilder, ExampleDict
from tfrecipes.model.boxes import BoxOrder, corner_scale, from_corners
from tfrecipes.model.classes import UNLABELLED, ClassMap, stored_classes
from tfrecipes.model.images.image import Image
from tfrecipes.model.records import roles
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Features, as_feature
from tfrecipes.model.records.keys import is_per_object
from tfrecipes.model.records.roles import Role
from tfrecipes.model.sample import Sample, map_images
from tfrecipes.stored.dataset import StoredDataset, read_sample

Augment = Callable[[Sample], Sample]

_BOX_KEYS = ("boxes", "labels")
_SIZE_ROLES = ("height", "width", "pixels", "shape", "planes", "size")


class Decoder:
    """Applies a dataset's schema, codec, `boxes` and `transform` to its records."""

    def __init__(
        self,
        dataset: StoredDataset,
        builder: ExampleBuilder,
        codec: Codec | None,
        boxes: BoxOrder | None,
        transform: Callable[[ExampleDict], Any] | None,
    ) -> None:
        schema = dataset.schema
        self.builder, self.transform = builder, transform
        self._schema, self._codec, self._box_order = schema, codec, boxes
        self._schema_name = dataset.schema_name
        self._class_numbers = ClassMap(dataset.sidecars().labels).numbers_by_name()
        self._roles = {key: Role.parse(role) for key, role in dataset.feature_roles().items()}
        if isinstance(schema, Auto):
            self._roles |= schema.layouts.roles
            has_boxes = schema.boxes or any(r.name == roles.BOX for r in self._roles.values())
            if boxes and not has_boxes:
                hint = 'declare them, as in schema={"boxes": [KEY], "box_order": "xywh"}'
                raise ConfigError(f"{dataset.source} has no boxes that were recognised", hint)
        self._box_keys = [key for key in _BOX_KEYS if key in (builder.keys or ())] or _BOX_KEYS
        if boxes and builder.keys is not None:
            self.builder = copy(builder)
            self.builder.keys = [key for key in builder.keys if key not in _BOX_KEYS]

    @property
    def image_key(self) -> str:
        """The main image's key in an example: `image`, unless another feature has that name."""
        role = self._roles.get("image")
        if role is None or role.name == roles.IMAGE or not isinstance(self._schema, Auto):
            return "image"
        return next((key for key, role in self._roles.items() if role.name == roles.IMAGE), "image")

    @property
    def mask_keys(self) -> list[str]:
        """The keys of the masks that cover a whole image."""
        return [key for key, role in self._roles.items() if role.name == roles.MASK]

    def is_ragged(self, key: str) -> bool:
        """Return whether a key may have any number of values, and so is never stacked."""
        if self._box_order and key in _BOX_KEYS:
            return True
        if key == "label" and any(role.name == roles.LABELS for role in self._roles.values()):
            return not self.builder.multi_hot
        return is_per_object(key) or (key in self._roles and self._roles[key].is_list)

    def example(self, record: Record | DataError) -> ExampleDict:
        """Return a record's dict. Raises `DataError` if the record is damaged."""
        if self._codec is None:
            return self._prepare(record, None)()
        with with_formats_of(self._codec):
            return self._prepare(record, None)()

    def examples(
        self, records: Sequence[Record | DataError], augments: Sequence[Augment | None]
    ) -> list[ExampleDict | DataError]:
        """Return each record's dict after a change of its geometry, or else its error.

        All are parsed before any is decoded, which keeps each step in the processor's caches.
        """
        with with_formats_of(self._codec):
            pairs = zip(records, augments, strict=True)
            prepared = [result_or_error((DataError,), self._prepare, *pair) for pair in pairs]
            return [
                p if isinstance(p, DataError) else result_or_error((DataError,), p)
                for p in prepared
            ]

    def transformed(self, example: ExampleDict) -> Any:
        """Return what the dataset's `transform` makes of an example."""
        return example if self.transform is None else self.transform(example)

    def _prepare(
        self, record: Record | DataError, augment: Augment | None
    ) -> Callable[[], ExampleDict]:
        """Parse and augment a record, and return a function that decodes it into its dict."""
        if isinstance(record, DataError):
            raise record
        features, schema, builder = record.features, self._schema, self.builder
        if isinstance(schema, Auto) and not self._box_order:
            if augment is None:
                return partial(builder.from_features, features, schema)
            layout = schema.layouts.of(features)
            if len(layout.images) == 1 and not self._wants_annotations(layout):
                # The usual case in classification, which is spared the parsing of a whole sample.
                field, unpacked = read_images(features, layout, {})[0]
                images = unpacked.images
                if len(images) == 1:
                    fields = [(field, [augment(Sample(images[0])).image])]
                    return partial(builder.from_fields, features, layout, fields)
        sample = read_sample(record, schema, self._schema_name)
        sample = augment(sample) if augment else sample
        boxes = self._boxes(sample, self._box_order) if self._box_order else {}
        if isinstance(origin := sample.origin, RecordOrigin) and isinstance(schema, Auto):
            by_key = origin.images_in(sample)
            if sample.is_moved and self._wants_annotations(origin.layout):
                features = _moved_features(sample, origin)
            fields = [(read.field, by_key.get(read.field.key, [])) for read in origin.fields]
            return lambda: builder.from_fields(features, origin.layout, fields) | boxes
        if sample.is_moved:
            features = call_plugin(self._schema_name, _rewritten_features, sample, features, schema)
        return lambda: builder.from_sample(features, sample) | boxes

    def _wants_annotations(self, layout: Layout) -> bool:
        """Return whether any feature is wanted that may depend on the geometry."""
        if self.builder.keys is None:
            return True
        unmoved = {*layout.kept, *layout.scalars.values(), *layout.label_keys.values()}
        unmoved.update(field.key for field in layout.images)
        return any(key in layout.roles and key not in unmoved for key in self.builder.keys)

    def _boxes(self, sample: Sample, order: BoxOrder) -> ExampleDict:
        """Return the sample's boxes in pixels, and their class numbers."""
        objects = sample.objects
        if objects is None and isinstance(origin := sample.origin, RecordOrigin):
            for key, fault in origin.faults.items():
                if self.is_ragged(key):
                    raise fault
        corners = np.zeros((0, 4)) if objects is None else np.reshape(objects.boxes, (-1, 4))
        classes = stored_classes(objects) if objects else []
        labels = [
            self._class_numbers.get(name or "", UNLABELLED) if label is None else label
            for label, name in classes
        ]
        boxes = from_corners(corners * corner_scale(sample.image.size), order)
        values = {"boxes": boxes.astype(np.float32), "labels": np.array(labels, np.int64)}
        return {key: values[key] for key in self._box_keys}


def _moved_features(sample: Sample, origin: RecordOrigin) -> Features:
    """Return a record's features with its annotations and stated sizes as they are in `sample`."""
    writing.check_stale_record_features(sample, origin)
    builder = writing.RecordBuilder(Auto.default_keys)
    if origin.coordinates:
        sample = writing.with_coordinates_stored(sample, origin)
        builder.features |= {mixed.key: sample.features[mixed.key] for mixed in origin.coordinates}
    writing.rewrite_annotations(origin.parts(sample), origin, builder)
    features, images = origin.features | builder.features, origin.images_in(sample)
    for field, before, metadata_keys in origin.fields:
        if before.images and images.get(field.key):
            sizes = {role: key for role, key in metadata_keys.items() if role in _SIZE_ROLES}
            update_metadata(field, sizes, before, images[field.key], features)
    return {key: features[key] for key in origin.features}


def _rewritten_features(sample: Sample, features: Features, schema: Schema) -> Features:
    """Return a record's features as a plugin's schema writes them for `sample`."""

    def with_stored_bytes(image: Image) -> Image:  # `write` takes only images that are encoded
        header = image.header._replace(height=image.size[0], width=image.size[1])
        return image._replace(header=header, steps=())

    written = schema.write(map_images(sample, with_stored_bytes))
    return {key: as_feature(written[key]) if key in written else features[key] for key in features}
