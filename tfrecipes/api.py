"""Running a job from Python."""

import logging
import os
from typing import Any

from tfrecipes.config.jobs import demo_input, prepare
from tfrecipes.config.registry import take_warnings
from tfrecipes.config.request import from_keywords
from tfrecipes.engine.observer import Observer
from tfrecipes.engine.result import Result
from tfrecipes.engine.runner import run_job

_log = logging.getLogger("tfrecipes")


class _Logger(Observer):
    def say(self, message: str) -> None:
        _log.info(message)

    def warn(self, message: str) -> None:
        super().warn(message)
        _log.warning(self.warnings[-1])


def run(recipe: str | os.PathLike[str] | None = None, **settings: Any) -> Result:
    """Run a recipe, given by name or path, with the same settings as the command line.

    A block of settings is a dict: `resize={"size": 320}`. A plugin is chosen by its name,
    `codec="pil"`, or with settings: `reader={"plugin": "csv", "label": "breed"}`.
    Raises `ConfigError` for bad settings, `DataError` for bad input, and `Error` for the rest.
    """
    observer = _Logger()
    for warning in take_warnings():
        observer.warn(warning)
    job, source, _ = prepare(from_keywords(recipe, {"launcher": "none", **settings}))
    return run_job(job, source or demo_input(job), observer)
