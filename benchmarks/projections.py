"""Compares what dry runs and budgets project for `imagenet_resize` with what it then writes."""

import argparse
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tfrecipes
from benchmarks import inputs

_BUDGETS = (12_500, 18_750, 37_500)  # bytes a photo: 100, 150 and 300 MB for 8,000


def resize(source: Path, **settings: Any) -> tfrecipes.Result:
    shutil.rmtree(output := source.with_name("out"), ignore_errors=True)
    return tfrecipes.run("imagenet_resize", input=source, output=output, **settings)


def print_dry_runs(source: Path, seeds: int) -> None:
    real = resize(source).bytes
    runs = [resize(source, dry_run=True, seed=seed) for seed in range(seeds)]
    projected = f"{runs[0].bytes / 1e6:.1f} ± {runs[0].bytes_error / 1e6:.1f} MB"
    print(f"A dry run projects {projected}, and the real run writes {real / 1e6:.1f} MB.")
    held = sum(abs(run.bytes - real) <= run.bytes_error for run in runs)
    print(f"The error range holds for {held} of {seeds} seeds.")


def print_budgets(source: Path, count: int) -> None:
    print("\n| `budget` | Quality | Output | Of the budget |\n|--:|--:|--:|--:|")
    for budget in (count * each for each in _BUDGETS):
        result = resize(source, budget=budget)
        figures = f"{result.quality} | {result.bytes / 1e6:.1f} MB | {result.bytes / budget:.0%}"
        print(f"| {budget / 1e6:g}MB | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.projections", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG photos")
    parser.add_argument("--records", type=int, default=8000)
    parser.add_argument("--seeds", type=int, default=20, help="how many dry runs to make")
    flags = parser.parse_args()
    logging.disable(logging.WARNING)  # every job would repeat the same ones about the photos
    photos = inputs.read_photos(flags.photos)
    with tempfile.TemporaryDirectory() as folder:
        source = inputs.shards(Path(folder, "in"), photos, flags.records, 8)
        print_dry_runs(source, flags.seeds)
        print_budgets(source, flags.records)


if __name__ == "__main__":
    main()
