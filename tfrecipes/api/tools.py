"""The commands that look at a dataset, as functions.

Each takes a file, folder, glob or URL, or several, and the settings of `run` that say how to read
it. Each raises `ConfigError` for bad settings, and `DataError` for an input that it cannot open.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from tfrecipes.api.jobs import Logger
from tfrecipes.base.errors import ConfigError
from tfrecipes.base.limits import limits, using
from tfrecipes.config.containers import open_dataset
from tfrecipes.config.jobs import prepare
from tfrecipes.config.request import as_arguments, from_keywords
from tfrecipes.engine.job import Job
from tfrecipes.storage.input import Input
from tfrecipes.stored.dataset import StoredDataset
from tfrecipes.tools import diff as diffing
from tfrecipes.tools.audit import run as auditing
from tfrecipes.tools.audit.report import Audit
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
    """
    with _open_records(path, split, settings) as records:
        return inspect_dataset(records, _as_arguments(settings))


def verify(path: Paths, **settings: Any) -> Verification:
    """Check every checksum, image and box, and the manifest. Faults are returned, not raised.

    `path` and `settings` are as for `inspect`.
    """
    return verify_records(*_prepare_job(path, "tfrecord", settings), Logger())


def audit(path: Paths, **settings: Any) -> Audit:
    """Find duplicates, leaks between splits, missing or misspelt classes, and faulty boxes.

    `path` may be records, or any input of `run`, and `settings` say how to read it.
    """
    return auditing.audit(*_prepare_job(path, "auto", settings), Logger(), _as_arguments(settings))


def diff(old: Paths, new: Paths, **settings: Any) -> diffing.Diff:
    """Find the samples that were added, removed, changed or moved to another split.

    `old` and `new` may each be records, or any input of `run`. `settings` apply to both.
    """
    return diffing.diff(
        _prepare_job(old, "auto", settings), _prepare_job(new, "auto", settings), Logger()
    )


def show(
    path: Paths, split: str | None = None, *, count: int = 24, size: int = 224, **settings: Any
) -> "Image":
    """Return a contact sheet of records from all over the input, as a Pillow image.

    It has `count` images, each `size` pixels on its longer side. The other arguments are as for
    `inspect`.
    """
    if count < 1 or size < 16:
        raise ConfigError("count must be at least 1, and size at least 16")
    with _open_records(path, split, settings) as records:
        return draw_dataset(records, count, size, Logger().warn)[0]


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
