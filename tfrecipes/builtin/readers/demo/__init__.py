"""Small generated datasets, one for each input layout, so that every recipe runs with no input."""

from pathlib import Path


def write(layout: str, folder: Path) -> None:
    from tfrecipes.builtin.readers.demo import annotated, classified

    (classified.LAYOUTS | annotated.LAYOUTS)[layout](folder)
