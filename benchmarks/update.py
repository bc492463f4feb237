"""An update after 1% of new photos, against converting all of them again.

python -m benchmarks.update PHOTOS SCRATCH
"""

import shutil
import statistics
import sys
from pathlib import Path

from benchmarks.inputs import class_folders, read_photos
from benchmarks.timing import measure, tfrecipes_command

_PHOTOS, _ROUNDS = 8000, 3
_JOB = ["transforms=[resize]", "quality=90", "splits={train:0.9,validation:0.1}"]


def seconds_for(folder: Path, *settings: str) -> float:
    return measure(tfrecipes_command("input=photos", *_JOB, *settings), folder).seconds


def main(source: Path, folder: Path) -> None:
    photos = read_photos(source)
    class_folders(folder / "photos", photos, _PHOTOS)
    seconds_for(folder, "output=kept")
    ratios, idle = [], []
    for turn in range(_ROUNDS):
        for number in range(_PHOTOS // 100):
            path = folder / f"photos/class{number % 20}/new-{turn}-{number}.jpg"
            path.write_bytes(photos[number % len(photos)])
        rebuild = seconds_for(folder, "output=out")
        ratios.append(seconds_for(folder, "output=kept", "update=true") / rebuild)
        idle.append(seconds_for(folder, "output=kept", "update=true") / rebuild)
    print(f"An update with 1% new: {statistics.median(ratios):.2f} of a rebuild's time")
    print(f"An update with none: {statistics.median(idle):.2f}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) / "update")
