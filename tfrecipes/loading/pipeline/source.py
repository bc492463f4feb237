"""One rank's serialised records, in order or shuffled."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrecipes.config.containers import container_name
from tfrecipes.loading.index import Index, Stretch
from tfrecipes.loading.pipeline.options import Options
from tfrecipes.model.manifest import TFRECORD
from tfrecipes.storage import paths

_BUFFER_BYTES, _BUFFER_RECORDS = 2**28, 100_000  # what shuffle=True holds at most
_OPEN_FILES = 16
_CHUNK_BYTES, _CHUNK_RECORDS = 2**22, 256

# AutoGraph has nothing to convert here, and is slow to find that out.
plain = tf.autograph.experimental.do_not_convert


def serialised(index: Index, options: Options) -> Any:
    stretches = list(index.stretches(options.positions(len(index))))
    if not stretches:
        return tf.data.Dataset.from_tensor_slices(tf.constant([], tf.string))
    record_size = max(1, sum(sum(file.sizes) for file in index.files) // len(index))
    if _tensorflow_can_open(index):
        records = _by_tensorflow(index, stretches, options)
    else:
        step = max(1, min(_CHUNK_RECORDS, _CHUNK_BYTES // record_size))
        records = _by_container(index, stretches, step, options)
    count = len(options.positions(len(index)))
    records = records.apply(tf.data.experimental.assert_cardinality(count))
    if options.shuffle:
        affordable = min(_BUFFER_RECORDS, _BUFFER_BYTES // record_size + 1)
        buffer = min(count, affordable if options.shuffle is True else options.shuffle)
        records = records.shuffle(buffer, options.seed)
    wanted = options.records_in_epoch(len(index))
    return records if wanted == count else records.take(wanted)


def _tensorflow_can_open(index: Index) -> bool:
    urls = (f.shard.file.path for f in index.files if paths.is_url(f.shard.file.path))
    schemes = {url.partition("://")[0] for url in urls}
    is_tfrecord = container_name(index.records.container) == TFRECORD
    return is_tfrecord and schemes.issubset(tf.io.gfile.get_registered_schemes())


def _by_tensorflow(index: Index, stretches: list[Stretch], options: Options) -> Any:
    shards = [index.records.files[one.file] for one in stretches]
    kinds = index.records.compressions(shards)
    columns = (
        [shard.file.path for shard in shards],
        [kinds[shard.file.path].upper().replace("NONE", "") for shard in shards],
        np.array([one.start for one in stretches], np.int64),
        # A file is read to its end, so that records which were added since are noticed.
        np.array([-1 if b == len(index.files[f]) else b - a for f, a, b in stretches], np.int64),
    )

    def read(path: Any, compression: Any, skip: Any, take: Any) -> Any:
        return tf.data.TFRecordDataset(path, compression).skip(skip).take(take)

    files = tf.data.Dataset.from_tensor_slices(columns)
    if not options.shuffle:
        return files.flat_map(plain(read))
    files = files.shuffle(len(stretches), options.seed)
    together = min(_OPEN_FILES, len(stretches))
    # Threads only pay where a read waits on the network.
    calls = tf.data.AUTOTUNE if paths.is_url(columns[0][0]) else None
    return files.interleave(plain(read), together, num_parallel_calls=calls)


def _by_container(index: Index, stretches: list[Stretch], step: int, options: Options) -> Any:
    chunks = [
        (file, start, min(start + step, stop))
        for file, first, stop in stretches
        for start in range(first, stop, step)
    ]

    def read(chunk: Any) -> Any:
        file, start, stop = chunk.tolist()
        items = list(map(index.files[file].item, range(start, stop)))
        return np.array(list(index.payloads(items)), object)

    def read_in_graph(chunk: Any) -> Any:
        return tf.ensure_shape(tf.numpy_function(read, [chunk], tf.string, stateful=False), [None])

    found = tf.data.Dataset.from_tensor_slices(np.array(chunks, np.int64))
    found = found.shuffle(len(chunks), options.seed) if options.shuffle else found
    return found.map(plain(read_in_graph), num_parallel_calls=tf.data.AUTOTUNE).unbatch()
