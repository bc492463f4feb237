"""The search for the `vision` JPEG tables, and their trial on other photos and models."""

from pathlib import Path

from benchmarks import inputs


def halves(folder: Path) -> tuple[list[Path], list[Path]]:
    """The photos to search on, and those to judge on: every other one, by name."""
    photos = inputs.photo_paths(folder)
    if len(photos) < 4:
        raise SystemExit(f"{folder} holds too few JPEG photos")
    return photos[::2], photos[1::2]
