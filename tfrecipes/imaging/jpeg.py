"""Reads JPEG headers, detects lost image data, and makes quantisation tables for models."""

import math
import re
import struct
from functools import lru_cache
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.imaging.formats import Header, Pixels, read_orientation

_FRAME_MARKERS = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL, _PROGRESSIVE = (0xC0, 0xC1), 0xC2
_START_OF_SCAN, _RESTART_INTERVAL, _APP0, _APP1, _APP2 = 0xDA, 0xDD, 0xE0, 0xE1, 0xE2
_END_MARKER = b"\xff\xd9"
_MARKERS = {*range(0xC0, 0xD0), *range(0xD9, 0xFF)}
_MAX_CACHED_HEAD = 2**12  # bytes
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
# Warnings of libjpeg about things that lose no image data. simplejpeg gives their text, no code.
_HARMLESS = re.compile("extraneous bytes|JFIF revision|Invalid SOS|Adobe color|ICC|subsampling")


class _Head(NamedTuple):
    """What the segments before a JPEG's image data say."""

    header: Header
    is_sequential: bool
    has_restarts: bool


def _segments(data: bytes) -> list[tuple[int, int, int]]:
    """Return the marker, start and end of each segment up to the first scan. Skip stray bytes."""
    segments, end, size = [], 2, len(data)
    while end + 4 <= size:
        start, marker = end, data[end + 1]
        if data[start] != 0xFF or marker not in _MARKERS:
            if not (match := _MARKER.search(data, start)):
                break
            end = match.start()
            continue
        end = start + 2 + (data[start + 2] << 8 | data[start + 3])
        segments.append((marker, start, end))
        if marker == _START_OF_SCAN and end <= size:
            return segments
    raise DataError("damaged JPEG: it ends before its image data")


def read_header(data: bytes) -> Header:
    """Read a JPEG's header from its segments."""
    return _head_of(data).header


def _head_of(data: bytes) -> _Head:
    """Parse a JPEG's head, with a cache: one encoder gives all images of a size the same head."""
    scan = data.find(b"\xff\xda\x00", 0, _MAX_CACHED_HEAD)
    if scan > 0:
        try:
            return _cached_head(bytes(data[: scan + 2 + data[scan + 3]]))
        except (DataError, IndexError):
            pass  # that may have been the scan of a thumbnail
    return _parse_head(data)


def _parse_head(data: bytes) -> _Head:
    orientation, frame, profile_chunks = 1, None, []
    is_sequential = has_restarts = False
    for marker, start, end in _segments(data):
        is_sequential |= marker in _SEQUENTIAL
        if marker == _RESTART_INTERVAL:
            has_restarts = True
        elif marker == _APP1 and not frame and data.startswith(b"Exif\0", start + 4):
            orientation = read_orientation(data[start + 10 : end])
        elif marker == _APP2 and data.startswith(b"ICC_PROFILE\0", start + 4):
            profile_chunks.append(data[start + 16 : end])  # starts with its number and the count
        elif marker in _FRAME_MARKERS and not frame and end - start >= 10:
            frame = marker, *struct.unpack_from(">BHHB", data, start + 4)
    if not frame:
        raise DataError("damaged JPEG: it does not state its size")
    marker, bits, height, width, components = frame
    if bits != 8:
        raise DataError(f"a {bits}-bit JPEG, which common decoders cannot read")
    quirk = "CMYK" if components == 4 else "arithmetic" if marker > _PROGRESSIVE else ""
    channels = 1 if components == 1 else 3
    profile = b"".join([c[2:] for c in sorted(profile_chunks)]) if profile_chunks else b""
    header = Header(
        "jpeg",
        height,
        width,
        channels,
        orientation=orientation,
        lossless=False,
        quirk=quirk,
        profile=profile,
    )
    return _Head(header, is_sequential, has_restarts)


_cached_head = lru_cache(512)(_parse_head)


def check_end(data: bytes) -> None:
    """Raise `DataError` if the file lacks its end marker. This is the cheap half of `check`."""
    if not data.endswith(_END_MARKER):
        _, _, scan = _segments(data)[-1]
        if data.rfind(_END_MARKER, scan) < 0:
            raise DataError("damaged JPEG: it is cut short")


