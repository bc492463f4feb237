"""Reads the rows that `write` is given, once: each is checked, and saved to disk for the workers.

DataFrames and Hugging Face datasets are recognised by their members, so that none is imported.
"""

import hashlib
import io
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tfrecipes.api.rows import CONTENTS, SUMMARIES, RowContent, Rows, RowSpool, RowSummary
from tfrecipes.base.errors import ConfigError, DataError, Error, describe
from tfrecipes.base.notes import note
from tfrecipes.base.text import first_few
from tfrecipes.builtin.rows.samples import Label, RowScanner
from tfrecipes.builtin.rows.text import parse_class, split_labels
from tfrecipes.builtin.rows.values import (
    PackedImage,
    as_data_error,
    is_undecoded_image,
    needs_scaling,
    note_rounding,
    pack_image,
    pack_optional_image,
    to_features,
    to_label,
    to_name_or_number,
)
from tfrecipes.engine.settings import SPLIT_NAME
from tfrecipes.model.classes import UNLABELLED, ClassMap, label_pairs
from tfrecipes.model.labels import read_labels
from tfrecipes.model.objects import as_column
from tfrecipes.model.records.features import Floats
from tfrecipes.model.sample import Sample, label_list
from tfrecipes.storage import paths
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.file import File

T = TypeVar("T")
_PANDAS_CHUNK_ROWS = 1024


def spool_rows(
    given: Any, reader: Rows, folder: str, *, skip: bool = False, exact_pixels: bool = True
) -> RowSpool:
    """Validate the rows and save them in `folder`. Errors of their iterator pass through.

    Args:
        given: Rows in any form that `write` takes.
        reader: Names the keys that have a role.
        folder: An existing folder.
        skip: Keep a bad row as an error for the job to report, and do not raise it.
        exact_pixels: Refuse float pixels, because the settings do not say how to store them.
    """
    if isinstance(given, str | os.PathLike):
        raise ConfigError("write takes rows, not a path", "use tfrecipes.run(input=PATH, ...)")
    if isinstance(given, Mapping):
        sources = [_open_source(rows, str(split)) for split, rows in given.items()]
    else:
        sources = [_open_source(given, None)]
    spooler = _Spooler(reader, folder, skip=skip, exact_pixels=exact_pixels)
    for source in sources:
        if (classes := source.classes.get(reader.label or "")) and not reader.labels:
            spooler.scanner.set_classes(classes)
        for number, row in enumerate(source.rows):
            spooler.add(row, number, source.split)
    return spooler.finish()


class _Source(NamedTuple):
    rows: Iterable[Any]
    split: str | None  # if the rows were given by split
    classes: Mapping[str, ClassMap] = {}  # that it declares, by column


def _open_source(rows: Any, split: str | None) -> _Source:
    if hasattr(rows, "itertuples"):
        return _Source(_pandas_rows(rows), split)
    if hasattr(rows, "iter_rows"):
        return _Source(_polars_rows(rows), split)
    if hasattr(rows, "cast_column") and rows.features:
        return _hugging_face_source(rows, split)
    is_iterable = isinstance(rows, Iterable) or hasattr(rows, "__getitem__")
    if not is_iterable or isinstance(rows, str | bytes | Mapping | Sample):
        where = "" if split is None else f" for the split {split}"
        raise ConfigError(
            f"write got {type(rows).__name__}{where}, not rows",
            "give dicts or Samples, a DataFrame or a Hugging Face dataset; "
            "or a dict of them by split",
        )
    return _Source(rows, split)


def _pandas_rows(frame: Any) -> Iterator[dict[str, Any]]:
    """Yield a DataFrame's rows, with None for each missing value."""
    columns = list(map(str, frame.columns))
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise ConfigError(f"the DataFrame has two columns called {repeated[0]}", "rename one")
    integers = {name: "Int64" for name, column in frame.items() if _has_large_integers(column)}
    for start in range(0, len(frame), _PANDAS_CHUNK_ROWS):
        chunk = frame.iloc[start : start + _PANDAS_CHUNK_ROWS].astype(integers)
        for values, missing in zip(chunk.itertuples(False, None), chunk.isna().values, strict=True):
            yield {k: None if na else v for k, v, na in zip(columns, values, missing, strict=True)}


def _has_large_integers(column: Any) -> bool:
    """Return whether a float column is really integers with NaNs, which float32 would round."""
    if column.dtype != np.float64 or not column.hasnans:
        return False
    values = column.dropna().to_numpy()
    are_whole = ((values == values.round()) & (abs(values) <= 2**53)).all()
    return bool(are_whole and (values.astype(np.float32) != values).any())


