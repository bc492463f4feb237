"""Builds the `tf.data` pipeline of `Dataset.to_tf`: read, shuffle, parse and batch."""

import logging
from typing import Any

import numpy as np
import tensorflow as tf

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import did_you_mean, first_few, printable
from tfrecipes.config.containers import container_name
from tfrecipes.imaging.formats import TENSORFLOW_FORMATS
from tfrecipes.loading import tf_ops
from tfrecipes.loading.examples import ExampleBuilder, ExampleDict
from tfrecipes.loading.index import Index, RecordRange
from tfrecipes.loading.options import Options
from tfrecipes.loading.parsing import ImageSpec, needs_python, plan_parsing, tf_compression
from tfrecipes.loading.stats import gather_stats
from tfrecipes.model.manifest import TFRECORD
from tfrecipes.model.records import roles
from tfrecipes.model.records.keys import is_per_object
from tfrecipes.model.records.roles import Role
from tfrecipes.storage import paths

_BUFFER_BYTES, _BUFFER_RECORDS = 2**28, 100_000  # what shuffle=True holds at most
_OPEN_FILES = 16
_CHUNK_BYTES, _CHUNK_RECORDS = 2**22, 256

# AutoGraph has nothing to convert here, and is slow to find that out.
_no_autograph = tf.autograph.experimental.do_not_convert


