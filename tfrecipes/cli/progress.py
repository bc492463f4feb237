"""A progress bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Callable
from typing import Any

from tfrecipes.base.text import count, format_duration
from tfrecipes.cli import terminal
from tfrecipes.engine.observer import Observer

_FIRST_LINE, _NEXT_LINE = 2.0, 10.0  # seconds
_SETTLED = 1.5  # seconds of work, before which the pace says little
_MANY_FILES = 10_000


class Progress(Observer):
    def __init__(self, prefix: str = "", *, bar: bool = True) -> None:
        super().__init__()
        self._prefix, self._wants_bar = prefix, bar and sys.stderr.isatty()
        self._bar: Any = None

    def say(self, message: str) -> None:
        terminal.tell(self._prefix + message)

    def warn(self, message: str) -> None:
        super().warn(message)
        terminal.warn(self._prefix + message)

    def start(self, weight: int) -> None:
        self._total, self._done, self._samples = weight, 0.0, 0
        self._started = time.monotonic()
        self._next_line = self._started + _FIRST_LINE
        self._first: tuple[float, float] | None = None  # when work was first reported, and how much
        if self._wants_bar and weight:
            from rich import progress
            from rich.console import Console

            status = progress.TextColumn("{task.description}", markup=False)
            console = Console(stderr=True, markup=False, highlight=False, emoji=False)
            self._bar = progress.Progress(
                progress.BarColumn(), status, console=console, transient=True
            )
            self._task = self._bar.add_task("starting", total=weight)
            self._bar.start()

    def advance(self, weight: float, samples: int) -> None:
        self._done += weight
        self._samples += samples
        self._first = self._first or (time.monotonic(), self._done)
        if self._bar:
            self._bar.update(self._task, completed=self._done, description=self._status())
        elif time.monotonic() >= self._next_line or self._done >= self._total * (1 - 1e-9) > 0:
            self._next_line = time.monotonic() + _NEXT_LINE
            self.say(self._status())

    def stop(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _status(self) -> str:
        elapsed = max(time.monotonic() - self._started, 1e-3)
        share = min(1, self._done / self._total) if self._total else 1
        rate = self._samples / elapsed
        return f"{share:4.0%}  {count(self._samples, 'sample')}  {rate:,.0f}/s  {self._left(share)}"

    def _left(self, share: float) -> str:
        """By the pace since the first report, which also paid for starting the workers."""
        since, before = self._first or (time.monotonic(), self._done)
        seconds, done = time.monotonic() - since, self._done - before
        if share > 1 - 1e-9:
            return "done"
        if seconds < _SETTLED or done <= 0:
            return "estimating"
        return f"{format_duration(seconds * (self._total - self._done) / done)} left"


def listing_lines() -> Callable[[int], None]:
    """For `listing_progress`: says now and then how many files have been found."""
    due = time.monotonic() + _FIRST_LINE

    def report(files: int) -> None:
        nonlocal due
        if files >= _MANY_FILES and time.monotonic() >= due:
            due = time.monotonic() + _FIRST_LINE
            terminal.tell(f"listing: {count(files, 'file')} so far")

    return report
