"""How a run tells its caller what is happening."""

from tfrecipes.base.text import redact
from tfrecipes.engine.output.folder import Receipt


class Observer:
    """Keeps the warnings, and shows nothing. The command line's shows everything."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def say(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        self.warnings.append(redact(message))

    def start(self, weight: int) -> None:
        """Conversion begins, with this many bytes to read."""

    def advance(self, weight: float, samples: int) -> None:
        pass

    def shard_done(self, receipt: Receipt) -> None:
        pass

    def stop(self) -> None:
        pass
