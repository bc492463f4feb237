"""The commands that look at a dataset, as functions. Their settings are those of `run`."""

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
    """What records hold, what is odd about them, and code that parses them."""
    with _records(path, split, settings) as records:
        return inspect_dataset(records, _words(settings))


def verify(path: Paths, **settings: Any) -> Verification:
    """Check every checksum, image and box, and the manifest. Faults are returned, not raised."""
    return verify_records(*_job(path, "tfrecord", settings), Logger())


def audit(path: Paths, **settings: Any) -> Audit:
    """Find duplicates, leaks between splits and missing classes, in records or any input."""
    return auditing.audit(*_job(path, "auto", settings), Logger(), _words(settings))


def diff(old: Paths, new: Paths, **settings: Any) -> diffing.Diff:
    """The samples that were added, removed, changed or moved to another split."""
    return diffing.diff(_job(old, "auto", settings), _job(new, "auto", settings), Logger())


def show(
    path: Paths, split: str | None = None, *, count: int = 24, size: int = 224, **settings: Any
) -> "Image":
    """A contact sheet of `count` records from all over the input, each `size` pixels long."""
    if count < 1 or size < 16:
        raise ConfigError("count must be at least 1, and size at least 16")
    with _records(path, split, settings) as records:
        return draw_dataset(records, count, size, Logger().warn)[0]


def _job(path: Paths, reader: str, settings: dict[str, Any]) -> tuple[Job, Input]:
    request = from_keywords(None, {"launcher": "none", **settings, "input": path})
    request.choices.setdefault("reader", reader)
    prepared = prepare(request)
    if prepared.source is None:
        raise ConfigError("no path was given")
    return prepared.job, prepared.source


@contextmanager
def _records(path: Paths, split: str | None, settings: dict[str, Any]) -> Iterator[StoredDataset]:
    job, source = _job(path, "tfrecord", settings)
    with using(limits, job.settings.limits):
        yield open_dataset(source, split, job.schema.instance)


def _words(settings: dict[str, Any]) -> list[str]:
    """For the commands that a result suggests."""
    return as_arguments(from_keywords(None, settings))