class TfPipeline:
    """Builds a `tf.data.Dataset` that yields the same examples as `ExampleBuilder`."""

    def __init__(self, index: Index, options: Options, builder: ExampleBuilder) -> None:
        keys, channels, decode = builder.keys, builder.channels, builder.decode
        self._index, self._options, self._channels, self._decode = index, options, channels, decode
        self._multi_hot = builder.multi_hot
        self._stats = stats = gather_stats(index.dataset)
        if stats.read and not stats.examples:
            raise DataError(f"{index.dataset.source}: its records are not Example messages")
        if decode:
            for key, column in stats.profile.items():
                hint = "iterate over the Dataset itself, or rewrite it with format=jpeg"
                if key in stats.fields and needs_python(key, stats):
                    hint = "iterate over the Dataset itself, or rewrite it with output_schema=auto"
                    raise DataError(f"to_tf() cannot unpack the images in {key}", hint)
                if others := sorted(set(column.formats) - {*TENSORFLOW_FORMATS, "raw"}):
                    message = f"TensorFlow cannot decode the {others[0].upper()} in {key}"
                    raise DataError(message, hint)
        self._plan = plan_parsing(stats, channels)
        self._roles = {key: Role.parse(role) for key, role in stats.roles.items()}
        # With no arguments, a list of images stays as it is stored, as in the code of `inspect`.
        decodes_lists = options != Options()
        self._images = [
            spec
            for spec in self._plan.images
            if (decodes_lists or not spec.is_many) and (decode or spec.is_raw)
        ]
        self._keys = self._supervised_keys() if options.as_supervised else keys
        self._resizer = self._checked_resizer() if options.size else None

    def build(self) -> Any:
        """Return the `tf.data.Dataset`."""
        options = self._options
        examples = _serialised_records(self._index, options)
        # Without a seed, one slow image need not hold up those behind it.
        in_order = not options.shuffle or options.shuffle_seed is not None
        examples = examples.map(
            _no_autograph(self._parse), tf.data.AUTOTUNE, deterministic=in_order
        )
        if options.batch_size:
            specs = tf.nest.flatten(examples.element_spec)
            has_static_shapes = all(spec.shape.is_fully_defined() for spec in specs)
            batch = examples.batch if has_static_shapes else examples.ragged_batch
            examples = batch(options.batch_size, options.drop_remainder)
        return examples.prefetch(tf.data.AUTOTUNE).with_options(_distribution_options(options))

    def _parse(self, record: Any) -> Any:
        """Parse, decode and resize a serialised record into a dict, or a supervised pair."""
        example = tf_ops.parse_features(record, self._plan)
        stored = dict(example)
        for spec in self._plan.images:
            if spec in self._images:
                main = example.get(self._images[0].target) if spec != self._images[0] else None
                image = tf_ops.decode_feature(tf_ops.pop_stored(example, spec), spec, stored, main)
                wanted = self._channels if spec == self._plan.images[0] else None
                example[spec.target] = tf_ops.with_channels(image, wanted) if wanted else image
            elif not self._decode:
                example[spec.target] = tf_ops.decode_base64(tf_ops.pop_stored(example, spec), spec)
        if not self._decode and self._stats.fields and "image" not in example:
            example["image"] = example.pop(next(iter(self._stats.fields)))  # TensorFlow's or not
        if self._plan.label:
            example["label"] = example[self._plan.label]
        if self._multi_hot and (key := self._stats.label_key):
            example["label"] = tf_ops.multi_hot(stored[key], self._multi_hot)
        if self._resizer and (size := self._options.sides):
            example = self._resizer.resize(example, size)
        if missing := [key for key in self._keys or () if key not in example]:
            key = missing[0]
            raise ConfigError(f"the records have no {key}", did_you_mean(key, example))
        example = example if self._keys is None else {key: example[key] for key in self._keys}
        example = self._with_static_shapes(example) if self._options.batch_size else example
        return tuple(example.values()) if self._options.as_supervised else example

    def _with_static_shapes(self, example: ExampleDict) -> ExampleDict:
        """Set a static shape on each feature whose shape never varies, for dense batching."""
        images = {spec.target: spec for spec in self._plan.images}
        for key, value in example.items():
            stored = self._plan.label if key == "label" and self._plan.label else key
            column, role = self._stats.profile.get(stored), self._roles.get(stored, Role(""))
            if key in images:
                if images[key] in self._images and not self._options.size:
                    example[key] = self._with_static_size(value, images[key])
            elif key == "label" and self._multi_hot:
                continue
            elif column and value.shape.rank == 1 and not (role.is_list or is_per_object(key)):
                example[key] = tf.ensure_shape(value, [column.fixed_length(self._stats.examples)])
        return example

    def _with_static_size(self, image: Any, spec: ImageSpec) -> Any:
        sizes = sorted(set(self._stats.sizes[spec.key]))
        if len(sizes) == 1:
            return tf.ensure_shape(image, [*image.shape[:-3], *sizes[0], image.shape[-1]])
        shown = first_few((f"{width}×{height}" for height, width in sizes), 2)
        hint = "add size=224, or leave out batch_size and batch them after your own crop"
        raise ConfigError(f"{spec.key} cannot be batched, since its sizes differ: {shown}", hint)

    def _supervised_keys(self) -> list[str]:
        """Return the keys of the image and its target. A stream chooses from each example."""
        if not self._stats.fields:
            raise ConfigError("as_supervised needs images, and the records have none")
        main = "image" if "image" not in self._stats.profile else next(iter(self._stats.fields))
        if self._plan.label or "label" in self._stats.profile:
            return [main, "label" if self._multi_hot else self._stats.label_key or "label"]
        masks = [key for key, role in self._roles.items() if role.name == roles.MASK]
        if len(masks) != 1:
            hint = "leave it out, and choose what the model is given with .map"
            raise ConfigError("as_supervised needs a label or one mask in each record", hint)
        return [main, *masks]

    def _checked_resizer(self) -> tf_ops.Resizer:
        if not self._decode or not self._images:
            why = "the records have no images" if self._decode else "decode is False"
            raise ConfigError(f"size cannot be applied, since {why}")
        resizer = tf_ops.Resizer(self._index.dataset, self._roles, self._images)
        if resizer.errors and not self._options.as_supervised:
            hint = 'declare it, as in Dataset(..., schema={"boxes": [KEY], "box_order": "xywh"})'
            raise DataError(resizer.errors[0], hint)
        stale = [k for k in self._stats.maybe_stale if self._keys is None or k in self._keys]
        if stale and not self._options.as_supervised:
            logging.getLogger("tfrecipes").warning(
                printable(
                    f"size changes the images, but not these features: {', '.join(sorted(stale))}. "
                    'Declare them with Dataset(..., schema={"boxes" or "points" or "keep": [...]})'
                )
            )
        return resizer


