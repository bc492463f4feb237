"""How `extract` uses cores and memory: python -m benchmarks.extract [RECORDS]

Exports copies of the demo set's records, with their masks, as COCO.
"""

import sys
import tempfile
from pathlib import Path

import tfrecipes
from benchmarks.timing import measure, tfrecipes_command
from tfrecipes.base.processes import usable_cores
from tfrecipes.builtin.readers import demo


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
            arguments = "extract", "in", "-o", "out", "--as", "coco", f"workers={workers}"
            usage = measure(tfrecipes_command(*arguments), folder)
            seconds, megabytes = usage.seconds, usage.peak_bytes / 1e6
            total = shards * copies * result.records
            print(f"| {total:,} | {workers} | {total / seconds:,.0f} | {megabytes:.0f} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
