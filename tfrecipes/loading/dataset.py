"""Reading image TFRecords from Python, whoever wrote them."""

import logging
import operator
import os
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.limits import using
from tfrecipes.builtin.codecs.opencv import OpenCV
from tfrecipes.builtin.codecs.tf import require_tensorflow
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.config.typed import build, plain
from tfrecipes.contracts.codec import running
from tfrecipes.contracts.container import ShardFile
from tfrecipes.imaging.formats import TENSORFLOW_FORMATS
from tfrecipes.loading.records import ReadRecord, StoredDataset
from tfrecipes.loading.stats import gather_stats
from tfrecipes.model import keys as names
from tfrecipes.model.codec import current_codec
from tfrecipes.model.features import Feature, Floats, Ints, Steps
from tfrecipes.model.image import Image
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads
from tfrecipes.tools.inspect.snippet import parsing_code

Path = str | os.PathLike[str]
_OPENCV = running(OpenCV())


class _Index:
    """Where the records of one file are, in a form that is small and cheap to share."""

    def __init__(self, records: StoredDataset, shard: ShardFile) -> None:
        self.shard, self.offsets, self.sizes = shard, array("q"), array("q")
        self.damaged: dict[int, Item] = {}
        for item in records.shards.records(shard):
            if item.size is None:
                raise DataError(f"{records.locate(item)}: {item.data.message}", item.data.hint)
            if item.data:
                self.damaged[len(self.offsets)] = item
            self.shard = shard._replace(file=item.file)
            self.offsets.append(item.offset)
            self.sizes.append(item.size)

    def item(self, number: int) -> Item:
        file, key, split = self.shard
        place = self.offsets[number], self.sizes[number]
        return self.damaged.get(number) or Item(f"{key}#{number}", file, *place, split)


class Dataset:
    """The records of a file, folder, glob or URL, with `len`, random access and iteration.

    Each is a dict. `image` is the main image as a [height, width, channels] array, `label` is its
    label, and every other feature is under its own key. It holds no open files, so it can be sent
    to worker processes, as a PyTorch DataLoader does.

    `keys` limits the dict to those entries; `channels` converts the main image; `schema` takes the
    settings of `schema=auto`, such as `{"shape": [28, 28]}`.
    """

    def __init__(
        self,
        path: Path | Iterable[Path],
        split: str | None = None,
        *,
        keys: Sequence[str] | None = None,
        channels: int | None = None,
        schema: Mapping[str, Any] | None = None,
    ) -> None:
        if channels not in (None, 1, 3, 4):
            raise ConfigError(f"channels is 1, 3 or 4, not {channels}")
        self._records = StoredDataset(
            Input(path), split, build(Auto, plain(schema or {}), "schema.", {})
        )
        for gap in self._records.gaps:
            logging.getLogger("tfrecipes").warning(gap)
        self._keys, self._channels = keys, channels
        self._indexes = in_threads(partial(_Index, self._records), self._records.shards.files)
        self._starts = list(accumulate((len(index.offsets) for index in self._indexes), initial=0))

    @property
    def labels(self) -> dict[int, str]:
        """Class names by number, where files beside the shards give them."""
        return dict(self._records.labels)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> dict[str, Any]:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"there is no record {position} among {len(self)}")
        position %= len(self)
        file = bisect_right(self._starts, position) - 1
        return self._example(
            self._records.read(self._indexes[file].item(position - self._starts[file]))
        )

    def __iter__(self) -> Iterator[dict[str, Any]]:
        items = (index.item(n) for index in self._indexes for n in range(len(index.offsets)))
        return map(self._example, self._records.read_each(items))

    def _example(self, record: ReadRecord) -> dict[str, Any]:
        item, features, sample, error = record
        try:
            if error and (record.is_damaged or features is None or "schema." in error.hint):
                raise error
            assert features is not None
            slots = sample.origin.slots if sample else []
            stored = {slot.key for slot in slots}
            example = {k: _value(k, feature) for k, feature in features.items() if k not in stored}
            for number, slot in enumerate(slots):
                key = (
                    "image"
                    if number == 0 and (slot.key == "image" or "image" not in features)
                    else slot.key
                )
                if self._keys is None or key in self._keys:
                    arrays = [self._pixels(image, main=number == 0) for image in slot.images]
                    example[key] = (
                        arrays[0] if len(arrays) == 1 and not names.is_per_object(key) else arrays
                    )
        except DataError as error:
            raise DataError(f"{self._records.locate(item)}: {error.message}", error.hint) from None
        if sample and sample.label is not None:
            example.setdefault("label", sample.label)
        return example if self._keys is None else {key: example[key] for key in self._keys}

    def _pixels(self, image: Image, *, main: bool) -> Any:
        with using(current_codec, _OPENCV):
            pixels = (
                image.with_channels(self._channels) if main and self._channels else image
            ).pixels()
        return pixels if pixels.flags.writeable else pixels.copy()

    def to_tf(self) -> Any:
        """The same records as a parsed, decoded `tf.data.Dataset` of dicts, in order."""
        require_tensorflow("to_tf()")
        import tensorflow as tf

        stats = gather_stats(self._records)
        if stats.read and not stats.examples:
            raise DataError(f"{self._records.source}: its records are not Example messages")
        for key, column in stats.profile.items():
            if others := sorted(set(column.formats) - {*TENSORFLOW_FORMATS, "raw"}):
                hint = "iterate over the Dataset itself, or rewrite it with format=jpeg"
                raise DataError(f"TensorFlow cannot decode the {others[0].upper()} in {key}", hint)
        slots = list(stats.slots.values())
        if self._channels and slots:
            stats.profile[slots[0].key].channels = [self._channels]
        # The very code that `tfrecipes inspect` prints, but ready for formats the sample missed.
        namespace: dict[str, Any] = {"tf": tf}
        known = stats.profile, stats.examples, slots, stats.label_key, stats.sequences
        exec(parsing_code(*known, any_format=True), namespace)

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def parse(record: Any) -> Any:
            example = namespace["parse"](record) if stats.profile else {}
            return example if self._keys is None else {key: example[key] for key in self._keys}

        kinds = self._records.compressions(self._records.shards.files)
        types = [kind.upper().replace("NONE", "") for kind in kinds.values()]
        files = tf.data.Dataset.from_tensor_slices((list(kinds), types))
        records = files.flat_map(
            tf.autograph.experimental.do_not_convert(lambda *file: tf.data.TFRecordDataset(*file))
        )
        parsed = records.map(parse, num_parallel_calls=tf.data.AUTOTUNE)
        return parsed.apply(tf.data.experimental.assert_cardinality(len(self)))


def _value(key: str, feature: Feature) -> Any:
    """One value as it is, and several as an array or a list. What belongs to boxes is never one."""
    if type(feature) is Steps:
        return [_value(key, step) for step in feature]
    if feature and len(feature) == 1 and not names.is_per_object(key):
        return feature[0]
    if type(feature) in (Ints, Floats):
        return np.array(feature, np.int64 if type(feature) is Ints else np.float32)
    return list(feature or ())
