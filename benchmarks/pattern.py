"""The time and memory that `reader=pattern` takes to list an input, against `image_folder`.

python -m benchmarks.pattern SCRATCH [FILES]

Each listing runs in a process of its own, up to the table of items from which a job is planned.
"""

import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.planning import imagenet
from tfrecipes.builtin.readers.image_folder import ImageFolder
from tfrecipes.builtin.readers.pattern.reader import Pattern
from tfrecipes.builtin.readers.pattern.tables import JoinedTable
from tfrecipes.builtin.readers.pattern.template import Template
from tfrecipes.contracts.conversion import Reader
from tfrecipes.engine.item_table import ItemTable
from tfrecipes.storage.input import Input

_READERS: dict[str, Reader] = {
    "image_folder": ImageFolder(),
    "pattern, a list": Pattern(
        ("train/{label}/{id}.JPEG",), tables=(JoinedTable("rows.txt", "{label}/{id} {split}"),)
    ),
    "pattern, a CSV": Pattern(("train/*/{id}.JPEG",), tables=(JoinedTable("rows.csv"),)),
}


def _write_tables(folder: Path) -> None:
    """List every image, in another order than the folders have."""
    names = [name[:-5] for _, _, names in os.walk(folder / "train") for name in names]
    with open(folder / "rows.txt", "w") as text, open(folder / "rows.csv", "w") as table:
        table.write("id,label,split\n")
        for number, name in enumerate(sorted(names, key=lambda name: name[::-1])):
            label, split = name.partition("_")[0], "train" if number % 10 else "test"
            text.write(f"{label}/{name} {split}\n")
            table.write(f"{name},{label},{split}\n")


def _list(name: str, folder: Path) -> tuple[int, float, float, float]:
    """Return the number of samples, seconds, seconds of CPU and peak megabytes."""
    import gc

    gc.set_threshold(50_000)  # as the command does
    started, cpu = time.perf_counter(), time.process_time()
    table = ItemTable(_READERS[name].scan(Input(folder)).items, seed=0)
    assert not table.failures
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return len(table.weights), time.perf_counter() - started, time.process_time() - cpu, peak


def _long_lines() -> None:
    print("\n| 40 fields like | Characters | To match | To reject |\n|---|--:|--:|--:|")
    for field, cell in (("{f%d}_", "1_"), ("{f%d:.+} ", "1 ")):
        template = Template("".join(field % n for n in range(40)) + "{:[xy]}", is_line=True)
        template.match(cell * 100)  # compiles what long lines need
        for length in (10_000, 100_000, 1_000_000):
            times = []
            for end in "xz":
                started = time.process_time()
                assert bool(template.match(cell * (length // 2) + end)) == (end == "x")
                times.append(f"{1000 * (time.process_time() - started):.1f} ms")
            print(f"| `{field % 1}` | {length:,} | {' | '.join(times)} |")


def main(scratch: Path, files: int) -> None:
    print("| Reader | Files | Seconds | CPU | Memory |\n|---|--:|--:|--:|--:|")
    for size in (files // 10, files):
        folder = imagenet(scratch / f"pattern-{size}", size)
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            if not (folder / "rows.csv").exists():
                pool.submit(_write_tables, folder).result()
            for name in _READERS:
                listed, seconds, cpu, peak = pool.submit(_list, name, folder).result()
                figures = f"{listed:,} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} MB"
                print(f"| {name} | {figures} |", flush=True)
    _long_lines()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]) if sys.argv[2:] else 1_000_000)
