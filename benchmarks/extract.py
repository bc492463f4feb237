"""How `extract` uses cores and memory: python -m benchmarks.extract [RECORDS]

Exports copies of the demo set's records, with their masks, as COCO.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tfrecipes
from tfrecipes.base.processes import usable_cores
from tfrecipes.builtin.readers import demo


def measure(source: Path, workers: int) -> tuple[float, float]:
    """Seconds, and the megabytes of the largest process."""
    output = source.with_name("files")
    command = ["extract", source, "-o", output, "--as", "coco", f"workers={workers}"]
    started = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "tfrecipes", *map(str, command)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - started
    assert status == 0
    shutil.rmtree(output)
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main(records: int) -> None:
    cores = usable_cores(1)
    print("| Records | Workers | Records a second | Largest process, MB |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        demo.write("coco", folder / "coco")
        result = tfrecipes.run(
            input=folder / "coco/annotations/instances_train.json",
            output=folder / "records",
            reader={"masks": True},
        )
        shard = next((folder / "records").glob("train-*")).read_bytes()
        copies = max(1, records // result.records // 10)
        (folder / "in").mkdir()
        for shards, workers in ((1, cores), (10, 1), (10, cores)):
            for number in range(shards):
                (folder / "in" / f"train-{number}").write_bytes(shard * copies)
            seconds, megabytes = measure(folder / "in", workers)
            total = shards * copies * result.records
            print(f"| {total:,} | {workers} | {total / seconds:,.0f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
