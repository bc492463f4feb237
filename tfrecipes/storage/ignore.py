"""Implements the setting `ignore`, which hides some of an input's files from every reader."""

import re
from collections.abc import Iterable, Sequence
from contextvars import ContextVar

from tfrecipes.base.errors import ConfigError


class Ignore:
    """Matches absolute paths against globs, by the rules of a .gitignore file.

    A glob with no slash, or only a final one, matches a name at any depth. Any other starts from
    one of `roots`. A glob that matches a folder hides all that is below it.

    Raises:
        ConfigError: A glob is malformed.
    """

    def __init__(self, globs: Sequence[str], roots: Iterable[str]) -> None:
        start = "|".join(re.escape(root.rstrip("/")) for root in dict.fromkeys(roots))
        self._patterns = {glob: re.compile(f"(?:{start})/{_to_regex(glob)}") for glob in globs}
        self._used: set[str] = set()

    def hides(self, path: str) -> bool:
        """Return whether any glob matches the path, or a folder above it."""
        matching = [glob for glob, pattern in self._patterns.items() if pattern.match(path)]
        self._used.update(matching)
        return bool(matching)

    def unused(self) -> list[str]:
        """Return the globs that have hidden nothing so far."""
        return [glob for glob in self._patterns if glob not in self._used]


def _to_regex(glob: str) -> str:
    from fsspec.utils import glob_translate

    name = glob.rstrip("/")
    relative = name.removeprefix("./").lstrip("/") if "/" in name else f"**/{name}"
    try:
        return f"(?:{glob_translate(relative)}|{glob_translate(f'{relative}/**')})"
    except ValueError as error:
        raise ConfigError(f"ignore: {glob}: {error}", "write it as in **/*.txt") from None


# While a job detects and lists its input. It applies to the further folders and archives that a
# reader opens, so that no reader has to pass it on.
ignoring: ContextVar[Ignore | None] = ContextVar("ignoring", default=None)


def is_ignored(path: str) -> bool:
    """Return whether the running job's `ignore` hides a path."""
    ignore = ignoring.get()
    return ignore is not None and ignore.hides(path)