def _polars_rows(frame: Any) -> Iterable[dict[str, Any]]:
    for name, dtype in frame.schema.items():
        if getattr(dtype, "time_unit", "") == "ns" and (frame[name].to_physical() % 1000).max():
            note(f"the column {name} loses its nanoseconds (cast it to String to keep them)")
    rows: Iterable[dict[str, Any]] = frame.iter_rows(named=True)
    return rows


def _hugging_face_source(dataset: Any, split: str | None) -> _Source:
    """Return a dataset's rows and class names. Images stay encoded unless it converts them."""
    features = dict(dataset.features)
    is_plain = getattr(dataset, "format", {}).get("type") is None
    for column, feature in features.items():
        if is_plain and type(feature).__name__ == "Image" and feature.mode is None:
            dataset = dataset.cast_column(column, type(feature)(decode=False))
    leaves = {c: getattr(f, "feature", f) for c, f in features.items()}  # a list's members
    classes = {c: ClassMap(enumerate(f.names)) for c, f in leaves.items() if hasattr(f, "names")}
    return _Source(dataset, split, classes)


class _Spooler:
    def __init__(self, reader: Rows, folder: str, *, skip: bool, exact_pixels: bool) -> None:
        self._reader, self._folder = reader, folder
        self._skip, self._exact_pixels = skip, exact_pixels
        self.scanner = RowScanner(_supplied_classes(reader) or None, reader.label or "label")
        roles = reader.image, reader.label, reader.split, reader.filename
        self._keys_with_roles = {*roles, *reader.masks, *reader.others}
        self._splits: set[str] = set()
        self._has_others = False
        self._common_prefix: str | None = None  # of the paths of all main images
        self._contents = DiskList[bytes](os.path.join(folder, CONTENTS))
        self._summaries = DiskList[tuple[Any, ...]](os.path.join(folder, SUMMARIES))

    def add(self, row: Any, number: int, given_split: str | None) -> None:
        position = f"row {number}" if given_split is None else f"row {number} of {given_split}"
        split, pickled = given_split or "train", b""
        try:
            if not isinstance(row, Mapping | Sample):
                hint = 'give each as {"image": ..., "label": ...}'
                raise DataError(f"it is {type(row).__name__}, not a dict or a Sample", hint)
            split = self._split_of(row.features if isinstance(row, Sample) else row, given_split)
            parse = self._parse_sample if isinstance(row, Sample) else self._parse_dict
            content, name, label = parse(row)
        except DataError as error:
            if not self._skip:
                raise error.at(position).with_hint(error.hint, 'add on_error="skip"') from None
            summary = RowSummary(position, split, error=DataError(error.message, error.hint))
        else:
            pickled = _pickle(content)
            self._has_others |= bool(row.others if isinstance(row, Sample) else content.others)
            # Not `digest_bytes`: the stamps of released datasets hold this one.
            digest = hashlib.sha256(pickled).digest()[:12]
            file = content.image if isinstance(content.image, File) else None
            summary = RowSummary(position, split, name, label, digest, len(pickled), file)
        self._splits.add(split)
        try:
            self._contents.append(pickled)
            self._summaries.append(tuple(summary))
        except OSError as error:
            raise self._disk_error(error) from error

    def finish(self) -> RowSpool:
        if not self._splits:
            raise DataError("there are no rows", "a generator can be iterated only once")
        try:
            self._contents.save()
            self._summaries.save()
        except OSError as error:
            raise self._disk_error(error) from error
        folder, slash, _ = (self._common_prefix or "").rpartition("/")
        converter, splits = self.scanner.finish(), sorted(self._splits)
        return RowSpool(self._folder, converter, folder + slash, splits, self._has_others)

    def _disk_error(self, error: OSError) -> Error:
        hint = "they take as much disk space as their arrays and bytes do"
        return Error(f"the rows cannot be kept in {self._folder}: {describe(error)}", hint)

    def _split_of(self, row: Mapping[str, Any], given_split: str | None) -> str:
        stated = self._name_or_number(row, "split")
        split = (given_split or "train") if stated is None else str(stated)
        if given_split and split != given_split:
            raise DataError(
                f"{self._reader.split}: it says {split}, but the row was given for {given_split}",
                'add reader={"split": None} to keep it as a feature',
            )
        if not SPLIT_NAME.fullmatch(split):
            raise DataError(f"split: {split!r} cannot name a split", "use letters and digits")
        return split

    def _parse_dict(self, row: Any) -> tuple[RowContent, str | None, Label]:
        """Return a row's content, name and label."""
        reader = self._reader
        image = _convert_column(row, reader.image, pack_image, role="image")
        name = self._name_or_number(row, "filename")
        if name is None and not isinstance(image, File) and is_undecoded_image(row[reader.image]):
            name = paths.name(row[reader.image]["path"] or "") or None
        masks = _optional_images(row, reader.masks, mask=True)
        others = _optional_images(row, reader.others, mask=False)
        self._check_pixels({reader.image: image, **others})
        features = to_features({key: row[key] for key in row.keys() - self._keys_with_roles})
        label = self._role_value(row, "label", to_label)
        if reader.label_separator and isinstance(label, str | int | None):
            label = tuple(map(parse_class, split_labels(label, reader.label_separator)))
        self.scanner.add(label, features)
        if isinstance(image, File):
            both = [image.path, image.path if self._common_prefix is None else self._common_prefix]
            self._common_prefix = os.path.commonprefix(both)  # noqa: RUF071 (they may be URLs)
        return (
            RowContent(image, features, masks, others),
            None if name is None else str(name),
            label,
        )

    def _parse_sample(self, sample: Any) -> tuple[RowContent, str | None, Label]:
        """Return a `Sample`'s content, name and label."""
        self._check_pixels({"image": sample.image} | {k: o.image for k, o in sample.others.items()})
        split_key = self._reader.split
        label: Label = sample.text if sample.label is None else int(sample.label)
        label_keys = sample.label_keys if sample.label is None else ()
        if label_list(sample) is not None:
            label = sample.labels
        elif label_keys:
            label = Floats(np.ravel(sample.features[label_keys[0]]).tolist()) or None
        with_roles = split_key, *label_keys
        features = to_features({k: v for k, v in sample.features.items() if k not in with_roles})
        try:
            pairs = _class_pairs(sample)
            if sample.objects:
                note_rounding({k: as_column(k, v) for k, v in sample.objects.columns.items()})
        except (TypeError, ValueError) as error:
            raise as_data_error("objects", error) from error
        self.scanner.add(label, features, pairs)
        return (
            RowContent(sample.replace(features={}, origin=None, label_keys=()), features, {}),
            sample.name,
            label,
        )

    def _name_or_number(self, row: Mapping[str, Any], role: str) -> int | str | None:
        return self._role_value(row, role, lambda value: to_name_or_number(value, role))

    def _role_value(
        self, row: Mapping[str, Any], role: str, convert: Callable[[Any], T]
    ) -> T | None:
        """Return a row's label, split or filename. A key that the user has named must be there."""
        key = getattr(self._reader, role)
        if key is None or (key not in row and key == getattr(Rows, role)):
            return None
        return _convert_column(row, key, convert, role)

    def _check_pixels(self, images: Mapping[str, PackedImage]) -> None:
        for key, image in images.items():
            if self._exact_pixels and needs_scaling(image):
                raise DataError(
                    f"{key}: its pixels are floats, which 8 bits cannot hold",
                    'keep them with format="raw", or say which values are black and white, '
                    "as in value_range=[0, 1]",
                )


