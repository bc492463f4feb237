"""Defines the exceptions. A message says what happened and where, and a hint what to do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from tfrecipes.base.text import redact

T = TypeVar("T")
E = TypeVar("E", bound=Exception)

_ERRORS_OF_ONE_FILE = (FileNotFoundError, PermissionError, IsADirectoryError)


class Error(Exception):
    """A failure that stops the run whatever `on_error` says, such as a full disk.

    It is also the base of the other errors, so catching it catches them all.

    Attributes:
        message: What happened, and where.
        hint: What to do about it, or "".
        exit_status: The status with which the command exits.
    """

    exit_status = 1
    _location = ""

    def __init__(self, message: str, hint: str = "") -> None:
        self.message, self.hint = redact(message), redact(hint)
        super().__init__(self.message, self.hint)

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message

    def at(self, location: str) -> Self:
        """Return this error with `location`, such as a path, before its message.

        The type and the hint are kept. A location that was added last is not added again.
        """
        if location == self._location:
            return self
        located = self._reworded(f"{location}: {self.message}", self.hint)
        located._location = location
        return located

    def with_hint(self, *choices: str) -> Self:
        """Return this error with another hint, which offers the `choices` that are not empty.

        To keep the present hint, give it as one of them. The type and the message are kept.
        """
        return self._reworded(self.message, "; or ".join(filter(None, choices)))

    def _reworded(self, message: str, hint: str) -> Self:
        # A plugin's subclass may take other arguments, so its own constructor is not called.
        reworded = type(self).__new__(type(self))
        vars(reworded).update(vars(self))
        Error.__init__(reworded, message, hint)
        return reworded


class ConfigError(Error):
    """Bad usage or settings."""

    exit_status = 2


class ForbiddenError(Error):
    """A remote store refused a request, as with HTTP 403."""


class DataError(Error):
    """Bad input. Raised for one sample, it is what `on_error=skip` skips."""


class TemporaryError(DataError):
    """A download failed, and may succeed later. Running the job again retries only these."""


class FileChangedError(DataError):
    """An input file was modified or replaced after it was listed."""

    def __init__(
        self, message: str = "the file changed after it was listed", hint: str = ""
    ) -> None:
        super().__init__(message, hint)


class TruncatedError(DataError):
    """A file ends in the middle of a record."""


class UnknownFormatError(DataError):
    """The first bytes of a file are those of no known format."""


class NoImageError(DataError):
    """A record is intact, but holds no image that can be read."""


class NotAnExampleError(NoImageError):
    """A record is intact, but is not a tf.train.Example message."""


class UnknownPixelFormatError(NoImageError):
    """A record may hold raw pixels, and a schema setting could say how to read them."""


class UnknownShapeError(UnknownPixelFormatError):
    """A feature may hold raw pixels, but nothing states their height and width."""


class SizeMismatchError(UnknownPixelFormatError):
    """A feature of raw pixels has more or fewer values than its stated image size needs."""


class CoordinateRangeError(DataError):
    """Coordinates that should run from 0 to 1 do not, so they are probably in pixels."""


class Drop(Exception):
    """Raised by a plugin to leave a sample out on purpose. Drops are counted by their reason."""


REJECTIONS = DataError, Drop  # these concern one sample, and need not stop the others


def describe(error: BaseException) -> str:
    """Return an exception's message, with URL credentials hidden, for use in another message."""
    if isinstance(error, Error):
        return error.message
    if isinstance(error, OSError) and error.strerror:
        return str(error.strerror)
    return redact(f"{type(error).__name__}: {error}".removesuffix(": "))


def result_or_error(errors: tuple[type[E], ...], function: Callable[..., T], *args: Any) -> T | E:
    """Return a function's result, or else the one of `errors` that it raises."""
    try:
        return function(*args)
    except errors as error:
        return error.with_traceback(None)  # the frames would keep a whole sample in memory


class error_context:
    """Put a location before the message of any `Error` that a `with` block raises.

    Pass a function where the location is costly to work out. This is a class, since a generator
    would be several times slower, and it is entered for every sample.
    """

    def __init__(self, location: str | Callable[[], str]) -> None:
        self._location = location

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Error):
            location = self._location if isinstance(self._location, str) else self._location()
            if (located := error.at(location)) is not error:
                raise located from error


@contextmanager
def plugin_errors(plugin: object, kind: type[Error] = Error, hint: str = "") -> Iterator[None]:
    """Turn an unexpected exception of a plugin into an error of `kind` that names the plugin.

    An `Error` or a `Drop` was raised on purpose, and passes unchanged.
    """
    try:
        yield
    except (Error, Drop):
        raise
    except Exception as error:
        path = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        raise kind(f"{plugin} failed: {path}{describe(error)}", hint) from error


def call_plugin(plugin: object, function: Callable[..., T], *arguments: Any) -> T:
    """Call a plugin for one sample. A failure is a `DataError`, unless the system caused it.

    `plugin` is what the message names. This runs several times a record, so it enters
    `plugin_errors` only after a failure.
    """
    try:
        return function(*arguments)
    except Exception as error:
        is_system = isinstance(error, OSError) and error.errno
        is_system = is_system and not isinstance(error, _ERRORS_OF_ONE_FILE)
        kind = Error if is_system or isinstance(error, MemoryError | ImportError) else DataError
        with plugin_errors(plugin, kind, "" if is_system else "--debug shows where"):
            raise
