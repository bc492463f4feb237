"""Times whole processes in turn, so that a change in the machine's speed hits all alike."""

import os
import shutil
import statistics
import subprocess
import sys
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import tfrecipes
from tfrecipes.imaging.metrics import psnr

# A process inherits its parent's peak memory, so a small one stands between.
_STOPWATCH = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_JUDGED = 40  # images


class Contest(NamedTuple):
    title: str
    commands: dict[str, list[str]]  # each writes to the folder `out`; ratios are to the first
    judged_against: Path | None = None  # the input, where the output's pixels can be judged
    filter: Image.Resampling = Image.Resampling.BICUBIC
    ours: tuple[str, ...] = ()  # rows that each get a column of ratios, in place of the first


def hold(contest: Contest, folder: Path, rounds: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in contest.commands}
    rest = {}
    env = {
        **os.environ,
        "PYTHONPATH": str(Path(__file__).parent.parent),
        "TF_CPP_MIN_LOG_LEVEL": "3",
    }
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start would compile the source again
    for left in reversed(range(rounds)):
        for name, command in contest.commands.items():
            for output in ("out", "tfrecipes-out"):
                shutil.rmtree(folder / output, ignore_errors=True)
            os.sync()
            stopwatch = [sys.executable, "-S", "-c", _STOPWATCH, *command]
            done = subprocess.run(stopwatch, cwd=folder, env=env, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(f"{name} failed:\n{done.stderr}")
            elapsed, kilobytes = done.stdout.split()
            seconds[name].append(float(elapsed))
            if not left:  # every round writes the same
                output = _output(contest, name, folder / "out")
                rest[name] = f"{int(kilobytes) / 1000:.0f} MB | {output}"
    bases = {f"Over {name}": seconds[name] for name in contest.ours if name in seconds}
    bases = bases or {"Ratio": next(iter(seconds.values()))}
    columns = ["Seconds", *bases, "Largest process", "Output", "PSNR"]
    print(f"\n### {contest.title}\n\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, times in seconds.items():
        figures = np.median([times, *(np.divide(times, base) for base in bases.values())], axis=1)
        print(f"| {name} | {' | '.join(f'{f:.2f}' for f in figures)} | {rest[name]} |", flush=True)


def _output(contest: Contest, name: str, folder: Path) -> str:
    size = sum(path.stat().st_size for path in folder.glob("*") if path.is_file())
    quality = ""
    if contest.judged_against and "floor" not in name:
        pairs = zip(
            *(tfrecipes.Dataset(f, channels=3) for f in (contest.judged_against, folder)),
            strict=True,
        )
        scores = []
        for before, after in islice(pairs, _JUDGED):
            ideal = Image.fromarray(before["image"]).resize(
                after["image"].shape[1::-1], contest.filter
            )
            scores.append(psnr(np.asarray(ideal), after["image"]))
        quality = f"{statistics.mean(scores):.1f}"
    return f"{size / 1e6:.0f} MB | {quality}" if size else " | "
