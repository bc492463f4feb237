"""`tfrecipes.Dataset`: read image records from Python, whoever wrote them."""

import logging
import operator
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.builtin.codecs import require_tensorflow
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.config.containers import open_dataset
from tfrecipes.config.typed import build, plain
from tfrecipes.contracts.conversion import Codec, Schema, with_formats_of
from tfrecipes.contracts.registry import KINDS, NAME_KEY
from tfrecipes.loading.examples import Example, ExampleBuilder, collate
from tfrecipes.loading.index import Index
from tfrecipes.loading.stats import multi_hot_length
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.keys import is_per_object
from tfrecipes.model.records.roles import LABELS
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.stored.dataset import read_sample

Path = str | os.PathLike[str]
_READ_BATCH = 512


class Dataset:
    """The records of a file, folder, glob or URL, with `len`, random access and iteration.

    Each record is a dict. `image` is the main image as a [height, width, channels] array, `label`
    is its label, and every other feature is under its own key. A `Dataset` holds no open files,
    so it can be sent to worker processes, as a PyTorch DataLoader does.

    Args:
        path: A file, folder, glob or URL, or several of them.
        split: Read only this split.
        keys: Give only these entries of each dict. Other images are not decoded.
        channels: Convert the main image to 1, 3 or 4 channels.
        schema: The settings of `schema=auto`, such as `{"shape": [28, 28]}`. For another schema,
            its name, its settings with the name under `plugin`, or an instance.
        codec: The codec that decodes the images, given in the same ways as a schema. By default,
            libjpeg-turbo and OpenCV do.
        transform: Is given each dict, and what it returns takes the dict's place.
        decode: If false, encoded images come as their bytes.
        multi_hot: Give `label` as a float32 vector, with 1 at the number of each of the image's
            classes. A number is the vector's length, for a dataset that does not list its classes.

    Raises:
        ConfigError: The path, the split or an argument is wrong.
        DataError: A file is no shard. A damaged record raises this when it is read.
    """

    def __init__(
        self,
        path: Path | Iterable[Path],
        split: str | None = None,
        *,
        keys: Sequence[str] | None = None,
        channels: int | None = None,
        schema: Mapping[str, Any] | str | Schema | None = None,
        codec: Mapping[str, Any] | str | Codec | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        decode: bool = True,
        multi_hot: bool | int = False,
    ) -> None:
        if channels not in (None, 1, 3, 4):
            raise ConfigError(f"channels is 1, 3 or 4, not {channels}")
        if channels and not decode:
            raise ConfigError("channels converts pixels, and decode=False gives none", "give one")
        if not (transform is None or callable(transform)):
            raise ConfigError(f"transform is a function of a dict, not {type(transform).__name__}")
        self._codec: Codec | None = None if codec is None else _build_plugin("codec", codec)
        with with_formats_of(self._codec):
            self._stored = open_dataset(Input(path), split, _build_plugin("schema", schema or {}))
            self._schema = self._stored.schema
        for warning in self._stored.warnings():
            logging.getLogger("tfrecipes").warning(warning)
        length = multi_hot_length(self._stored, multi_hot, is_one_split=split is not None)
        self._builder = ExampleBuilder(keys, channels, decode, self._codec, length)
        self._transform = transform
        self._index = Index(self._stored)

    @property
    def labels(self) -> dict[int, str]:
        """The class names by number, where files beside the shards give them."""
        return dict(self._stored.sidecars().labels)

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        # Grain refuses a checkpoint whose source had another repr, so it depends on content alone.
        return f"tfrecipes.Dataset(records={len(self)}, content={self._digest!r})"

    @cached_property
    def _digest(self) -> str:
        return self._index.digest()

    def __getitem__(self, index: int) -> Any:
        item = self._index.item(operator.index(index))
        (record,) = self._stored.container.read([item])
        return self._example(item, record)

    def __getitems__(self, indices: Iterable[int]) -> list[Any]:
        """Return a batch, as PyTorch asks for one. The reads share requests, or run in parallel."""
        return list(self._examples(indices))

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _READ_BATCH):
            yield from self._examples(range(start, min(start + _READ_BATCH, len(self))))

    def _examples(self, indices: Iterable[int]) -> Iterator[Any]:
        items = [self._index.item(operator.index(index)) for index in indices]
        return map(self._example, items, self._stored.container.read(items))

    def _example(self, item: Item, record: Record | DataError) -> Any:
        try:
            if self._codec is None:
                example = self._build_example(record)
            else:
                with with_formats_of(self._codec):
                    example = self._build_example(record)
        except DataError as error:
            raise error.at(self._stored.locate(item)) from None
        return example if self._transform is None else self._transform(example)

    def _build_example(self, record: Record | DataError) -> Example:
        if isinstance(record, DataError):
            raise record
        if isinstance(self._schema, Auto):
            return self._builder.from_features(record.features, self._schema)
        return self._builder.from_sample(record.features, read_sample(record, self._schema))

    def collate(
        self, examples: Sequence[Any], *, ragged: Collection[str] = (), tensors: bool = True
    ) -> Any:
        """Batch examples whose shapes may differ. Use it as a DataLoader's `collate_fn`.

        Values of one shape are stacked. Text, and whatever belongs to boxes, always becomes a list
        with an entry for each example.

        Args:
            examples: Dicts or tuples, as this dataset gives them.
            ragged: Further keys that always become lists.
            tensors: Give PyTorch tensors, or else NumPy arrays.
        """
        roles = self._schema.layouts.roles if isinstance(self._schema, Auto) else {}
        lists = {*ragged, *(key for key, role in roles.items() if role.is_list)}
        if any(role.name == LABELS for role in roles.values()):
            lists = lists - {"label"} if self._builder.multi_hot else lists | {"label"}
        return collate(examples, lambda key: key in lists or is_per_object(key), tensors=tensors)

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
        """Return the same records as a parsed and decoded `tf.data.Dataset` that knows its length.

        Under `tf.distribute`, each record goes to exactly one worker.

        Args:
            size: A side or (height, width). Images are stretched to it, as float32, and their
                annotations follow.
            batch_size: Batch the examples. Features whose length varies become ragged.
            shuffle: Give another order in each epoch. A number is the size of the buffer.
            seed: Decides those orders. Without `shard`, the default is 0, since the workers of
                `tf.distribute` must agree on the order. With `shard`, it is random.
            as_supervised: Give (image, label), or (image, mask) where there is no label.
            shard: Read only the share of (rank, world_size).
            drop_remainder: Give only whole batches, and as many on every rank.

        Raises:
            ConfigError: An argument is wrong, or this dataset needs Python code to be read.
            DataError: TensorFlow cannot parse or decode the records.
        """
        if self._transform is not None:
            hint = "open the Dataset without it, and call .map on what to_tf() returns"
            raise ConfigError("to_tf() cannot run a Python transform", hint)
        if self._codec is not None or not isinstance(self._schema, Auto):
            hint = "iterate over the Dataset itself, or rewrite it with output_schema=auto"
            raise ConfigError("to_tf() cannot run a schema or codec plugin", hint)
        require_tensorflow("to_tf()")
        from tfrecipes.loading.tf_pipeline import Options, Pipeline

        given = {"size": size, "batch_size": batch_size, "shuffle": shuffle, "seed": seed}
        given |= {"as_supervised": as_supervised, "shard": shard, "drop_remainder": drop_remainder}
        return Pipeline(self._index, build(Options, plain(given), "", {}), self._builder).build()


def _build_plugin(kind: str, given: object) -> Any:
    """Return a schema or codec instance, given a name, a mapping of settings or an instance."""
    if not isinstance(given, str | Mapping):
        if isinstance(given, type) or not all(hasattr(given, m) for m in KINDS[kind].required):
            raise ConfigError(f"{kind} is a name, a dict of settings or an instance, not {given!r}")
        return given
    settings = {NAME_KEY: given} if isinstance(given, str) else dict(given)
    name = settings.pop(NAME_KEY, "auto")
    if (kind, name) == ("schema", "auto"):
        return build(Auto, plain(settings), "schema.", {})
    from tfrecipes.config.registry import lookup  # only now, since loading plugins takes a while

    return build(lookup(kind, name).value, plain(settings), f"{kind}.", {})
