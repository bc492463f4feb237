"""python -m benchmarks.vision.judge PHOTOS MODEL...: `imagenet_compact` on the other half.

A MODEL is a path, with any more of the metric's settings: "vit.onnx metric.mean=0.5".
`python -m benchmarks.vision.export FOLDER` makes the three models of the manual.
"""

import argparse
import shlex
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.vision import halves
from tfrecipes.config.jobs import prepare
from tfrecipes.config.request import from_arguments
from tfrecipes.engine.context import Observer
from tfrecipes.tools.sweeps.compare import Interval, mean_interval, paired_difference
from tfrecipes.tools.sweeps.jobs import JobOutcome, JobToRun, launch

# The third takes about the bytes of the second, and so shows what the tables add.
JOBS = {
    "imagenet_resize": "+recipe=imagenet_resize",
    "imagenet_compact": "+recipe=imagenet_compact",
    "standard tables": "+recipe=imagenet_compact jpeg_tables=standard quality=77",
}


def outcomes(records: Path, model: str) -> list[JobOutcome]:
    path, *settings = shlex.split(model)
    common = [f"input={records}", "dry_run=true", "metric=model", f"metric.path={path}", *settings]
    tasks: list[JobToRun] = []
    for arguments in JOBS.values():
        job, source, *_ = prepare(from_arguments([*arguments.split(), *common]))
        assert source
        tasks.append((job, source, Observer()))
    return launch(tasks, [], str(records.parent))


def shown(interval: Interval | None) -> str:
    assert interval
    return f"{interval['mean']:.4f} ±{interval['high'] - interval['mean']:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--searched", action="store_true", help="use the search's own photos")
    flags = parser.parse_args()
    searched, others = halves(flags.photos)
    photos = [path.read_bytes() for path in (searched if flags.searched else others)]
    print("| Model | Job | Bytes | Score | Lower by | Agreement |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        records = inputs.shards(Path(scratch, "in"), photos, len(photos), 1)
        for model in flags.models:
            results = outcomes(records, model)
            for name, outcome in zip(JOBS, results, strict=True):
                if not (outcome.result and results[0].result):
                    raise SystemExit(f"{name}: {outcome.error}")
                scores, figures = outcome.scores.by_sample, outcome.scores.figures
                cells = [
                    Path(shlex.split(model)[0]).stem,
                    name,
                    f"{outcome.result.bytes / results[0].result.bytes:.1%}",
                    shown(mean_interval(list(scores.values()))),
                    shown(paired_difference(results[0].scores.by_sample, scores)),
                    f"{mean_interval(figures['agreement'])['mean']:.0%}" if figures else "",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
