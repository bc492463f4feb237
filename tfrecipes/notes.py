"""Warnings that are counted rather than printed, since one may apply to a million samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_current: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(message: str) -> None:
    """Count `message` for the closing summary, which names the first sample that it applied to."""
    collected = _current.get()
    if collected is not None and message not in collected:
        collected.append(message)


@contextmanager
def collecting() -> Iterator[list[str]]:
    collected: list[str] = []
    token = _current.set(collected)
    try:
        yield collected
    finally:
        _current.reset(token)
