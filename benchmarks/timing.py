"""Times whole processes in turn, so that a change in the machine's speed hits all alike."""

import os
import shlex
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import tfrecipes
from benchmarks import inputs
from tfrecipes.imaging.formats import Pixels
from tfrecipes.imaging.metrics import psnr

# A process inherits its parent's peak memory, so a small one stands between.
_STOPWATCH = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
seconds, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
print(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1e3, used.ru_oublock * 512)
"""
_JUDGED = 40  # images


class Contest(NamedTuple):
    title: str
    commands: dict[str, list[str]]  # each writes to the folder `out`; ratios are to the first
    source: Path | None = None  # the input, if it is a folder of ImageNet records
    filter: Image.Resampling | None = None  # by which the output's pixels are judged
    ours: tuple[str, ...] = ()  # rows that each get a column of ratios, in place of the first


class Usage(NamedTuple):
    """What a command took, with its child processes."""

    seconds: float
    cpu_seconds: float
    peak_bytes: float  # of its largest process
    written_bytes: float  # to files on a disk, including those that it deleted again


def tfrecipes_command(*arguments: str, python: str = sys.executable) -> list[str]:
    return [python, "-m", "tfrecipes", *arguments]


def environment(checkout: Path = Path(__file__).parent.parent) -> dict[str, str]:
    """Return the variables under which commands are timed."""
    env = {**os.environ, "PYTHONPATH": str(checkout), "TF_CPP_MIN_LOG_LEVEL": "3"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start would compile the source again
    return env


def measure(command: list[str], folder: Path) -> Usage:
    """Run a command in a folder, from which the last command's output is removed first."""
    for output in ("out", "tfrecipes-out"):
        shutil.rmtree(folder / output, ignore_errors=True)
    os.sync()
    stopwatch = [sys.executable, "-S", "-c", _STOPWATCH, *command]
    done = subprocess.run(stopwatch, cwd=folder, env=environment(), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{shlex.join(command)} failed:\n{done.stderr}")
    return Usage(*map(float, done.stdout.split()))


def _warm_up(contest: Contest, folder: Path) -> None:
    """Run each command on a tiny input, so that all it imports is compiled and in the cache."""
    if contest.source:
        tiny = inputs.shards(folder / "warm-up", inputs.small_photos(), 16, 2)
        for command in contest.commands.values():
            measure([word.replace(str(contest.source), str(tiny)) for word in command], folder)


def hold(contest: Contest, folder: Path, rounds: int) -> None:
    """Run the contest's commands in turn, several times, and print a Markdown table."""
    _warm_up(contest, folder)
    usages: dict[str, list[Usage]] = {name: [] for name in contest.commands}
    rest = {}
    for left in reversed(range(rounds)):
        for name, command in contest.commands.items():
            usages[name].append(usage := measure(command, folder))
            if not left:  # every round writes the same
                cpu = statistics.median(one.cpu_seconds for one in usages[name])
                output = _output(contest, name, folder / "out", usage)
                rest[name] = f"{cpu:.1f} | {usage.peak_bytes / 1e6:.0f} MB | {output}"
    seconds = {name: [one.seconds for one in each] for name, each in usages.items()}
    bases = {f"Over {name}": seconds[name] for name in contest.ours if name in seconds}
    bases = bases or {"Ratio": next(iter(seconds.values()))}
    columns = ["Seconds", *bases, "CPU seconds", "Largest process", "Output", "Written", "PSNR"]
    print(f"\n### {contest.title}\n\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, times in seconds.items():
        figures = np.median([times, *(np.divide(times, base) for base in bases.values())], axis=1)
        print(f"| {name} | {' | '.join(f'{f:.2f}' for f in figures)} | {rest[name]} |", flush=True)


def against_pillow(
    source: Path, output: Path, filter: Image.Resampling
) -> Iterator[tuple[Pixels, Pixels]]:
    """Yield Pillow's resize of each input image, with the output's image."""
    datasets = (tfrecipes.Dataset(folder, channels=3) for folder in (source, output))
    for before, after in zip(*datasets, strict=True):
        ideal = Image.fromarray(before["image"]).resize(after["image"].shape[1::-1], filter)
        yield np.asarray(ideal), after["image"]


def _output(contest: Contest, name: str, folder: Path, usage: Usage) -> str:
    size = sum(path.stat().st_size for path in folder.glob("*") if path.is_file())
    quality = ""
    if contest.source and contest.filter is not None and "floor" not in name:
        pairs = islice(against_pillow(contest.source, folder, contest.filter), _JUDGED)
        quality = f"{statistics.mean(psnr(*pair) for pair in pairs):.1f}"
    if not size:
        return " | | "
    return f"{size / 1e6:.0f} MB | {usage.written_bytes / size:.2f} | {quality}"
