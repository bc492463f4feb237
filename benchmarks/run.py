"""Times tfrecipes against the scripts that it replaces, and prints Markdown tables."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image

from benchmarks import inputs
from benchmarks.timing import Contest, hold

TFRECIPES = str(Path(sys.executable).with_name("tfrecipes"))
SCRIPTS = {
    "OpenCV script": "opencv",
    "Pillow script": "pillow",
    "TensorFlow script": "tensorflow",
    "tf.data pipeline": "tf.data",
    "floor: no resize": "floor",
}


def ours(source: Path, *settings: str) -> list[str]:
    return [TFRECIPES, f"input={source}", "output=out", *settings]


def script(name: str, source: Path, job: str = "shrink") -> list[str]:
    return [sys.executable, "-m", "benchmarks.scripts", name, str(source), "out", job]


def against_scripts(source: Path, recipe: str, job: str, names: list[str]) -> dict[str, list[str]]:
    rivals = {name: script(SCRIPTS[name], source, job) for name in names}
    return {"tfrecipes": ours(source, f"+recipe={recipe}"), **rivals}


def shrink(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    source = inputs.shards(folder / "usual", photos, 8000, 8)
    commands = against_scripts(source, "imagenet_resize", "shrink", [*SCRIPTS])
    yield Contest("8,000 photos to shorter side 256, quality 90", commands, source)


def enlarge(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    source = inputs.shards(folder / "few", photos, 1000, 8)
    commands = against_scripts(source, "imagenet_upscale", "enlarge", [*SCRIPTS][:4])
    yield Contest("1,000 photos enlarged three times", commands, source, Image.Resampling.BILINEAR)


def large(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    source = inputs.shards(folder / "large", inputs.twelve_megapixel(photos), 200, 8)
    commands = against_scripts(source, "imagenet_resize", "shrink", ["OpenCV script"])
    yield Contest("200 photos of 12 megapixels to 256", commands, source)


def workers(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    source = inputs.shards(folder / "single", photos, 8000, 1)
    commands = {
        f"workers={n}": ours(source, "+recipe=imagenet_resize", f"workers={n}") for n in (2, 1)
    }
    yield Contest("One input file of 8,000 photos", commands)


def files(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    source = inputs.class_folders(folder / "files", photos, 8000)
    copy = f"mkdir out && find '{source}' -type f -print0 | xargs -0 cat > out/all && sync out/all"
    commands = {f"check={check}": ours(source, f"check={check}") for check in ("header", "decode")}
    yield Contest("A folder of 8,000 JPEGs", {"cat and sync": ["sh", "-c", copy], **commands})


def mnist(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    source = inputs.mnist(folder / "mnist")
    commands = {"tfrecipes": ours(source), "TFRecordWriter loop": script("mnist", source)}
    yield Contest("60,000 MNIST-sized images", commands)


def startup(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    def importing(libraries: str) -> list[str]:
        return [sys.executable, "-c", f"import numpy, google.protobuf.descriptor_pb2, {libraries}"]

    inspect = [TFRECIPES, "inspect", str(inputs.shards(folder / "small", photos, 20, 1))]
    yield Contest(
        "inspect on 20 photos", {"its libraries": importing("google_crc32c"), "tfrecipes": inspect}
    )
    demo = [TFRECIPES, "+recipe=imagenet_resize"]
    libraries = importing("cv2, hydra, pluggy, PIL.Image")
    yield Contest(
        "The demo run, making its input too", {"its libraries": libraries, "tfrecipes": demo}
    )


def scale(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    for gzip in (False, True):
        sources = {
            n: inputs.repeated_shard(folder / f"{n}-{gzip}", photos, n // 1000, gzip)
            for n in (8000, 80_000)
        }
        for shuffle in ("false", "true"):
            settings = "+recipe=imagenet_resize", f"shuffle={shuffle}"
            commands = {f"{n:,} photos": ours(source, *settings) for n, source in sources.items()}
            yield Contest(
                f"Ten times the size: {'gzip' if gzip else 'plain'}, {settings[1]}", commands
            )


JOBS: dict[str, Callable[[Path, list[bytes]], Iterator[Contest]]] = {
    job.__name__: job for job in (shrink, enlarge, large, workers, files, mnist, startup, scale)
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.run", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs, repeated as often as needed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=JOBS,
        default=[*JOBS][:-1],
        help="all but scale, which needs 15 GB",
    )
    flags = parser.parse_args()
    photos = inputs.read_photos(flags.photos)
    for name in flags.only:
        with tempfile.TemporaryDirectory(prefix="tfrecipes-benchmark-") as folder:
            for contest in JOBS[name](Path(folder), photos):
                hold(contest, Path(folder), flags.rounds)


if __name__ == "__main__":
    main()
