"""How soon the first shard of an ImageNet-sized folder appears, and in how much memory.

python -m benchmarks.planning SCRATCH [OTHER_CHECKOUT]
"""

import io
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil
from PIL import Image

_CLASSES, _ROUNDS = 1000, 3


def imagenet(folder: Path, files: int) -> Path:
    """Hard links to one small JPEG a class, under ImageNet's own kind of names."""
    stream = io.BytesIO()
    Image.new("RGB", (16, 16)).save(stream, "JPEG")
    for synset in () if folder.exists() else (f"n{n:08d}" for n in range(_CLASSES)):
        (place := folder / "train" / synset).mkdir(parents=True)
        (first := place / f"{synset}_0.JPEG").write_bytes(stream.getvalue())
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
    env = {**os.environ, "PYTHONPATH": str(checkout), "TFRECIPES_PLUGINS": plugins}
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


def main(scratch: Path, checkouts: list[Path]) -> None:
    print("| Files | Checkout | Seconds | Largest process |\n|--:|---|--:|--:|")
    for files in (130_000, 1_300_000):
        source = imagenet(scratch / str(files), files)
        rounds = [
            [first_shard(c, source, ["+recipe=imagenet"]) for c in checkouts]
            for _ in range(_ROUNDS)
        ]
        for checkout, results in zip(checkouts, zip(*rounds, strict=True), strict=True):
            seconds, peak = map(statistics.median, zip(*results, strict=True))
            print(f"| {files:,} | {checkout.name} | {seconds:.1f} | {peak:.0f} MB |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), [Path(__file__).parent.parent, *map(Path, sys.argv[2:])])
