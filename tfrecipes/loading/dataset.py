"""Reading image TFRecords from Python, whoever wrote them."""

import logging
import operator
import os
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, islice
from typing import Any, cast

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.limits import using
from tfrecipes.builtin.codecs.opencv import OpenCV
from tfrecipes.builtin.codecs.tf import require_tensorflow
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.config.typed import build, plain
from tfrecipes.contracts.codec import running
from tfrecipes.contracts.container import ShardFile
from tfrecipes.imaging.formats import TENSORFLOW_FORMATS
from tfrecipes.loading.examples import example_of
from tfrecipes.loading.parsing import plan_parsing
from tfrecipes.loading.records import StoredDataset
from tfrecipes.loading.stats import gather_stats
from tfrecipes.model.codec import current_codec
from tfrecipes.model.image import Image
from tfrecipes.model.record import Record
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads

Path = str | os.PathLike[str]
_BATCH = 512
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
        self._schema = cast(Auto, self._records.schema)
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
        item = self._indexes[file].item(position - self._starts[file])
        (record,) = self._records.shards.container.read([item])
        return self._example(item, record)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        items = (index.item(n) for index in self._indexes for n in range(len(index.offsets)))
        while batch := list(islice(items, _BATCH)):
            yield from map(self._example, batch, self._records.shards.container.read(batch))

    def _example(self, item: Item, record: Record | DataError) -> dict[str, Any]:
        try:
            if isinstance(record, DataError):
                raise record
            return example_of(record.features, self._schema, self._pixels, self._keys)
        except DataError as error:
            raise DataError(f"{self._records.locate(item)}: {error.message}", error.hint) from None

    def _pixels(self, image: Image, main: bool) -> Any:
        with using(current_codec, _OPENCV):
            pixels = (
                image.with_channels(self._channels) if main and self._channels else image
            ).pixels()
        return pixels if pixels.flags.writeable else pixels.copy()

    def to_tf(self) -> Any:
        """The same records as a parsed, decoded `tf.data.Dataset` of dicts, in order."""
        require_tensorflow("to_tf()")
        import tensorflow as tf

        from tfrecipes.loading.tf_parser import parser

        stats = gather_stats(self._records)
        if stats.read and not stats.examples:
            raise DataError(f"{self._records.source}: its records are not Example messages")
        for key, column in stats.profile.items():
            if others := sorted(set(column.formats) - {*TENSORFLOW_FORMATS, "raw"}):
                hint = "iterate over the Dataset itself, or rewrite it with format=jpeg"
                raise DataError(f"TensorFlow cannot decode the {others[0].upper()} in {key}", hint)
        parse_all = parser(plan_parsing(stats, self._channels))

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def parse(record: Any) -> Any:
            example = parse_all(record)
            return example if self._keys is None else {key: example[key] for key in self._keys}

        kinds = self._records.compressions(self._records.shards.files)
        types = [kind.upper().replace("NONE", "") for kind in kinds.values()]
        files = tf.data.Dataset.from_tensor_slices((list(kinds), types))
        records = files.flat_map(
            tf.autograph.experimental.do_not_convert(lambda *file: tf.data.TFRecordDataset(*file))
        )
        parsed = records.map(parse, num_parallel_calls=tf.data.AUTOTUNE)
        return parsed.apply(tf.data.experimental.assert_cardinality(len(self)))
