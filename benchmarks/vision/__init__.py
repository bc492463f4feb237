"""The search for the `vision` JPEG tables, and their trial on other photos and models."""

from pathlib import Path


def halves(folder: Path) -> tuple[list[Path], list[Path]]:
    """The photos to search on, and those to judge on: every other one, by name."""
    photos = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if len(photos) < 4:
        raise SystemExit(f"{folder} holds too few JPEG photos")
    return photos[::2], photos[1::2]
