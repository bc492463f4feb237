"""Times tfrecipes against the scripts that it replaces, and prints Markdown tables."""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image

from benchmarks import inputs
from benchmarks.timing import Contest, hold
from tfrecipes.config.registry import entries

TFRECIPES = str(Path(sys.executable).with_name("tfrecipes"))
SCRIPTS = {
    "OpenCV script": "opencv",
    "Pillow script": "pillow",
    "TensorFlow script": "tensorflow",
    "TensorFlow, antialiased": "tensorflow-antialias",
    "tf.data pipeline": "tf.data",
    "floor: no resize": "floor",
}


def ours(source: Path, *settings: str) -> list[str]:
    return [TFRECIPES, f"input={source}", "output=out", *settings]


def script(name: str, source: Path, job: str = "shrink") -> list[str]:
    return [sys.executable, "-m", "benchmarks.scripts", name, str(source), "out", job]


def against_scripts(title: str, source: Path, job: str, names: list[str]) -> Contest:
    recipe = "imagenet_upscale" if job == "enlarge" else "imagenet_resize"
    codecs = [f"codec={name}" for name in ("turbo", "opencv") if name in entries("codec")]
    commands = {codec: ours(source, f"+recipe={recipe}", codec) for codec in codecs}
    commands |= {name: script(SCRIPTS[name], source, job) for name in names}
    filter = Image.Resampling.BILINEAR if job == "enlarge" else Image.Resampling.BICUBIC
    return Contest(title, commands, source, filter, tuple(codecs))


def shrink(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    source = inputs.shards(folder / "usual", photos, 8000, 8)
    title = "8,000 photos to shorter side 256, quality 90"
    yield against_scripts(title, source, "shrink", [*SCRIPTS])


def enlarge(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    source = inputs.shards(folder / "few", photos, 1000, 8)
    names = ["OpenCV script", "Pillow script", "TensorFlow script", "tf.data pipeline"]
    yield against_scripts("1,000 photos enlarged three times", source, "enlarge", names)


def large(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    if not (source := folder / "large").exists():
        inputs.shards(source, inputs.twelve_megapixel(photos), 200, 8)
    title = "200 photos of 12 megapixels to 256"
    yield against_scripts(title, source, "shrink", ["OpenCV script"])


def small(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    source = inputs.shards(folder / "thumbnails", inputs.small_photos(), 20_000, 8)
    command = ours(source, "+recipe=imagenet_resize", "resize.size=32", "codec=opencv")
    yield Contest("20,000 images of 80×64 to 32", {"codec=opencv": command}, source)


def written(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    source = inputs.shards(folder / "sixteen", photos, 4000, 16)
    commands = {
        f"container={name}": ours(source, "+recipe=reshard", f"container={name}", "workers=2")
        for name in entries("container")
    }
    yield Contest("4,000 photos in 16 shards, with two workers", commands, source)


def workers(folder: Path, photos: list[bytes]) -> Iterator[Contest]:
    source = inputs.shards(folder / "single", photos, 8000, 1)
    commands = {
        f"workers={n}": ours(source, "+recipe=imagenet_resize", f"workers={n}") for n in (2, 1)
    }
    yield Contest("One input file of 8,000 photos", commands, source)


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
    job.__name__: job
    for job in (shrink, enlarge, large, small, written, workers, files, mnist, startup, scale)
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
    parser.add_argument("--rows", nargs="+", help="only the rows whose names hold one of these")
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the inputs between runs")
    parser.add_argument(
        "--other", help="another release's tfrecipes command, to repeat each table's first row"
    )
    flags = parser.parse_args()
    photos = inputs.read_photos(flags.photos)
    for name in flags.only:
        with tempfile.TemporaryDirectory(prefix="tfrecipes-benchmark-") as scratch:
            kept = (flags.inputs or Path(scratch)).absolute()
            kept.mkdir(parents=True, exist_ok=True)
            for contest in JOBS[name](kept, photos):
                if commands := _chosen(contest.commands, flags.rows):
                    commands |= _by_other_release(commands, flags.other)
                    hold(contest._replace(commands=commands), Path(scratch), flags.rounds)


def _by_other_release(commands: dict[str, list[str]], other: str | None) -> dict[str, list[str]]:
    """Return the first of our own commands as a row for another release, if there is one."""
    for name, (program, *arguments) in commands.items():
        if other and program == TFRECIPES:
            # Under our PYTHONPATH, it would import this checkout.
            return {f"{name}, other release": ["env", "-u", "PYTHONPATH", other, *arguments]}
    return {}


def _chosen(commands: dict[str, list[str]], words: list[str] | None) -> dict[str, list[str]]:
    return {
        name: command
        for name, command in commands.items()
        if not words or any(word.lower() in name.lower() for word in words)
    }


if __name__ == "__main__":
    main()
