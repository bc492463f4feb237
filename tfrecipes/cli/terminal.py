"""Prints lines for a person. Users' text stays text: nothing here reads markup or escapes."""

import sys
from collections.abc import Iterable
from typing import TextIO

from tfrecipes.base.errors import Error
from tfrecipes.base.text import printable, redact


def _write(stream: TextIO, line: str) -> None:
    encoding = stream.encoding or "utf-8"
    # One write a line, so that the lines of several ranks do not mix.
    stream.write(
        printable(redact(line)).encode(encoding, "backslashreplace").decode(encoding) + "\n"
    )
    stream.flush()


def print_out(lines: Iterable[str]) -> None:
    """Print results to standard output."""
    for line in lines:
        _write(sys.stdout, line)


def print_err(line: str) -> None:
    """Print a line of progress to standard error."""
    _write(sys.stderr, line)


def warn(message: str) -> None:
    """Print a warning to standard error."""
    print_err(f"warning: {message}")


def report(error: Error) -> None:
    """Print an error and its hint to standard error."""
    print_err(f"error: {error.message}")
    if error.hint:
        first, *choices = error.hint.split("\n  ")  # a hint may list choices, one a line
        for line in (f"hint: {first}", *(f"  {choice}" for choice in choices)):
            print_err(line)
