"""The containers that come in packages of their own, so that a user without one learns of it."""

import re

from tfrecipes.storage.file import File

PACKAGES = {
    "arrayrecord": "tfrecipes-arrayrecord",
    "webdataset": "tfrecipes-datasets",
    "parquet": "tfrecipes-datasets",
}
SIGNATURES = {
    "arrayrecord": rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f",  # Riegeli's signature
    "webdataset": rb"(?s).{257}ustar",
    "parquet": rb"PAR1",
}


def install_hint(container: str) -> str:
    """Return the command that installs a container's package."""
    return f"pip install ./plugins/{PACKAGES[container]}"


def container_holding(file: File) -> str | None:
    """Return the container that a file's first bytes suggest. Any tar counts as a WebDataset."""
    head = file.read(0, 512)
    return next((name for name, signature in SIGNATURES.items() if re.match(signature, head)), None)
