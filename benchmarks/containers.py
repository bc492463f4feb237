"""Times a change of container against scripts that use each format's own writer."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.container_scripts import WRITERS
from benchmarks.run import ours
from benchmarks.timing import Contest, hold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG photos")
    parser.add_argument("--thousands", type=int, default=8, help="of photos in the input")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--containers", nargs="+", choices=WRITERS, default=[*WRITERS])
    parser.add_argument("--no-memory", action="store_true", help="skip ten times the input")
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the inputs between runs")
    arguments = parser.parse_args()
    photos, files = inputs.read_photos(arguments.photos), arguments.thousands
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (kept := (arguments.inputs or folder).absolute()).mkdir(parents=True, exist_ok=True)
        usual = inputs.shards(
            kept / ("usual" if files == 8 else str(files)), photos, 1000 * files, files
        )
        large = inputs.repeated_shard(folder / "large", photos, 10 * files, gzip=False)
        for container in arguments.containers:
            chosen = f"container={container}"
            script = [sys.executable, "-m", "benchmarks.container_scripts", container]
            commands = {
                "tfrecipes +recipe=reshard": ours(usual, "+recipe=reshard", chosen),
                "script": [*script, str(usual), "out"],
                # tfrecipes names a shard only once it is on the disk.
                "script, then sync": ["sh", "-c", '"$@" && sync', "sh", *script, str(usual), "out"],
                "tfrecipes, checking every image": ours(usual, chosen),
            }
            hold(
                Contest(f"{files},000 photos to {container}", commands, usual),
                folder,
                arguments.rounds,
            )
            if not arguments.no_memory:
                tenfold = {"tfrecipes +recipe=reshard": ours(large, "+recipe=reshard", chosen)}
                hold(Contest(f"{10 * files},000 photos to {container}", tenfold), folder, 1)


if __name__ == "__main__":
    main()