def check(data: bytes) -> None:
    """Raise `DataError` if any image data is missing, by decoding at an eighth of the size."""
    check_end(data)
    warning = _libjpeg_warning(data)
    if warning and _HARMLESS.search(warning):
        # Only the first warning is reported, so remove its likely cause and look again.
        segments = _segments(data)
        kept = (data[a:b] for marker, a, b in segments if marker not in (_APP0, _APP2))
        _, _, scan = segments[-1]
        warning = _libjpeg_warning(b"".join([data[:2], *kept, data[scan:]]))
    if warning and not _HARMLESS.search(warning):
        raise DataError(f"damaged JPEG: {warning.removeprefix('Corrupt JPEG data: ')}")


def _libjpeg_warning(data: bytes) -> str:
    """Return libjpeg's first warning or error for the file, or "" if it has none."""
    import simplejpeg

    space = "CMYK" if read_header(data).quirk == "CMYK" else "GRAY"
    try:
        simplejpeg.decode_jpeg(data, space, min_height=1, min_width=1, min_factor=8, strict=True)
    except ValueError as error:
        return str(error)
    return ""


def check_decoded(data: bytes, pixels: Pixels) -> None:
    """Raise `DataError` if image data is missing, using decoded pixels to avoid a second decode.

    Where a sequential JPEG lacks data, libjpeg paints mid-grey up to the end of the image or of
    the restart interval. Only files that show such grey, or that are progressive, need `check`.
    """
    head = _head_of(data)
    edge = pixels[:, -1] if head.has_restarts else pixels[-1, -1]
    # Searching bytes is far quicker than NumPy here, and a false match only costs a check.
    if not head.is_sequential or b"\x80" * pixels.shape[2] in edge.tobytes():
        check(data)
    else:
        check_end(data)


def first_image(data: bytes) -> bytes:
    """Return the main image of an MPO file with its data untouched, or any other JPEG as it is."""
    segments = _segments(data)
    for marker, start, end in segments:
        if marker == _APP2 and data.startswith(b"MPF\0", start + 4):
            if b"hdrgm:" in data:  # a gain map is not a second image
                break
            _, _, position = segments[-1]
            while (match := _MARKER.search(data, position)) and match[0] != _END_MARKER:
                position = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
            return data[:start] + data[end : match.end() if match else None]
    return data


class TableCurve(NamedTuple):
    """The curve along which quantisation steps grow from the lowest frequency to the highest."""

    luma_rise: float  # the highest frequency's step, over the lowest's
    chroma_rise: float
    chroma: float  # chroma's lowest step, over luma's
    power: float  # of the curve; above 1, the steps rise late

    def tables(self, step: float) -> tuple[list[int], list[int]]:
        """Return the luma and chroma tables, given luma's lowest step."""
        return self._table(step, self.luma_rise), self._table(step * self.chroma, self.chroma_rise)

    def _table(self, step: float, rise: float) -> list[int]:
        frequencies = (math.hypot(u, v) / math.hypot(7, 7) for u in range(8) for v in range(8))
        steps = (step * (1 + (rise - 1) * frequency**self.power) for frequency in frequencies)
        return [min(255, max(1, round(step))) for step in steps]  # what a baseline JPEG holds


# Found by benchmarks/vision/search.py. A quality takes about the bytes that it takes with the
# standard tables, at 4:4:4.
_VISION = TableCurve(luma_rise=2.1, chroma_rise=7.5, chroma=0.8, power=1.79)
_STEP_AT_50 = 23


def vision_tables(quality: int) -> tuple[list[int], list[int]]:
    """Return luma and chroma quantisation tables tuned for vision models, in row-major order.

    `quality` scales them as libjpeg scales the standard tables.

    They keep more fine detail, and less coarse shading, than the standard ones.
    """
    return _VISION.tables(_STEP_AT_50 * (50 / quality if quality < 50 else 2 - quality / 50))
