"""HEIC, which phones save, through the extra `heic`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfrecipes.base.errors import DataError, describe
from tfrecipes.imaging.formats import Header, Pixels

_SRGB_PRIMARIES = (1, 2)  # BT.709's, and unstated


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    try:
        import pillow_heif
    except ImportError:
        message = "a HEIC image, which needs the extra heic"
        raise DataError(message, "pip install 'tfrecipes[heic]'") from None
    pillow_heif.options.DECODE_THREADS = 1  # the workers already use every core
    try:
        yield pillow_heif.open_heif(data, convert_hdr_to_8bit=False)
    except Exception as error:
        raise DataError(f"an unreadable HEIC: {' '.join(describe(error).split())}") from error


def read_header(data: bytes) -> Header:
    """libheif turns the picture upright by itself, and reports the upright size."""
    with _opened(data) as file:
        (width, height), (bands, _, depth) = file.size, file.mode.partition(";")
        profile = file.info.get("icc_profile") or b""
        primaries = file.info.get("nclx_profile", {}).get("color_primaries", 1)
        if not profile and primaries not in _SRGB_PRIMARIES:
            profile = b"nclx"  # no ICC profile, so it cannot be applied, but its loss is told
        dtype = "uint16" if depth else "uint8"
        return Header(
            "heic", height, width, len(bands), dtype, 1, False, len(file), profile=profile
        )


def decode(data: bytes) -> Pixels:
    with _opened(data) as file:
        return np.atleast_3d(np.array(file))
