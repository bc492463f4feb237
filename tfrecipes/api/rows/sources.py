"""The kinds of thing that hold rows. They are known by their members, and none is imported."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError
from tfrecipes.model.sample import Sample

_CHUNK = 1024
_KINDS = "give dicts or Samples, a DataFrame or a Hugging Face dataset; or a dict of them by split"


class Table(NamedTuple):
    rows: Iterable[Any]
    split: str | None
    classes: Mapping[str, Mapping[int, str]]  # the class names that it states, by column


def tables_in(given: Any) -> list[Table]:
    if isinstance(given, str | os.PathLike):
        raise ConfigError("write takes rows, not a path", "use tfrecipes.run(input=PATH, ...)")
    if isinstance(given, Mapping):
        return [_table(rows, str(split)) for split, rows in given.items()]
    return [_table(given, None)]


def _table(rows: Any, split: str | None) -> Table:
    if hasattr(rows, "itertuples"):
        return Table(_of_pandas(rows), split, {})
    if hasattr(rows, "iter_rows"):  # Polars
        return Table(rows.iter_rows(named=True), split, {})
    if hasattr(rows, "cast_column") and rows.features:
        return _of_hugging_face(rows, split)
    is_iterable = isinstance(rows, Iterable) or hasattr(rows, "__getitem__")
    if not is_iterable or isinstance(rows, str | bytes | Mapping | Sample):
        where = "" if split is None else f" for the split {split}"
        raise ConfigError(f"write got {type(rows).__name__}{where}, not rows", _KINDS)
    return Table(rows, split, {})


def _of_pandas(frame: Any) -> Iterator[dict[str, Any]]:
    """Each of pandas's marks for a missing value becomes None."""
    columns = list(map(str, frame.columns))
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise ConfigError(f"the DataFrame has two columns called {repeated[0]}", "rename one")
    for start in range(0, len(frame), _CHUNK):
        chunk = frame.iloc[start : start + _CHUNK]
        for values, gaps in zip(chunk.itertuples(False, None), chunk.isna().values, strict=True):
            yield {k: None if gap else v for k, v, gap in zip(columns, values, gaps, strict=True)}


def _of_hugging_face(dataset: Any, split: str | None) -> Table:
    """Its images are left encoded, unless the user has asked it to do something to them."""
    features = dict(dataset.features)
    is_plain = getattr(dataset, "format", {}).get("type") is None
    for column, feature in features.items():
        if is_plain and type(feature).__name__ == "Image" and feature.mode is None:
            dataset = dataset.cast_column(column, type(feature)(decode=False))
    classes = {c: dict(enumerate(f.names)) for c, f in features.items() if hasattr(f, "names")}
    return Table(dataset, split, classes)
