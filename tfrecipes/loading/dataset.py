"""`tfrecipes.Dataset`: read image records from Python, whoever wrote them."""

import logging
import operator
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.builtin.codecs import require_tensorflow
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.config.containers import open_dataset
from tfrecipes.config.typed import build, plain
from tfrecipes.contracts.conversion import Codec, Schema, with_formats_of
from tfrecipes.contracts.registry import KINDS, NAME_KEY
from tfrecipes.loading.batching import as_tensors, collate, infer_batch_spec
from tfrecipes.loading.decoder import Decoder
from tfrecipes.loading.examples import ExampleBuilder
from tfrecipes.loading.index import Index, ReadRecords
from tfrecipes.loading.options import Options, StreamOptions
from tfrecipes.loading.stats import multi_hot_length
from tfrecipes.model.boxes import BOX_ORDERS, BoxOrder
from tfrecipes.model.records.example import Record
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

if TYPE_CHECKING:
    from tfrecipes.loading.stream import Stream

Path = str | os.PathLike[str]
_READ_BATCH = 512
_BOUND = r"-?\d+|-?\d+(?:\.\d+)?%"
_SPLIT_SLICE = re.compile(rf"[^\[\]]*\[(?P<start>{_BOUND})?:(?P<stop>{_BOUND})?\]")


