"""A frame is a length, the length's checksum, a payload and the payload's checksum."""

import struct

from google_crc32c import value as crc32c

from tfrecipes.base.errors import DataError

HEADER = struct.Struct("<QI")
FOOTER_SIZE = 4
OVERHEAD = HEADER.size + FOOTER_SIZE


def mask(crc: int) -> bytes:
    return ((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def checksum(data: bytes) -> bytes:
    return mask(crc32c(data))


def header_for(length: int) -> bytes:
    packed = length.to_bytes(8, "little")
    return packed + checksum(packed)


def frame(payload: bytes) -> bytes:
    return b"".join((header_for(len(payload)), payload, checksum(payload)))


def length_in(header: bytes) -> int | None:
    """The payload length that a header states, or None if it is not a sound header."""
    packed = header[:8]
    return int.from_bytes(packed, "little") if checksum(packed) == header[8:12] else None


def unframe(data: bytes) -> bytes:
    """The payload of one whole frame, with both checksums verified."""
    payload = data[HEADER.size : -FOOTER_SIZE]
    if length_in(data) != len(data) - OVERHEAD:
        raise DataError("corrupt: its length fails its checksum")
    if checksum(payload) != data[-FOOTER_SIZE:]:
        raise DataError("corrupt: its data fails its checksum")
    return payload
