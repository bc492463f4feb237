"""Tells TFRecord files, and their compression, from everything else by content."""

import io
import re

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.containers.packages import STARTS, install_hint
from tfrecipes.builtin.containers.tfrecord.framing import HEADER, length_in
from tfrecipes.builtin.containers.tfrecord.scan import next_frame
from tfrecipes.storage.file import File
from tfrecipes.storage.inflate import Inflater, compression_of

_HEAD = 2**12
_SEARCH = 2**24  # how far into a file with a damaged start to look for a record
_OTHER_FILES = {
    rb"version https://git-lfs": ("a Git LFS pointer", "fetch the real file with: git lfs pull"),
    rb"(?i)\s*<(!doctype html|html|head)": ("an HTML page", "the download failed; fetch it again"),
    rb"\xff\xd8\xff": ("a JPEG image", "to convert images: tfrecipes input=FOLDER output=OUT"),
    rb"\x89PNG": ("a PNG image", "to convert images: tfrecipes input=FOLDER output=OUT"),
    rb"PK\x03\x04": ("a zip archive", "unpack it first"),
    STARTS["webdataset"]: (
        "a tar archive",
        f"unpack it first, unless it is a WebDataset, which needs: {install_hint('webdataset')}",
    ),
    STARTS["parquet"]: (
        "a Parquet file",
        f"it must hold images, and needs: {install_hint('parquet')}",
    ),
    STARTS["arrayrecord"]: ("an ArrayRecord file", install_hint("arrayrecord")),
    rb"\x28\xb5\x2f\xfd|BZh\d1AY|\xfd7zXZ": (
        "compressed, but not by gzip or zlib",
        "unpack it first",
    ),
    rb"[\t\n\r -~]{12,}\Z": ("a text file", "check the path"),
}


def sniff(file: File, *, search: bool = True) -> str:
    """The compression of a TFRecord file: none, gzip or zlib. Says what any other file is.

    With `search`, a file whose first header is damaged still counts if a later one is sound.
    """
    head = file.read(0, _HEAD)
    # The checksum comes first, because a plain file can start like a compressed one.
    if not head or length_in(head) is not None:
        return "none"
    compression = compression_of(head) or "none"
    if compression != "none":
        head, fault = _inflated_head(file, compression, HEADER.size)
        if length_in(head) is not None or not (head or fault):
            return compression
    for pattern, (kind, hint) in _OTHER_FILES.items():
        if re.match(pattern, head):
            raise DataError(f"not a TFRecord file: it is {kind}", hint)
    if search:
        if _holds_frame(file.read(0, _SEARCH)) and not (compression != "none" and head):
            return "none"
        if compression != "none":
            content, fault = _inflated_head(file, compression, _SEARCH)
            if _holds_frame(content) or (fault and len(content) < HEADER.size):
                return compression
        elif file.size < HEADER.size:
            raise DataError("truncated inside its first header, or not a TFRecord file")
    raise DataError("not a TFRecord file, or corrupt from its first byte", "check the path")


def _holds_frame(data: bytes) -> bool:
    return next_frame(io.BytesIO(data), 0, len(data)) < len(data)


def _inflated_head(file: File, compression: str, size: int) -> tuple[bytes, str]:
    content = bytearray()
    with file.open() as stream:
        inflater = Inflater(stream, compression)
        for block in inflater:
            content += block
            if len(content) >= size:
                break
    return bytes(content), inflater.fault