class Dataset:
    """The records of a file, folder, glob or URL, with `len`, random access and iteration.

    Each record is a dict. `image` is the main image as a [height, width, channels] array, `label`
    is its label, and every other feature is under its own key. A slice is another `Dataset`. It
    holds no open files, so it can be sent to worker processes, as a PyTorch DataLoader does.

    A feature with one value comes as it is. Several values, and whatever belongs to boxes, come as
    an array or a list. With a schema plugin, the images, masks and label are those of the sample
    that it reads.

    Our own output is opened from its manifest. For other shards, opening reads the indexes, or
    else every record's header, and compressed files are first inflated into `TMPDIR`. A missing
    shard logs a warning. The `repr` identifies the content, by the manifest's checksums, or else
    by the size of every record and the bytes of 32.

    Args:
        path: A file, folder, glob or URL, or several of them.
        split: Read only this split, or a slice of it, such as `train[:10%]` or `test[-500:]`.
            Percentages are rounded to the nearest record.
        keys: Give only these entries of each dict. Other images are not decoded.
        channels: Convert the main image to 1, 3 or 4 channels.
        schema: The settings of `schema=auto`, such as `{"shape": [28, 28]}`. For another schema,
            its name, its settings with the name under `plugin`, or an instance.
        codec: The codec that decodes the images, given in the same ways as a schema. By default,
            libjpeg-turbo and OpenCV do.
        transform: Is given each dict, and what it returns takes the dict's place.
        decode: If false, encoded images come as their bytes. Raw pixels are still arrays.
        multi_hot: Give `label` as a float32 vector, with 1 at the number of each of the image's
            classes. A number is the vector's length, for a dataset that does not list its classes.
        boxes: Add `boxes`, a float32 array of [objects, 4] in pixels, in this order: `xyxy`,
            `yxyx`, `xywh` or `cxcywh`. `labels` has the class number of each, or -1.
        config: The configuration of a Hugging Face dataset. Unset: its default, or its only one.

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
        boxes: BoxOrder | None = None,
        config: str | None = None,
    ) -> None:
        if channels not in (None, 1, 3, 4):
            raise ConfigError(f"channels is 1, 3 or 4, not {channels}")
        if channels and not decode:
            raise ConfigError("channels converts pixels, and decode=False gives none", "give one")
        if not (transform is None or callable(transform)):
            raise ConfigError(f"transform is a function of a dict, not {type(transform).__name__}")
        if boxes not in (None, *BOX_ORDERS):
            raise ConfigError(f"boxes is one of {', '.join(BOX_ORDERS)}, not {boxes!r}")
        self._codec: Codec | None = None if codec is None else _build_plugin("codec", codec)
        self._keys, self._channels, self._decode = keys, channels, decode
        self._transform, self._boxes, self._multi_hot = transform, boxes, multi_hot
        self._split, part = _parse_split(split)
        with with_formats_of(self._codec):
            unfitted = _build_plugin("schema", schema or {})
            self._stored = open_dataset(Input(path), self._split, unfitted, config)
            index = Index(self._stored)
        self._index = index.sliced(part(len(index)))
        for warning in self._stored.warnings():
            logging.getLogger("tfrecipes").warning(warning)
        # Our own remote dataset is opened from its manifest, and sampled only when it is read.
        self._decoder: Decoder | None = None
        if not self._stored.prefers_index_sampling:
            self._fitted_decoder()

    def _fitted_decoder(self, read: ReadRecords | None = None) -> Decoder:
        """Return the decoder. The first call fits its schema, to records from `read` if given."""
        if self._decoder is None:
            stored, is_one_split = self._stored, self._split is not None
            with with_formats_of(self._codec):
                if stored.prefers_index_sampling:
                    self._index.fit_schema(read)
                length = multi_hot_length(stored, self._multi_hot, is_one_split=is_one_split)
                builder = ExampleBuilder(
                    self._keys, self._channels, self._decode, self._codec, length
                )
                self._decoder = Decoder(stored, builder, self._codec, self._boxes, self._transform)
        return self._decoder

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

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            part = copy(self)
            vars(part).pop("_digest", None)
            part._index = self._index.sliced(index)
            return part
        item = self._index.item(self._index.position_of(operator.index(index)))
        (record,) = self._stored.container.read([item])
        return self._example(item, record)

    def __getitems__(self, indices: Iterable[int]) -> list[Any]:
        """Return a batch, as PyTorch asks for one. The reads share requests, or run in parallel."""
        return list(self._examples(indices))

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _READ_BATCH):
            yield from self._examples(range(start, min(start + _READ_BATCH, len(self))))

    def _examples(self, indices: Iterable[int]) -> Iterator[Any]:
        items = self._index.items([self._index.position_of(operator.index(i)) for i in indices])
        return map(self._example, items, self._stored.container.read(items))

    def _example(self, item: Item, record: Record | DataError) -> Any:
        decoder = self._fitted_decoder()
        try:
            example = decoder.example(record)
        except DataError as error:
            raise error.at(self._stored.locate(item)) from None
        return decoder.transformed(example)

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
        is_ragged = self._fitted_decoder().is_ragged
        form = infer_batch_spec(examples, lambda key: key in ragged or is_ragged(key))
        batch = collate(examples, form, tensors=tensors)
        return as_tensors(batch) if tensors else batch

    def stream(
        self,
        *,
        batch_size: int | None = None,
        shuffle: bool | int = False,
        seed: int | None = None,
        shard: tuple[int, int] | None = None,
        drop_remainder: bool = False,
        size: int | tuple[int, int] | None = None,
        crop: Literal["center", "random"] | None = None,
        flip: bool = False,
        as_supervised: bool = False,
        tensors: bool = False,
        ragged: Collection[str] = (),
        workers: int = 0,
        cache: Path | None = None,
        cache_size: int | str | None = None,
        on_error: Literal["fail", "skip"] = "fail",
    ) -> "Stream":
        """Return a stream of batches for training, which reads ahead and can resume exactly.

        Each iteration gives the rest of one epoch. A step holds the same records, over all ranks,
        for every way of factoring the global batch into `world_size × batch_size`.

        A feature has the same Python type in every batch. Numbers and arrays are stacked if they
        have one shape in a sample of up to 64 examples, which pass through the `transform` once
        more for this. The rest become lists. A later example that cannot be stacked raises an
        error with its key.

        Args:
            batch_size: The records in one rank's batch. Without it, examples come one by one.
            shuffle: Give another order in each epoch.
            seed: Decides the order, crops and flips. All ranks need the same. The default is 0.
            shard: Give only the share of (rank, world_size).
            drop_remainder: Give only whole batches, and as many on every rank.
            size: A side or (height, width), to which images are resized bilinearly, with
                antialiasing. They keep their number type, and their annotations follow.
            crop: `center` keeps the largest middle part of that shape. `random` takes 8% to 100%
                of the area, with an aspect from 3/4 to 4/3; if tfrecipes-turbo is installed, only
                that part of a JPEG is decoded, to the same pixels. Without a crop, images are
                stretched.
            flip: Mirror half of the images, with their annotations.
            as_supervised: Give (image, label), or (image, mask) where there is no label.
            tensors: Give PyTorch tensors, or else NumPy arrays.
            ragged: Further keys that always become lists.
            workers: The processes that decode and transform. With 0, this process does. They are
                fresh processes that use no shared memory, and a script needs no `__main__` guard.
            cache: A local folder that keeps what was fetched. Processes may share it.
            cache_size: The most that the cache holds, such as `"200GB"`. The default is 80% of
                the free disk space.
            on_error: `skip` leaves a damaged record out of its batch, with a warning, and moves no
                other record. `fail` raises `DataError`.

        Raises:
            ConfigError: An argument is wrong.
        """
        from tfrecipes.loading.stream import Stream

        given = {
            "batch_size": batch_size,
            "shuffle": shuffle,
            "seed": seed,
            "shard": shard,
            "drop_remainder": drop_remainder,
            "size": size,
            "crop": crop,
            "flip": flip,
            "as_supervised": as_supervised,
            "tensors": tensors,
            "ragged": [ragged] if isinstance(ragged, str) else list(ragged),
            "workers": workers,
            "cache_size": cache_size,
            "on_error": on_error,
            "cache": None if cache is None else os.fspath(cache),
        }
        options = build(StreamOptions, plain(given), "", {})
        return Stream(self._index, self._fitted_decoder, options)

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

        It decodes JPEG, PNG, GIF, BMP, WebP and raw pixels, always to three dimensions. With no
        arguments, it gives the same dicts as this dataset, in order. With any argument, instance
        masks and frames are decoded too, as [images, height, width, channels]. The features are
        learnt from the same sample as in `inspect`.

        Containers other than TFRecord, and URLs that TensorFlow cannot open, are read through
        Python, so that pipeline cannot be sent to another process.

        Args:
            size: A side or (height, width). Images are stretched to it bilinearly, and become
                float32 in their own range, such as 0 to 255. Annotations follow, masks keep their
                values, and aligned images keep their size ratio.
            batch_size: Batch the examples. Features whose length varies become ragged. Images of
                several sizes need `size`.
            shuffle: Give another order in each epoch. 16 files are interleaved into a buffer of up
                to 256 MiB or 100,000 records. A number sets the buffer's records.
            seed: Decides those orders. Without `shard`, the default is 0, since the workers of
                `tf.distribute` must agree on the order. With `shard`, it is random.
            as_supervised: Give (image, label), or (image, mask) where there is no label.
            shard: Read only the share of (rank, world_size), which is the same range of records in
                each epoch. Shares differ in length by one at most, however few the files are.
            drop_remainder: Give only whole batches, and as many on every rank.

        Raises:
            ConfigError: An argument is wrong, or this dataset needs Python code to be read.
            DataError: TensorFlow cannot parse or decode the records.
        """
        if self._transform is not None:
            hint = "open the Dataset without it, and call .map on what to_tf() returns"
            raise ConfigError("to_tf() cannot run a Python transform", hint)
        builder = self._fitted_decoder().builder
        if self._codec is not None or not isinstance(self._stored.schema, Auto):
            hint = "iterate over the Dataset itself, or rewrite it with output_schema=auto"
            raise ConfigError("to_tf() cannot run a schema or codec plugin", hint)
        if self._boxes:
            hint = "open the Dataset without it, and use the records' own box features"
            raise ConfigError("to_tf() does not give boxes=", hint)
        require_tensorflow("to_tf()")
        from tfrecipes.loading.tf_pipeline import TfPipeline

        given = {
            "size": size,
            "batch_size": batch_size,
            "shuffle": shuffle,
            "seed": seed,
            "as_supervised": as_supervised,
            "shard": shard,
            "drop_remainder": drop_remainder,
        }
        return TfPipeline(self._index, build(Options, plain(given), "", {}), builder).build()


def _parse_split(text: str | None) -> tuple[str | None, Callable[[int], slice]]:
    """Return a split's name, and a function from its length to the slice that `text` asks for."""
    if text is None or not text.endswith("]"):
        return text, lambda length: slice(None)
    match = _SPLIT_SLICE.fullmatch(text.replace(" ", ""))
    bounds = [match["start"], match["stop"]] if match else []
    if not match or any(b and b.endswith("%") and abs(float(b[:-1])) > 100 for b in bounds):
        hint = "write it as train[:10%], train[80%:] or train[100:200]"
        raise ConfigError(f"{text} is not a slice of a split", hint)

    def index_of(bound: str | None, length: int) -> int | None:
        if bound is None or not bound.endswith("%"):
            return None if bound is None else int(bound)
        percent = float(bound[:-1])
        return round((100 + percent if percent < 0 else percent) * length / 100)

    name = text.rpartition("[")[0].strip()
    return name or None, lambda length: slice(*(index_of(bound, length) for bound in bounds))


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
