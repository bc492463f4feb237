"""Small generated datasets, one for each reader, so that every recipe runs with no input."""

from pathlib import Path


def write(name: str, folder: Path) -> None:
    from tfrecipes.builtin.readers.demo import annotated, classified

    (classified.SETS | annotated.SETS)[name](folder)