def _distribution_options(options: Options) -> Any:
    """Tell `tf.distribute` how to share the dataset among its workers.

    By default it would share out the files, even of a dataset that is one rank's share already,
    and fail where they are fewer than the workers. Under DATA, every worker produces the whole
    dataset and keeps its part of each batch, so all must produce it in the same order.
    """
    policy, result = tf.data.experimental.AutoShardPolicy, tf.data.Options()
    result.experimental_distribute.auto_shard_policy = policy.OFF if options.shard else policy.DATA
    return result


def _serialised_records(index: Index, options: Options) -> Any:
    """Return a dataset of this rank's serialised records, in order or shuffled."""
    if index.positions.step != 1:
        raise ConfigError("to_tf() cannot read a slice that has a step", "use stream() for it")
    share = options.positions(len(index))
    ranges = list(index.ranges(index.positions[share.start : share.stop]))
    if not ranges:
        return tf.data.Dataset.from_tensor_slices(tf.constant([], tf.string))
    record_size = max(1, sum(sum(shard.sizes) for shard in index.all_shards()) // index.starts[-1])
    if _tensorflow_can_open(index):
        records = _read_with_tensorflow(index, ranges, options)
    else:
        step = max(1, min(_CHUNK_RECORDS, _CHUNK_BYTES // record_size))
        records = _read_with_container(index, ranges, step, options)
    count = len(share)
    records = records.apply(tf.data.experimental.assert_cardinality(count))
    if options.shuffle:
        affordable = min(_BUFFER_RECORDS, _BUFFER_BYTES // record_size + 1)
        buffer = min(count, affordable if options.shuffle is True else options.shuffle)
        records = records.shuffle(buffer, options.shuffle_seed)
    wanted = options.records_in_epoch(len(index))
    return records if wanted == count else records.take(wanted)


def _tensorflow_can_open(index: Index) -> bool:
    urls = filter(paths.is_url, (shard.file.path for shard in index.dataset.files))
    schemes = {url.partition("://")[0] for url in urls}
    is_tfrecord = container_name(index.dataset.container) == TFRECORD
    return is_tfrecord and schemes.issubset(tf.io.gfile.get_registered_schemes())


def _read_with_tensorflow(index: Index, ranges: list[RecordRange], options: Options) -> Any:
    shards = [index.dataset.files[r.shard] for r in ranges]
    compressions = index.dataset.compressions(shards)
    # A file is read to its end, so that records which were added since are noticed.
    counts = [-1 if r.stop == len(index.shard(r.shard)) else r.stop - r.start for r in ranges]
    columns = (
        [shard.file.path for shard in shards],
        [tf_compression(compressions[shard.file.path]) for shard in shards],
        np.array([r.start for r in ranges], np.int64),
        np.array(counts, np.int64),
    )

    def read(path: Any, compression: Any, skip: Any, take: Any) -> Any:
        return tf.data.TFRecordDataset(path, compression).skip(skip).take(take)

    files = tf.data.Dataset.from_tensor_slices(columns)
    if not options.shuffle:
        return files.flat_map(_no_autograph(read))
    files = files.shuffle(len(ranges), options.shuffle_seed)
    open_files = min(_OPEN_FILES, len(ranges))
    if not shards[0].file.is_remote:  # threads only pay where a read waits on the network
        return files.interleave(_no_autograph(read), open_files)
    return files.interleave(
        _no_autograph(read), open_files, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True
    )


def _read_with_container(
    index: Index, ranges: list[RecordRange], step: int, options: Options
) -> Any:
    """Read the records through Python, in chunks of `step`."""
    chunks = [
        (shard, start, min(start + step, stop))
        for shard, first, stop in ranges
        for start in range(first, stop, step)
    ]

    def read(chunk: Any) -> Any:
        shard, start, stop = chunk.tolist()
        items = list(map(index.shard(shard).item, range(start, stop)))
        return np.array(list(index.payloads(items)), object)

    def read_in_graph(chunk: Any) -> Any:
        return tf.ensure_shape(tf.numpy_function(read, [chunk], tf.string, stateful=False), [None])

    order = tf.data.Dataset.from_tensor_slices(np.array(chunks, np.int64))
    order = order.shuffle(len(chunks), options.shuffle_seed) if options.shuffle else order
    return order.map(_no_autograph(read_in_graph), tf.data.AUTOTUNE, deterministic=True).unbatch()
