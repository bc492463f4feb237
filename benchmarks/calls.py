"""Counts the calls that one record costs: `python -m benchmarks.calls [--functions JOB]`.

Every call that Python's profiler sees counts, built-in functions too. Unlike time, the count is
the same on every run. Two sizes of input are converted, so that the cost of starting cancels out.
"""

import argparse
import cProfile
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cloudpickle

import tfrecipes
from benchmarks import inputs
from tfrecipes.builtin.executors import Local
from tfrecipes.config.registry import entries

_FEW, _MANY = 200, 600  # records
_RESIZE = {"recipe": "imagenet_resize", "resize": {"size": 32}}
JOBS: dict[str, dict[str, Any]] = {
    "resize": {**_RESIZE, "codec": "opencv"},
    "turbo": {**_RESIZE, "codec": "turbo"},
    "copy": {},
    "reshard": {"recipe": "reshard"},
    **{c: {"recipe": "reshard", "container": c} for c in ("arrayrecord", "webdataset", "parquet")},
}


class ProfiledWorker(ThreadPoolExecutor):
    """One worker in this process, whose tasks are profiled from unpickling to their reply."""

    def __init__(self) -> None:
        super().__init__(1)
        self.profile = cProfile.Profile()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        request = cloudpickle.dumps((fn, args))

        def run() -> Any:
            with self.profile:
                function, arguments = pickle.loads(request)
                reply = pickle.dumps(function(*arguments))
            return pickle.loads(reply)

        return super().submit(run)


def count_calls(source: Path, settings: dict[str, Any]) -> Counter[tuple[str, bool]]:
    """Run a job, and count the calls of each function (False), and of built-ins in it (True)."""
    worker = ProfiledWorker()
    with patch.object(Local, "open", lambda *_: worker), tempfile.TemporaryDirectory() as output:
        tfrecipes.run(input=source, output=output, workers=1, **settings)
    calls: Counter[tuple[str, bool]] = Counter()
    for entry in worker.profile.getstats():
        if not isinstance(code := entry.code, str):
            name = f"{'/'.join(Path(code.co_filename).parts[-2:])} {code.co_qualname}"
            calls[name, False] += entry.callcount
            callees = entry.calls or ()
            calls[name, True] += sum(c.callcount for c in callees if isinstance(c.code, str))
    return calls


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.calls", description=__doc__)
    parser.add_argument("--functions", choices=JOBS, help="list one job's calls by function")
    chosen = parser.parse_args().functions
    installed = {*entries("codec"), *entries("container"), None}
    with tempfile.TemporaryDirectory() as folder:
        photos = inputs.small_photos()
        few, many = (inputs.shards(Path(folder, str(n)), photos, n, 1) for n in (_FEW, _MANY))
        print("| Job | Calls a record | Of Python functions |\n|---|--:|--:|")
        jobs = {chosen: JOBS[chosen]}.items() if chosen else JOBS.items()
        for name, settings in jobs:
            if not {settings.get("codec"), settings.get("container")} <= installed:
                continue
            count_calls(few, settings)  # imports and caches
            calls = count_calls(many, settings)
            calls.subtract(count_calls(few, settings))
            each = Counter({key: count / (_MANY - _FEW) for key, count in calls.items()})
            in_python = sum(count for (_, built_in), count in each.items() if not built_in)
            print(f"| {name} | {each.total():.0f} | {in_python:.0f} |", flush=True)
    if chosen:
        print("\n Calls  Built-ins that it calls")
        for function in sorted(f for f, built_in in each if not built_in and each[f, False] >= 0.5):
            print(f"{each[function, False]:6.0f} {each[function, True]:3.0f}  {function}")


if __name__ == "__main__":
    main()
