"""Runs a job from Python: `run` for an input on disk, and `write` for rows in memory."""

import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, cast

from tfrecipes.api.rows import RowInput, Rows
from tfrecipes.api.spooling import spool_rows
from tfrecipes.base.errors import ConfigError
from tfrecipes.base.notes import collecting
from tfrecipes.base.text import printable
from tfrecipes.config.jobs import demo_input, prepare, prepare_rows
from tfrecipes.config.registry import take_warnings
from tfrecipes.config.request import from_keywords
from tfrecipes.engine.context import Observer
from tfrecipes.engine.output.locks import work_folder
from tfrecipes.engine.runner import Result, explain_os_errors, run_job
from tfrecipes.storage import paths

_log = logging.getLogger("tfrecipes")


class Logger(Observer):
    """Reports to the `tfrecipes` logger, starting with any warnings from loading plugins."""

    def __init__(self) -> None:
        super().__init__()
        for warning in take_warnings():
            self.warn(warning)

    def info(self, message: str) -> None:
        _log.info(printable(message))

    def warn(self, message: str) -> None:
        super().warn(message)
        _log.warning(printable(self.warnings[-1]))


def run(recipe: str | os.PathLike[str] | None = None, **settings: Any) -> Result:
    """Run a job with the same settings as the command line, and return its result.

    Args:
        recipe: A recipe's name or path. By default, that of the detected reader.
        **settings: A block of settings is a dict: `resize={"size": 320}`. A plugin is chosen by its
            name, `codec="pil"`, or with settings: `reader={"plugin": "csv", "label": "breed"}`.
            Among the `transforms` may be functions that take a `Sample`, and return one or a list,
            and `Transform` objects.
            The `executor` may be an `Executor` object.

    Raises:
        ConfigError: The settings are wrong.
        DataError: The input is bad.
        Error: Anything else failed, such as the disk.
    """
    observer = Logger()
    prepared = prepare(from_keywords(recipe, {"launcher": "none", **settings}))
    prepared.announce(observer)
    return run_job(prepared.job, prepared.source or demo_input(prepared.job), observer)


def write(
    rows: Any,
    output: str | os.PathLike[str],
    *,
    recipe: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Result:
    """Write rows from Python into shards, and return the job's result.

    A row's `image` is a path, encoded bytes, a Pillow image or an array. Its `label` is a number
    or a name, `split` and `filename` are honoured, and other values become features. A Hugging
    Face `ClassLabel` gives the class names. Images keep their bytes also when they come from such
    a dataset, or as a Pillow image that has only been opened.

    A feature is stored exactly, or you get a warning or an error. Floats, and integers in a column
    that has floats, become float32, with a warning if that changes a whole number or how a fraction
    prints. A DataFrame's column of whole floats with gaps becomes int64 if float32 would round it.

    `None`, `pandas.NA`, `NaT` and a DataFrame's `NaN` become an empty list, and are an error inside
    a list. Dates and times become ISO 8601 text. An array or nested lists become one flat list,
    with a warning that the shape is lost. A dict gives a feature for each member, as `key/member`.

    The rows are read once, and wait in the output's `.tfrecipes/work`, or in `TMPDIR` if the output
    is a URL. That takes as much disk space as their arrays and bytes. Images given by path are not
    copied, so their files must stay until the call returns.

    Args:
        rows: An iterable of dicts or `Sample`s, a DataFrame or a Hugging Face dataset; or a dict
            of those by split.
        output: A folder or URL.
        recipe: A recipe's name or path.
        **settings: As for `run`. `reader={"image": "img", "label": "breed"}` chooses other keys.

    Raises:
        ConfigError: The settings are wrong.
        DataError: A row is bad. The message gives its number, from 0, and its key. With
            `on_error="skip"`, the row goes into `rejects.jsonl` instead.
        Error: Anything else failed, such as the disk.
    """
    if not isinstance(output, str | os.PathLike):
        raise ConfigError(f"output is a folder or a URL, not {type(output).__name__}")
    observer = Logger()
    # The settings are checked first, since the rows may not be there to read a second time.
    request = from_keywords(recipe, {"launcher": "none", **settings, "output": output})
    prepared = prepare_rows(request, Rows)
    prepared.announce(observer)
    job = prepared.job
    reader, skip = cast(Rows, job.reader.instance), job.settings.on_error == "skip"
    formats = {job.settings.format, job.writing_schema.optional.default_format}
    exact_pixels = formats == {"keep"} and job.settings.value_range is None
    folder = paths.absolute(paths.normal(output))
    with ExitStack() as stack:
        with explain_os_errors(folder):  # but not those of the rows' own iterator
            work = stack.enter_context(work_folder(None if job.settings.dry_run else folder))
        with collecting() as notes:
            spool = spool_rows(rows, reader, work, skip=skip, exact_pixels=exact_pixels)
        for message in notes:
            observer.warn(message)
        job = replace(job, reader=job.reader.with_instance(reader.with_spool(spool)))
        return run_job(job, RowInput(spool.splits), observer)
