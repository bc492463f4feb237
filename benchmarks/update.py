"""An update after 1% of new photos, against converting all of them again.

python -m benchmarks.update PHOTOS SCRATCH
"""

import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.inputs import class_folders, read_photos

_PHOTOS, _ROUNDS = 8000, 3
_JOB = ["transforms=[resize]", "quality=90", "splits={train:0.9,validation:0.1}"]


def seconds_for(folder: Path, *settings: str) -> float:
    command = [sys.executable, "-m", "tfrecipes", "input=photos", *_JOB, *settings]
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def main(source: Path, folder: Path) -> None:
    photos = read_photos(source)
    class_folders(folder / "photos", photos, _PHOTOS)
    seconds_for(folder, "output=out")
    ratios, idle = [], []
    for turn in range(_ROUNDS):
        for number in range(_PHOTOS // 100):
            path = folder / f"photos/class{number % 20}/new-{turn}-{number}.jpg"
            path.write_bytes(photos[number % len(photos)])
        rebuild = seconds_for(folder, "output=rebuilt")
        shutil.rmtree(folder / "rebuilt")
        ratios.append(seconds_for(folder, "output=out", "update=true") / rebuild)
        idle.append(seconds_for(folder, "output=out", "update=true") / rebuild)
    print(f"An update with 1% new: {statistics.median(ratios):.2f} of a rebuild's time")
    print(f"An update with none: {statistics.median(idle):.2f}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) / "update")
