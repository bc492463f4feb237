"""The plugins that ship as separate packages, and the signatures of their files."""

import re

from tfrecipes.storage.file import File

PACKAGES = {
    ("codec", "turbo"): "tfrecipes-turbo",
    ("codec", "vips"): "tfrecipes-vips",
    ("container", "arrayrecord"): "tfrecipes-arrayrecord",
    ("executor", "dask"): "tfrecipes-dask",
    ("metric", "model"): "tfrecipes-model",
    **{(kind, "urls"): "tfrecipes-urls" for kind in ("reader", "recipe")},
    **{
        (kind, name): "tfrecipes-datasets"
        for kind in ("container", "reader", "recipe")
        for name in ("parquet", "webdataset")
    },
}
SIGNATURES = {
    "arrayrecord": rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f",  # Riegeli's signature
    "webdataset": rb"(?s).{257}ustar",  # any tar archive
    "parquet": rb"PAR1",
}


def guess_container(file: File) -> str | None:
    """Return the name of the container whose signature starts a file, or None."""
    head = file.read(0, 512)
    return next((name for name, signature in SIGNATURES.items() if re.match(signature, head)), None)
