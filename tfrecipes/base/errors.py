"""Every error says what happened and where; its hint says what to do."""

from tfrecipes.base.text import redact


class Error(Exception):
    """A failure that stops the run whatever `on_error` says, such as a full disk."""

    exit_status = 1

    def __init__(self, message: str, hint: str = "") -> None:
        self.message, self.hint = redact(message), redact(hint)
        super().__init__(self.message, self.hint)

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class ConfigError(Error):
    """Bad usage or settings."""

    exit_status = 2


class ForbiddenError(Error):
    """A store has turned a request down."""


class DataError(Error):
    """Bad input. Raised for one sample, it is what `on_error=skip` passes over."""


class NoImageError(DataError):
    """A record that is sound, but holds no image that can be read."""


class NotAnExampleError(NoImageError):
    """A record is intact, but is no tf.train.Example message."""


class UnknownPixelFormatError(NoImageError):
    """A record may hold raw pixels, and a schema setting could say how to read them."""


class CoordinateRangeError(DataError):
    """Coordinates that should run from 0 to 1 do not, so they are probably in pixels."""


class Drop(Exception):
    """Raised by a plugin to leave a sample out on purpose. Drops are counted by their reason."""


def describe(error: BaseException) -> str:
    """One phrase for any exception."""
    if isinstance(error, Error):
        return error.message
    if isinstance(error, OSError) and error.strerror:
        return str(error.strerror)
    return redact(f"{type(error).__name__}: {error}".removesuffix(": "))
