"""Reads PNG headers, and verifies checksums."""

import struct
import zlib
from collections.abc import Iterator

from tfrecipes.base.errors import DataError
from tfrecipes.imaging.formats import Header, read_orientation

_PALETTE = 3
_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_MAX_PROFILE_BYTES = 2**24
_CHANNELS = {0: 1, 2: 3, _PALETTE: 3, 4: 2, 6: 4}  # by colour type


def _chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yield the name of each chunk, with the start and end of its content."""
    start = 16
    while start <= len(data):
        length, name = struct.unpack_from(">I4s", data, start - 8)
        if start + length + 4 > len(data):
            break
        yield name, start, start + length
        if name == b"IEND":
            return
        start += length + 12
    raise DataError("damaged PNG: it is cut short")


def read_header(data: bytes) -> Header:
    """Read a PNG's header from the chunks before its image data."""
    if len(data) < 33 or data[12:16] != b"IHDR" or data[25] not in _CHANNELS:
        raise DataError("damaged PNG: its header is unreadable")
    width, height, bits, colour = struct.unpack_from(">IIBB", data, 16)
    channels, orientation, frames, profile = _CHANNELS[colour], 1, 1, b""
    quirk = "palette" if colour == _PALETTE else f"{bits}-bit" if bits != 8 else ""
    for name, start, end in _chunks(data):
        if name == b"IDAT":
            break
        if name == b"tRNS" and channels in (1, 3):
            channels, quirk = channels + 1, quirk or "colour-keyed"
        elif name == b"eXIf":
            orientation = read_orientation(data[start:end].removeprefix(b"Exif\0\0"))
        elif name == b"iCCP":
            profile = _read_profile(data[start:end])
        elif name == b"acTL":
            frames, quirk = int.from_bytes(data[start : start + 4]), quirk or "animated"
    quirk = quirk or ("grey and alpha" if channels == 2 else "")
    dtype = "uint16" if bits == 16 else "uint8"
    return Header(
        "png",
        height,
        width,
        channels,
        dtype,
        orientation,
        frames=frames,
        quirk=quirk,
        profile=profile,
    )


def _read_profile(chunk: bytes) -> bytes:
    try:  # after its name and the method of compression
        return zlib.decompressobj().decompress(chunk.partition(b"\0")[2][1:], _MAX_PROFILE_BYTES)
    except zlib.error:
        return b""  # viewers ignore a broken one too


def without_metadata(data: bytes) -> bytes:
    """Remove text and profile chunks. Pillow refuses a PNG if one inflates past a megabyte."""
    kept = (data[a - 8 : b + 4] for name, a, b in _chunks(data) if name not in _METADATA)
    return b"".join([data[:8], *kept])


def check(data: bytes) -> None:
    """Verify the checksums that TensorFlow verifies and Pillow does not."""
    view = memoryview(data)
    for name, start, end in _chunks(data):
        critical = name[:1].isupper()
        if critical and zlib.crc32(view[start - 4 : end]) != int.from_bytes(data[end : end + 4]):
            raise DataError(f"damaged PNG: its {name.decode('latin-1')} chunk fails its checksum")
