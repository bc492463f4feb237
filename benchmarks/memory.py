"""The memory that each sample of a folder costs a job: `python -m benchmarks.memory [SAMPLES]`.

Two sizes of input are converted, so that the memory which any job needs cancels out.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.timing import measure, tfrecipes_command

_SHARD_SAMPLES = 1000  # at both sizes, or the memory of the shard being written would count too
# In order, because the update needs the first job's output.
_JOBS = {
    "New shards": ["output=kept"],
    "`splits`": ["output=out", "splits={train:0.9,validation:0.1}"],
    "`dedupe`": ["output=out", "transforms=[dedupe]"],
    "`update`": ["output=kept", "update=true"],
}


def peaks(photos: list[bytes]) -> dict[str, float]:
    """Return the bytes of each job's largest process."""
    with tempfile.TemporaryDirectory() as name:
        inputs.class_folders(Path(name, "in"), photos, len(photos))
        command = tfrecipes_command("input=in", f"shards={len(photos) // _SHARD_SAMPLES}")
        return {
            title: measure([*command, *settings], Path(name)).peak_bytes
            for title, settings in _JOBS.items()
        }


def main(many: int = 100_000) -> None:
    photos, few = inputs.synthetic_photos(many, size=(32, 32), cells=(8, 8), grain=0), many // 4
    small, large = peaks(photos[:few]), peaks(photos)
    print(f"| Job | {few:,} samples | {many:,} | Bytes for each further sample |")
    print("|---|--:|--:|--:|")
    for title in _JOBS:
        each = (large[title] - small[title]) / (many - few)
        print(
            f"| {title} | {small[title] / 1e6:.0f} MB | {large[title] / 1e6:.0f} MB | {each:.0f} |"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
