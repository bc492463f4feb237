"""Facts about the installed package: its version, and where its data files are."""

from pathlib import Path

__version__ = "0.3.0"


def shipped(folder: str) -> Path:
    """Return the folder `conf` or `recipes`: inside the package, or beside it in a checkout."""
    package = Path(__file__).parent.parent
    inside = package / "_shipped" / folder
    return inside if inside.is_dir() else package.parent / folder
