"""Warnings that are counted rather than printed, since one may apply to a million samples."""

from contextvars import ContextVar

_current: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def note(message: str) -> None:
    """Record a warning about the current sample. The final summary counts each message."""
    collected = _current.get()
    if collected is not None and message not in collected:
        collected.append(message)


def collected_notes() -> list[str]:
    """Return the notes that the innermost `collecting` block has so far."""
    return list(_current.get() or ())


class DetectionWarning(str):
    """A note that the whole input may have been misread. It stops a detected reader."""


def warn_or_stop(message: str) -> None:
    """Record a warning that stops the job if its reader was detected, and not named."""
    note(DetectionWarning(message))


class Remark(str):
    """A note that needs no action, and so is shown as information and not as a warning."""


def remark(message: str) -> None:
    """Record what was done to the current sample, where the user need do nothing about it."""
    note(Remark(message))


class collecting:
    """Collect the notes of a `with` block in a list. A class is faster here than a generator."""

    def __init__(self, notes: list[str] | None = None) -> None:
        self._notes = [] if notes is None else notes

    def __enter__(self) -> list[str]:
        self._token = _current.set(self._notes)
        return self._notes

    def __exit__(self, *details: object) -> None:
        _current.reset(self._token)
