"""Reading image records from Python, whoever wrote them."""

import logging
import operator
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.builtin.codecs import require_tensorflow
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.config.containers import open_dataset
from tfrecipes.config.typed import build, plain
from tfrecipes.loading.collating import collated
from tfrecipes.loading.examples import example_of, pixels_of
from tfrecipes.loading.index import Index
from tfrecipes.loading.pipeline.options import Options
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.keys import is_per_object
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

Path = str | os.PathLike[str]
_BATCH = 512


class Dataset:
    """The records of a file, folder, glob or URL, with `len`, random access and iteration.

    Each is a dict. `image` is the main image as a [height, width, channels] array, `label` is its
    label, and every other feature is under its own key. It holds no open files, so it can be sent
    to worker processes, as a PyTorch DataLoader does.

    `keys` limits the dict to those entries; `channels` converts the main image; `schema` takes the
    settings of `schema=auto`, such as `{"shape": [28, 28]}`. With `decode=False`, encoded images
    come as their bytes. `transform` is given each dict, and what it returns takes the dict's place.
    """

    def __init__(
        self,
        path: Path | Iterable[Path],
        split: str | None = None,
        *,
        keys: Sequence[str] | None = None,
        channels: int | None = None,
        schema: Mapping[str, Any] | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        decode: bool = True,
    ) -> None:
        if channels not in (None, 1, 3, 4):
            raise ConfigError(f"channels is 1, 3 or 4, not {channels}")
        if channels and not decode:
            raise ConfigError("channels converts pixels, and decode=False gives none", "give one")
        if not (transform is None or callable(transform)):
            raise ConfigError(f"transform is a function of a dict, not {type(transform).__name__}")
        self._records = open_dataset(
            Input(path), split, build(Auto, plain(schema or {}), "schema.", {})
        )
        self._schema = cast(Auto, self._records.schema)
        for gap in self._records.warnings():
            logging.getLogger("tfrecipes").warning(gap)
        self._keys, self._channels = keys, channels
        self._transform, self._decode = transform, decode
        self._index = Index(self._records)

    @property
    def labels(self) -> dict[int, str]:
        """Class names by number, where files beside the shards give them."""
        return dict(self._records.sidecars().labels)

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        """Grain refuses a checkpoint whose source had another, so it follows the content alone."""
        return f"tfrecipes.Dataset(records={len(self)}, content={self._digest!r})"

    @cached_property
    def _digest(self) -> str:
        return self._index.digest()

    def __getitem__(self, index: int) -> Any:
        item = self._index.item(operator.index(index))
        (record,) = self._records.container.read([item])
        return self._example(item, record)

    def __getitems__(self, indices: Iterable[int]) -> list[Any]:
        """PyTorch asks for a batch in this way. Its reads share requests, or run side by side."""
        return list(self._examples(indices))

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _BATCH):
            yield from self._examples(range(start, min(start + _BATCH, len(self))))

    def _examples(self, indices: Iterable[int]) -> Iterator[Any]:
        items = [self._index.item(operator.index(index)) for index in indices]
        return map(self._example, items, self._records.container.read(items))

    def _example(self, item: Item, record: Record | DataError) -> Any:
        try:
            if isinstance(record, DataError):
                raise record
            example = example_of(record.features, self._schema, self._pixels, self._keys)
        except DataError as error:
            raise DataError(f"{self._records.locate(item)}: {error.message}", error.hint) from None
        return example if self._transform is None else self._transform(example)

    def _pixels(self, image: Image, main: bool) -> Any:
        if not self._decode and image.format != "raw":
            return image.source
        return pixels_of(image, self._channels if main else None)

    def collate(
        self, examples: Sequence[Any], *, ragged: Collection[str] = (), tensors: bool = True
    ) -> Any:
        """A `collate_fn`: PyTorch tensors, or else arrays, stacked wherever their shapes agree.

        What belongs to boxes is always a list with an entry for each example, as are the keys in
        `ragged`, and text.
        """
        known = self._schema.layouts.roles

        def is_ragged(key: str) -> bool:
            return (
                key in ragged or is_per_object(key) or (key in known and known[key].is_per_object)
            )

        return collated(examples, is_ragged, tensors=tensors)

    def to_tf(
        self,
        *,
        size: int | tuple[int, int] | None = None,
        batch_size: int | None = None,
        shuffle: bool | int = False,
        seed: int | None = None,
        as_supervised: bool = False,
        shard: tuple[int, int] | None = None,
        drop_remainder: bool = False,
    ) -> Any:
        """The same records as a parsed, decoded `tf.data.Dataset` that knows its length.

        `size` is a side or (height, width): images are stretched to it, as float32, and their
        annotations follow. `shuffle` may be the number of records to shuffle among.
        `as_supervised` gives (image, label). `shard` is (rank, world_size); with `drop_remainder`,
        every rank has the same number of batches, all whole.
        """
        given = {"size": size, "batch_size": batch_size, "shuffle": shuffle, "seed": seed}
        given |= {"as_supervised": as_supervised, "shard": shard, "drop_remainder": drop_remainder}
        options = build(Options, plain(given), "", {})
        if self._transform is not None:
            hint = "open the Dataset without it, and call .map on what to_tf() returns"
            raise ConfigError("to_tf() cannot run a Python transform", hint)
        require_tensorflow("to_tf()")
        from tfrecipes.loading.pipeline.assembly import Pipeline

        return Pipeline(self._index, options, self._keys, self._channels, self._decode).dataset()