def _supplied_classes(reader: Rows) -> ClassMap:
    if isinstance(reader.labels, str):
        return read_labels(reader.labels)
    if isinstance(reader.labels, dict):
        return ClassMap(reader.labels)
    return ClassMap(enumerate(reader.labels or ()))


def _class_pairs(sample: Sample) -> list[tuple[int, str]]:
    """Return (number, name) of the image's class or, if it has none, of its objects' classes."""
    if sample.label is None and sample.text is None:
        return [(n, name) for n, name in label_pairs(sample.replace(more_objects={})) if name]
    if sample.label is None or sample.label == UNLABELLED or not sample.text:
        return []
    return [(int(sample.label), sample.text)]


def _convert_column(
    row: Mapping[str, Any], key: str, convert: Callable[[Any], T], role: str = ""
) -> T:
    """Return `convert(row[key])`. Any failure becomes a `DataError` that names the key."""
    if key not in row:
        hint = f'name it, as in reader={{"{role}": "KEY"}}' if role else ""
        raise DataError(f"{key}: there is no such key among {first_few(row, 12)}", hint)
    try:
        return convert(row[key])
    except (DataError, TypeError, ValueError, OSError) as error:
        raise as_data_error(key, error) from error


def _optional_images(
    row: Mapping[str, Any], keys: Iterable[str], *, mask: bool
) -> dict[str, PackedImage]:
    packed = (
        (k, _convert_column(row, k, lambda v: pack_optional_image(v, mask=mask))) for k in keys
    )
    return {key: image for key, image in packed if image is not None}


def _pickle(content: RowContent) -> bytes:
    """Pickle a row so that equal rows give equal bytes, in every release."""
    if isinstance(content.image, File):  # a signed URL's query changes between runs
        content = content._replace(image=content.image._replace(query=""))
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, 4)
    pickler.fast = True  # no memo, which would tell equal objects from identical ones
    pickler.dump(
        tuple(content) if content.others else (content.image, content.features, content.masks)
    )
    return stream.getvalue()
