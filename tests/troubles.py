"""Transforms that make trouble on cue. `install` makes them a plugin package for subprocesses."""

import ctypes
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Trouble:
    """Does something to one sample, and takes its time over all."""

    on: str | None = None
    does: str = "nothing"
    path: str = ""
    seconds: float = 0

    def __call__(self, sample, rng):
        time.sleep(self.seconds)
        if sample.name == self.on:
            getattr(self, self.does)(Path(self.path))
        return sample

    def segfault(self, path):
        ctypes.string_at(0)

    def die_once(self, path):
        if not path.exists():
            path.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def remove(self, path):
        path.unlink(missing_ok=True)

    def change(self, path):
        os.utime(path, (1, 1))

    def wait(self, path):
        path.with_suffix(".reached").touch()
        while not path.exists():
            time.sleep(0.01)


def tfrecipes_register(registry):
    registry.add_transform("trouble", Trouble)


def install():
    """The environment in which the package is installed."""
    site = Path("site").absolute()
    (site / "troubles-1.dist-info").mkdir(parents=True)
    (site / "troubles.py").write_bytes(Path(__file__).read_bytes())
    (site / "troubles-1.dist-info/METADATA").write_text("Name: troubles\nVersion: 1\n")
    (site / "troubles-1.dist-info/entry_points.txt").write_text(
        "[tfrecipes]\ntroubles = troubles\n"
    )
    return {"PYTHONPATH": str(site)}
