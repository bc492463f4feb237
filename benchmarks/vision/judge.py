"""python -m benchmarks.vision.judge PHOTOS MODEL...: `imagenet_compact` on the other half.

A MODEL is a path, with any more of the metric's settings: "vit.onnx metric.mean=0.5".
"""

import shlex
import sys
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.vision import halves
from tfrecipes.config.jobs import prepare
from tfrecipes.config.request import from_arguments
from tfrecipes.engine.observer import Observer
from tfrecipes.tools.sweeps.launch import Outcome, Task, launch
from tfrecipes.tools.sweeps.ranges import Range, difference, mean_range

# The third takes about the bytes of the second, and so shows what the tables add.
JOBS = {
    "imagenet_resize": "+recipe=imagenet_resize",
    "imagenet_compact": "+recipe=imagenet_compact",
    "standard tables": "+recipe=imagenet_compact jpeg_tables=standard quality=77",
}


def outcomes(records: Path, model: str) -> list[Outcome]:
    path, *settings = shlex.split(model)
    common = [f"input={records}", "dry_run=true", "metric=model", f"metric.path={path}", *settings]
    tasks: list[Task] = []
    for own in JOBS.values():
        job, source, _ = prepare(from_arguments([*own.split(), *common]))
        assert source
        tasks.append((job, source, Observer()))
    return launch(tasks, [], str(records.parent))


def shown(found: Range | None) -> str:
    assert found
    return f"{found['mean']:.4f} ±{found['high'] - found['mean']:.4f}"


def main(folder: str, *models: str) -> None:
    photos = [path.read_bytes() for path in halves(Path(folder))[1]]
    print("| Model | Job | Bytes | Score | Lower by | Agreement |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        records = inputs.shards(Path(scratch, "in"), photos, len(photos), 1)
        for model in models:
            found = outcomes(records, model)
            for name, outcome in zip(JOBS, found, strict=True):
                if not (outcome.result and found[0].result):
                    raise SystemExit(f"{name}: {outcome.error}")
                scores, figures = outcome.verdict.scores, outcome.verdict.figures
                cells = [
                    Path(shlex.split(model)[0]).stem,
                    name,
                    f"{outcome.result.bytes / found[0].result.bytes:.1%}",
                    shown(mean_range(list(scores.values()))),
                    shown(difference(found[0].verdict.scores, scores)),
                    f"{mean_range(figures['agreement'])['mean']:.0%}" if figures else "",
                ]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
