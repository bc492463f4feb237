"""Puts the stages of `to_tf` together."""

import logging
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import did_you_mean, printable, some
from tfrecipes.imaging.formats import TENSORFLOW_FORMATS
from tfrecipes.loading.index import Index
from tfrecipes.loading.parsing import ImageSpec, plan_parsing
from tfrecipes.loading.pipeline import parser
from tfrecipes.loading.pipeline.geometry import Geometry
from tfrecipes.loading.pipeline.options import Options
from tfrecipes.loading.pipeline.parser import Example
from tfrecipes.loading.pipeline.source import plain, serialised
from tfrecipes.loading.stats import gather_stats
from tfrecipes.model.records import roles
from tfrecipes.model.records.keys import is_per_object
from tfrecipes.model.records.roles import Role


class Pipeline:
    def __init__(
        self,
        index: Index,
        options: Options,
        keys: Sequence[str] | None,
        channels: int | None,
        decode: bool,
    ) -> None:
        self._index, self._options, self._channels, self._decode = index, options, channels, decode
        self._stats = stats = gather_stats(index.records)
        if stats.read and not stats.examples:
            raise DataError(f"{index.records.source}: its records are not Example messages")
        for key, column in stats.profile.items() if decode else ():
            if others := sorted(set(column.formats) - {*TENSORFLOW_FORMATS, "raw"}):
                hint = "iterate over the Dataset itself, or rewrite it with format=jpeg"
                raise DataError(f"TensorFlow cannot decode the {others[0].upper()} in {key}", hint)
        self._parsing = plan_parsing(stats, channels)
        self._roles = {key: Role.parse(role) for key, (role, _) in stats.roles.items()}
        # With no arguments, a list of images stays as it is stored, as in the code of `inspect`.
        lists_too = options != Options()
        self._images = [
            spec
            for spec in self._parsing.images
            if (lists_too or not spec.is_many) and (decode or spec.is_raw)
        ]
        self._keys = self._supervised_keys() if options.as_supervised else keys
        self._geometry = self._checked_geometry() if options.size else None

    def dataset(self) -> Any:
        options = self._options
        found = serialised(self._index, options)
        # Without a seed, one slow image need not hold up those behind it.
        in_order = not options.shuffle or options.seed is not None
        found = found.map(plain(self._example), tf.data.AUTOTUNE, None if in_order else False)
        if options.batch_size:
            specs = tf.nest.flatten(found.element_spec)
            is_even = all(spec.shape.is_fully_defined() for spec in specs)
            batch = found.batch if is_even else found.ragged_batch
            found = batch(options.batch_size, options.drop_remainder)
        return found.prefetch(tf.data.AUTOTUNE)

    def _example(self, record: Any) -> Any:
        example = parser.parse_features(record, self._parsing)
        stored = dict(example)
        for spec in self._parsing.images:
            if spec in self._images:
                main = example.get(self._images[0].target) if spec != self._images[0] else None
                image = parser.decode_feature(parser.take(example, spec), spec, stored, main)
                wanted = self._channels if spec == self._parsing.images[0] else None
                example[spec.target] = parser.with_channels(image, wanted) if wanted else image
            elif not self._decode:
                example[spec.target] = parser.unwrapped(parser.take(example, spec), spec)
        if not self._decode and self._stats.fields and "image" not in example:
            example["image"] = example.pop(next(iter(self._stats.fields)))  # TensorFlow's or not
        if self._parsing.label:
            example["label"] = example[self._parsing.label]
        if self._geometry and (size := self._options.sides):
            example = self._geometry.resized(example, size)
        for key in set(self._keys or ()) - example.keys():
            raise ConfigError(f"the records have no {key}", did_you_mean(key, example))
        example = example if self._keys is None else {key: example[key] for key in self._keys}
        example = self._evened(example) if self._options.batch_size else example
        return tuple(example.values()) if self._options.as_supervised else example

    def _evened(self, example: Example) -> Example:
        """What has one shape in all the records is given that shape, so that it batches densely."""
        images = {spec.target: spec for spec in self._parsing.images}
        for key, value in example.items():
            column, role = self._stats.profile.get(key), self._roles.get(key, Role(""))
            if key in images:
                if images[key] in self._images and not self._options.size:
                    example[key] = self._of_one_size(value, images[key])
            elif (
                column and value.shape.rank == 1 and not (role.is_per_object or is_per_object(key))
            ):
                example[key] = tf.ensure_shape(value, [column.fixed_length(self._stats.examples)])
        return example

    def _of_one_size(self, image: Any, spec: ImageSpec) -> Any:
        sizes = sorted(set(self._stats.sizes[spec.key]))
        if len(sizes) == 1:
            return tf.ensure_shape(image, [*image.shape[:-3], *sizes[0], image.shape[-1]])
        shown = some((f"{width}×{height}" for height, width in sizes), 2)
        hint = "add size=224, or leave out batch_size and batch them after your own crop"
        raise ConfigError(f"{spec.key} cannot be batched, since its sizes differ: {shown}", hint)

    def _supervised_keys(self) -> list[str]:
        if not self._stats.fields:
            raise ConfigError("as_supervised needs images, and the records have none")
        main = "image" if "image" not in self._stats.profile else next(iter(self._stats.fields))
        if self._parsing.label or "label" in self._stats.profile:
            return [main, self._stats.label_key or "label"]
        masks = [key for key, role in self._roles.items() if role.name == roles.MASK]
        if len(masks) != 1:
            hint = "leave it out, and choose what the model is given with .map"
            raise ConfigError("as_supervised needs a label or one mask in each record", hint)
        return [main, *masks]

    def _checked_geometry(self) -> Geometry:
        if not self._decode or not self._images:
            why = "the records have no images" if self._decode else "decode is False"
            raise ConfigError(f"size cannot be applied, since {why}")
        geometry = Geometry(self._index.records, self._roles, self._images)
        if geometry.refusals and not self._options.as_supervised:
            hint = 'declare it, as in Dataset(..., schema={"boxes": [KEY], "box_order": "xywh"})'
            raise DataError(geometry.refusals[0], hint)
        stale = [k for k in self._stats.unexplained if self._keys is None or k in self._keys]
        if stale and not self._options.as_supervised:
            logging.getLogger("tfrecipes").warning(
                printable(
                    f"size changes the images, but not these features: {', '.join(sorted(stale))}. "
                    'Declare them with Dataset(..., schema={"boxes" or "points" or "keep": [...]})'
                )
            )
        return geometry
