"""Says what a file is when no codec here can decode it."""

import re
from collections.abc import Iterable
from itertools import islice

from tfrecipes.base.errors import DataError
from tfrecipes.storage import paths
from tfrecipes.storage.file import File

HEAD = 512  # bytes from the start of a file that tell its format

_KINDS = {
    "a DICOM image": rb".{128}DICM",
    "a JPEG XL image": rb"\0\0\0\x0cJXL |\xff\x0a",
    "an OpenEXR image": rb"v/1\x01",
    "a Radiance HDR image": rb"#\?(RADIANCE|RGBE)",
    "a Photoshop document": rb"8BPS\0[\x01\x02]",
    "a FITS image": rb"SIMPLE  = ",
    "a NIfTI volume": rb".{344}n[+i]1\0|....n[+i]2\0",
    "a camera's raw file": rb"....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]\x08\0|IIU\0[\x08\x18]\0",
    "an SVG drawing": rb"\s*(<[?!][^>]*>\s*)*<svg",
    "a PDF document": rb"%PDF-",
}


def foreign_kind(head: bytes) -> str:
    """Such as "a DICOM image", from the first `HEAD` bytes. Empty if it is none that is known."""
    head = head[:HEAD]
    return next((kind for kind, magic in _KINDS.items() if re.match(magic, head, re.DOTALL)), "")


def cannot_read(kind: str) -> DataError:
    hint = "export it as JPEG, PNG or TIFF, or choose a codec plugin that adds its format"
    return DataError(f"{kind}, which the codec cannot read", hint)


def refuse_foreign(files: Iterable[File]) -> None:
    """For an input in which no image was found: says so if its first files are of a known kind."""
    for file in islice(files, 20):
        if file.size and (kind := foreign_kind(file.read(0, HEAD))):
            error = cannot_read(kind)
            raise DataError(f"{paths.shown(file.path)}: {error.message}", error.hint)


def refusal(data: bytes) -> DataError:
    """For bytes that are in no readable format."""
    if kind := foreign_kind(data):
        return cannot_read(kind)
    if data.startswith(b"version https://git-lfs"):
        return DataError(
            "a Git LFS pointer, not an image", "fetch the real file with: git lfs pull"
        )
    return DataError(f"not an image: it starts with {data[:16]!r}" if data else "empty file")
