"""How soon the first shard of an ImageNet-sized folder appears, and in how much memory.

python -m benchmarks.planning SCRATCH [OTHER_CHECKOUT] [--files N] [--rounds N]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from PIL import Image

from benchmarks import inputs
from benchmarks.timing import environment

_CLASSES = 1000


def imagenet(folder: Path, files: int) -> Path:
    """Hard links to one small JPEG a class, under ImageNet's own kind of names."""
    jpeg = inputs.encode(Image.new("RGB", (16, 16)))
    if not folder.exists():
        for synset in (f"n{n:08d}" for n in range(_CLASSES)):
            (place := folder / "train" / synset).mkdir(parents=True)
            (first := place / f"{synset}_0.JPEG").write_bytes(jpeg)
            for number in range(1, files // _CLASSES):
                os.link(first, f"{place}/{synset}_{number}.JPEG")
    return folder


def first_shard(
    checkout: Path, source: Path, settings: list[str], plugins: str = ""
) -> tuple[float, float]:
    """Seconds, and the megabytes of the largest process."""
    output = source.with_name("out")
    shutil.rmtree(output, ignore_errors=True)
    command = [sys.executable, "-P", "-m", "tfrecipes", f"input={source}", f"output={output}"]
    env = {**environment(checkout), "TFRECIPES_PLUGINS": plugins}
    started = time.perf_counter()
    with subprocess.Popen([*command, *settings], env=env, stderr=subprocess.DEVNULL) as job:
        while not any(output.glob("train-*")):
            if job.poll() is not None:
                raise SystemExit(f"the job ended with status {job.returncode}")
            time.sleep(0.05)
        seconds, parent = time.perf_counter() - started, psutil.Process(job.pid)
        peak = max(_peak(process.pid) for process in (parent, *parent.children()))
        job.kill()
    return seconds, peak


def _peak(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.planning")
    parser.add_argument("scratch", type=Path, help="a folder that keeps the inputs between runs")
    parser.add_argument("others", type=Path, nargs="*", help="checkouts of other releases")
    parser.add_argument("--files", type=int, nargs="+", default=[130_000, 1_300_000])
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    scratch, job = flags.scratch.absolute(), ["+recipe=imagenet"]
    checkouts = [Path(__file__).parent.parent, *(other.absolute() for other in flags.others)]
    for checkout in checkouts:  # compiles its bytecode
        first_shard(checkout, imagenet(scratch / "2000", 2000), job)
    print("| Files | Checkout | Seconds | Ours, over it | Largest process |\n|--:|---|--:|--:|--:|")
    for files in flags.files:
        source = imagenet(scratch / str(files), files)
        rounds = [[first_shard(c, source, job) for c in checkouts] for _ in range(flags.rounds)]
        for number, checkout in enumerate(checkouts):
            rows = [(one[number][0], one[0][0] / one[number][0], one[number][1]) for one in rounds]
            seconds, ratio, peak = map(statistics.median, zip(*rows, strict=True))
            figures = f"{seconds:.1f} | {ratio:.2f} | {peak:.0f} MB"
            print(f"| {files:,} | {checkout.name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
