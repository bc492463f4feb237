import logging

from tfrecipes.base.text import printable
from tfrecipes.config.registry import take_warnings
from tfrecipes.engine.observer import Observer

_log = logging.getLogger("tfrecipes")


class Logger(Observer):
    """Tells the `tfrecipes` logger, beginning with any plugin that failed to load."""

    def __init__(self) -> None:
        super().__init__()
        for warning in take_warnings():
            self.warn(warning)

    def say(self, message: str) -> None:
        _log.info(printable(message))

    def warn(self, message: str) -> None:
        super().warn(message)
        _log.warning(printable(self.warnings[-1]))
