"""What the command line says about a job: its input, its progress, and a closing summary."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from tfrecipes.base.text import count, first_few, format_duration, format_size, table
from tfrecipes.cli import terminal
from tfrecipes.config.jobs import Prepared, demo_input
from tfrecipes.engine.context import Observer
from tfrecipes.engine.runner import Result
from tfrecipes.model.records.profile import Profile
from tfrecipes.storage.input import Input


def announce_and_get_input(prepared: Prepared) -> Input:
    """Print the job's notices, and return its input, or a demo set if it has none."""
    prepared.announce(Progress())
    if prepared.source:
        return prepared.source
    source = demo_input(prepared.job)
    terminal.print_out([f"No input was given, so this runs on a generated demo set: {source}"])
    return source


_FIRST_LINE_SECONDS, _NEXT_LINE_SECONDS = 2.0, 10.0
_WARM_UP_SECONDS = 1.5  # before this, the pace says little
_MANY_FILES = 10_000


class Progress(Observer):
    """Shows a progress bar on a terminal, and plain lines anywhere else."""

    def __init__(self, prefix: str = "", *, bar: bool = True) -> None:
        super().__init__()
        self._prefix, self._wants_bar = prefix, bar and sys.stderr.isatty()
        self._bar: Any = None

    def info(self, message: str) -> None:
        terminal.print_err(self._prefix + message)

    def warn(self, message: str) -> None:
        super().warn(message)
        terminal.warn(self._prefix + message)

    def start(self, weight: int) -> None:
        self._total, self._done, self._samples = weight, 0.0, 0
        self._started = time.monotonic()
        self._next_line = self._started + _FIRST_LINE_SECONDS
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
        elif time.monotonic() >= self._next_line or self._is_finished():
            self._next_line = time.monotonic() + _NEXT_LINE_SECONDS
            self.info(self._status())

    def stop(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _is_finished(self) -> bool:
        return self._total > 0 and self._done >= self._total * (1 - 1e-9)  # a sum of floats

    def _status(self) -> str:
        elapsed = max(time.monotonic() - self._started, 1e-3)
        share = min(1, self._done / self._total) if self._total else 1
        rate = self._samples / elapsed
        samples = count(self._samples, "sample")
        return f"{share:4.0%}  {samples}  {rate:,.0f}/s  {self._time_left(share)}"

    def _time_left(self, share: float) -> str:
        """Return the time left as text, from the rate since the workers first reported."""
        since, before = self._first or (time.monotonic(), self._done)
        seconds, done = time.monotonic() - since, self._done - before
        if share > 1 - 1e-9:
            return "done"
        if seconds < _WARM_UP_SECONDS or done <= 0:
            return "estimating"
        return f"{format_duration(seconds * (self._total - self._done) / done)} left"


def listing_reporter() -> Callable[[int], None]:
    """Return a callback for `listing_progress` that prints the count of files now and then."""
    due = time.monotonic() + _FIRST_LINE_SECONDS

    def report(files: int) -> None:
        nonlocal due
        if files >= _MANY_FILES and time.monotonic() >= due:
            due = time.monotonic() + _FIRST_LINE_SECONDS
            terminal.print_err(f"listing: {count(files, 'file')} so far")

    return report


_REASONS_SHOWN = 5
_NOTABLE_GROWTH = 1.1  # keys and checksums alone add a few percent, which needs no explanation


def summary(result: Result) -> list[str]:
    """Return the lines that close a run: counts, sizes, rejects, and what to do next."""
    if result.dry_run:
        return _dry_run_summary(result)
    reused = f" ({result.reused:,} finished earlier)" if result.reused else ""
    stats = result._stats
    before = result.input_bytes / max(1, result.records - stats.extra_records + result.rejected)
    after, shards = result.bytes / max(1, result.records), count(len(result.shards), "shard")
    lines = [
        f"{result.output}: {count(result.records, 'record')} in {shards}"
        f"{reused}, {result.rejected:,} rejected, {format_duration(result.seconds)}",
        f"  total size  {format_size(result.input_bytes)} -> {format_size(result.bytes)}"
        + _ratio(result),
        f"  mean size   {format_size(before)} -> {format_size(after)}",
    ]
    if stats.extra_records:
        lines.insert(1, f"  made from   {count(result.records - stats.extra_records, 'sample')}")
    has_grown = result.input_bytes and result.bytes > _NOTABLE_GROWTH * result.input_bytes
    if has_grown and not result.kept:  # an update cannot tell why the records that it copies grew
        lines.append(f"  The output grew because {_why_larger(result)}.")
    reasons = Counter(reject["reason"] for reject in result._stats.rejects)
    commonest = reasons.most_common(_REASONS_SHOWN)
    lines += [f"  rejected {n:,}: {reason}" for reason, n in commonest]
    if unlisted := reasons.total() - sum(n for _, n in commonest):
        lines.append(f"  rejected {unlisted:,} for other reasons")
    if reasons and not result.remaining:
        lines.append(f"  {result.output}/rejects.jsonl names each rejected sample.")
    if result.remaining:
        lines.append(
            f"Still to come, from other ranks or jobs: {count(len(result.remaining), 'shard')} "
            f"({first_few(result.remaining, 3)}). Whoever finishes last publishes the dataset."
        )
    if result._stats.unpacked and (code := _decoding_lines(result._stats.profile)):
        lines += [
            "",
            "The pixels are now encoded. In your reading code, parse them as a string and",
        ]
        lines += ["replace tf.io.decode_raw and the reshape with:", "", *(f"    {c}" for c in code)]
    return lines


def _dry_run_summary(result: Result) -> list[str]:
    lines = [
        f"Dry run on {count(result._sampled, 'sample')}; nothing was written. Projected:",
        f"  records  {result.records:,} ({result.rejected:,} rejected)",
        f"  size     {format_size(result.bytes)} ± {format_size(result.bytes_error)}, from "
        f"{format_size(result.input_bytes)}{_ratio(result)}",
        f"  time     {format_duration(result.seconds)}",
    ]
    if result._feature_changes:
        lines += ["", *table([["feature", "role", "will be"], *map(list, result._feature_changes)])]
    return lines


def _ratio(result: Result) -> str:
    return f" ({result.bytes / result.input_bytes:.2f}×)" if result.input_bytes else ""


def _why_larger(result: Result) -> str:
    """Return the main reason why the output is larger than the input."""
    stats = result._stats
    if stats.grew and 10 * stats.grew.total() >= result.records:
        return stats.grew.most_common(1)[0][0]
    reasons = [reason for reason, _ in stats.grew.most_common(1)]
    reasons += ["the input was compressed"] if stats.inflated else []
    reasons += ["samples became several records, each encoded anew"] if stats.extra_records else []
    reasons = reasons or ["each record adds its keys, labels and checksums to the image"]
    return ", and ".join(filter(None, [*reasons, result._padding]))


def _decoding_lines(profile: Profile) -> list[str]:
    from tfrecipes.tools.inspect.snippet import decoding_lines  # few jobs need its imports

    return decoding_lines(profile)
