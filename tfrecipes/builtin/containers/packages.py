"""Install hints and file signatures for the plugins that ship as separate packages."""

import re

from tfrecipes.storage.file import File

PACKAGES = {
    "arrayrecord": "tfrecipes-arrayrecord",
    "webdataset": "tfrecipes-datasets",
    "parquet": "tfrecipes-datasets",
}
INSTALL_URLS = "pip install ./plugins/tfrecipes-urls"
SIGNATURES = {
    "arrayrecord": rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f",  # Riegeli's signature
    "webdataset": rb"(?s).{257}ustar",  # any tar archive
    "parquet": rb"PAR1",
}


def install_hint(container: str) -> str:
    """Return the command that installs a container's package."""
    return f"pip install ./plugins/{PACKAGES[container]}"


def guess_container(file: File) -> str | None:
    """Return the name of the container whose signature starts a file, or None."""
    head = file.read(0, 512)
    return next((name for name, signature in SIGNATURES.items() if re.match(signature, head)), None)
