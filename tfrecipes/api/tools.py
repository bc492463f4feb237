"""The commands that look at a dataset or export it, as functions."""

import os
import pathlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from tfrecipes.api.jobs import Logger
from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.limits import limits, using
from tfrecipes.base.text import count as counted
from tfrecipes.config.containers import open_dataset
from tfrecipes.config.jobs import prepare
from tfrecipes.config.registry import lookup
from tfrecipes.config.request import as_arguments, from_keywords
from tfrecipes.config.typed import build
from tfrecipes.contracts.file_formats import Exporter
from tfrecipes.engine.job import Job
from tfrecipes.storage.input import Input
from tfrecipes.storage.paths import is_url
from tfrecipes.stored.dataset import StoredDataset
from tfrecipes.tools import diff as diffing
from tfrecipes.tools.audit import run as auditing
from tfrecipes.tools.audit.report import Audit
from tfrecipes.tools.diff import Diff
from tfrecipes.tools.extract import run as extracting
from tfrecipes.tools.extract.run import Extraction
from tfrecipes.tools.inspect.facts import inspect_dataset
from tfrecipes.tools.inspect.report import Inspection
from tfrecipes.tools.show import draw_dataset
from tfrecipes.tools.verify import Verification, verify_records

if TYPE_CHECKING:
    from PIL.Image import Image

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]


def inspect(path: Paths, split: str | None = None, **settings: Any) -> Inspection:
    """Return the records' features, classes and problems, and code that parses them.

    Args:
        path: The shards, as a file, folder, glob or URL, or several.
        split: The only split to look at.
        **settings: How to read the records, such as `schema={"shape": [28, 28]}`.

    Raises:
        ConfigError: The path or the settings are wrong.
        DataError: The input cannot be opened.
    """
    with _open_records(path, split, settings) as records:
        return inspect_dataset(records, _as_arguments(settings))


def verify(path: Paths, **settings: Any) -> Verification:
    """Check every checksum, image and box, and the manifest. Faults are returned, not raised.

    Args:
        path: The shards, as a file, folder, glob or URL, or several.
        **settings: How to read the records.

    Raises:
        ConfigError: The path or the settings are wrong.
        DataError: The input cannot be opened.
    """
    return verify_records(*_prepare_job(path, "tfrecord", settings), Logger())


def audit(path: Paths, **settings: Any) -> Audit:
    """Find duplicates, leaks between splits, missing or misspelt classes, and faulty boxes.

    Args:
        path: Shards, or any input of `run`.
        **settings: How to read the input, such as `reader="coco"`.

    Raises:
        ConfigError: The path or the settings are wrong.
        DataError: The input cannot be opened.
    """
    return auditing.audit(*_prepare_job(path, "auto", settings), Logger(), _as_arguments(settings))


def diff(old: Paths, new: Paths, **settings: Any) -> Diff:
    """Find the samples that were added, removed, changed or moved to another split.

    Args:
        old: Shards, or any input of `run`.
        new: The dataset to compare it with, which may be of another kind.
        **settings: How to read both.

    Raises:
        ConfigError: The path or the settings are wrong.
        DataError: The input cannot be opened.
    """
    return diffing.diff(
        _prepare_job(old, "auto", settings), _prepare_job(new, "auto", settings), Logger()
    )


def show(
    path: Paths, split: str | None = None, *, count: int = 24, size: int = 224, **settings: Any
) -> "Image":
    """Return a contact sheet of records from all over the input, as a Pillow image.

    Args:
        path: The shards, as a file, folder, glob or URL, or several.
        split: The only split to draw.
        count: How many records to draw.
        size: The longer side of each image, in pixels.
        **settings: How to read the records.

    Raises:
        ConfigError: The path or the settings are wrong.
        DataError: The input cannot be opened.
    """
    if count < 1 or size < 16:
        raise ConfigError("count must be at least 1, and size at least 16")
    with _open_records(path, split, settings) as records:
        return draw_dataset(records, count, size, Logger().warn)[0]


def extract(
    path: Paths,
    output: Path,
    format: str | Exporter = "table",
    *,
    split: str | None = None,
    count: int | None = None,
    exporter: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Extraction:
    """Write records back to image and annotation files.

    Args:
        path: The shards, as for `inspect`.
        output: A local folder that is empty, or does not exist.
        format: An exporter's name, such as `coco`, `yolo` or `voc`, or an instance of your own.
        split: The only split to write.
        count: How many records to write, at most.
        exporter: The named exporter's settings, such as `{"importer": "cvat"}`.
        **settings: How to read the records.

    Raises:
        ConfigError: The path, the output or the settings are wrong.
        DataError: Records were unreadable, once the others have been written. With
            `on_error="skip"`, their errors are in the result instead.
    """
    if count is not None and count < 1:
        raise ConfigError("count must be at least 1")
    if is_url(os.fspath(output)):
        raise ConfigError("extract writes only to a local folder", "extract there, and upload it")
    if exporter is not None and not (isinstance(exporter, Mapping) and isinstance(format, str)):
        hint = 'for example, format="coco", exporter={"importer": "cvat"}'
        raise ConfigError("exporter holds the settings of the exporter that format names", hint)
    if isinstance(format, str):
        name, instance = (
            format,
            build(lookup("exporter", format).value, exporter or {}, "exporter.", {}),
        )
    else:
        name, instance = type(format).__name__, format
    job, source = _prepare_job(path, "tfrecord", settings)
    result = extracting.extract(
        job,
        source,
        Logger(),
        pathlib.Path(output),
        exporter=instance,
        exporter_name=name,
        split=split,
        limit=count,
    )
    if result.errors and job.settings.on_error == "fail":
        raise DataError(
            f"{counted(len(result.errors), 'record')} could not be read, "
            f"first {result.errors[0].message}",
            f'the others are in {output}; on_error="skip" returns the errors instead',
        )
    return result


def _prepare_job(path: Paths, reader: str, settings: dict[str, Any]) -> tuple[Job, Input]:
    """Return a job that reads `path`, with `reader` unless the settings choose another."""
    request = from_keywords(None, {"launcher": "none", **settings, "input": path})
    request.choices.setdefault("reader", reader)
    prepared = prepare(request)
    if prepared.source is None:
        raise ConfigError("no path was given")
    return prepared.job, prepared.source


@contextmanager
def _open_records(
    path: Paths, split: str | None, settings: dict[str, Any]
) -> Iterator[StoredDataset]:
    """Open stored records, and keep the settings' limits in force while they are used."""
    job, source = _prepare_job(path, "tfrecord", settings)
    with using(limits, job.settings.limits):
        yield open_dataset(source, split, job.schema.instance, job.reader.optional.input_config)


def _as_arguments(settings: dict[str, Any]) -> list[str]:
    """Return the settings as the command line takes them, for the commands in a result."""
    return as_arguments(from_keywords(None, settings))
