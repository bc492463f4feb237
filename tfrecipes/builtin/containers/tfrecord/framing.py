"""Writes and checks TFRecord frames, and finds them in a stream that may be damaged.

A frame is a length, the length's checksum, a payload and the payload's checksum.
"""

import os
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import BinaryIO, NamedTuple

from google_crc32c import extend as extend_crc32c
from google_crc32c import value as crc32c

from tfrecipes.base.errors import DataError, TruncatedError
from tfrecipes.base.limits import limits
from tfrecipes.base.text import format_size

HEADER_SIZE, FOOTER_SIZE = 12, 4
OVERHEAD = HEADER_SIZE + FOOTER_SIZE

_BLOCK = 2**16
_RECOVERY_BYTES = 2**26  # how far to search for the end of a record with a bad header


def _mask_crc(crc: int) -> bytes:
    """Return a CRC32C as TFRecord stores it: rotated, with a constant added."""
    return ((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def checksum(data: bytes) -> bytes:
    """Return the masked CRC32C of some bytes."""
    return _mask_crc(crc32c(data))


@lru_cache(2**14)  # the lengths of small records repeat, and only for them does the time matter
def header_for(length: int) -> bytes:
    """Return the header of a frame whose payload has this length."""
    packed = length.to_bytes(8, "little")
    return packed + checksum(packed)


def frame(payload: bytes) -> bytes:
    """Return a payload with its header and checksum."""
    return b"".join((header_for(len(payload)), payload, checksum(payload)))


def payload_length(header: bytes) -> int | None:
    """Return the payload length that a header states, or None if the header is invalid."""
    length = int.from_bytes(header[:8], "little")
    return length if header[:HEADER_SIZE] == header_for(length) else None


def unframe(data: bytes) -> bytes:
    """Return the payload of one whole frame. Raises `DataError` if either checksum fails."""
    payload = data[HEADER_SIZE:-FOOTER_SIZE]
    if len(data) < OVERHEAD or data[:HEADER_SIZE] != header_for(len(payload)):
        raise DataError("corrupt: its length fails its checksum")
    if checksum(payload) != data[-FOOTER_SIZE:]:
        raise DataError("corrupt: its data fails its checksum")
    return payload


class Span(NamedTuple):
    """The byte range of one unchecked frame, or a damaged range if it has an `error`."""

    offset: int
    size: int
    error: DataError | None = None

    @property
    def end(self) -> int:
        return self.offset + self.size


def scan(stream: BinaryIO, offset: int = 0) -> Iterator[Span]:
    """Yield spans that cover the stream from `offset` to its end."""
    end = stream.seek(0, os.SEEK_END)
    largest = limits.get().record_size
    previous: Span | None = None  # yielded only once the next header shows that it was whole
    while offset < end:
        stream.seek(offset)
        length = payload_length(stream.read(HEADER_SIZE))
        if length is not None and length <= largest and offset + length + OVERHEAD <= end:
            span = Span(offset, length + OVERHEAD)
        elif length is not None:
            span = _span_of_long_frame(stream, offset, end, length)
        else:
            span = _span_of_bad_header(stream, offset, end, previous)
        if previous and span.offset != previous.offset:
            yield previous
        previous, offset = span, span.offset + span.size
    if previous:
        yield previous


def _span_of_long_frame(stream: BinaryIO, offset: int, end: int, length: int) -> Span:
    """Return the span of a frame that is longer than `max_record_size`, or than the file."""
    missing = offset + length + OVERHEAD - end
    if length <= limits.get().record_size:
        error = TruncatedError(f"truncated: the file ends {missing:,} bytes too soon")
        return Span(offset, end - offset, error)
    fault = f"its length of {format_size(length)} is over max_record_size"
    if missing <= 0:
        return Span(offset, length + OVERHEAD, DataError(fault))
    resume = next_frame(stream, offset + 1, end)
    return Span(offset, resume - offset, DataError(f"corrupt: {fault}"))


def _span_of_bad_header(stream: BinaryIO, offset: int, end: int, previous: Span | None) -> Span:
    """Return the damaged byte range around a bad header. It may replace the `previous` span."""
    resume = _recover_record_end(stream, offset, end)
    if resume is None and previous and not previous.error and not _is_intact(stream, previous):
        # Bytes are missing from the previous record, so intact records may start inside it.
        resume = next_frame(stream, previous.offset + HEADER_SIZE, end)
        if resume < offset:
            error = DataError("corrupt: part of its data is missing")
            return Span(previous.offset, resume - previous.offset, error)
    if end - offset < HEADER_SIZE:
        error = TruncatedError("truncated: the file ends inside its header")
        return Span(offset, end - offset, error)
    resume = resume or next_frame(stream, offset + 1, end)
    return Span(offset, resume - offset, DataError("corrupt: its length fails its checksum"))


def _recover_record_end(stream: BinaryIO, offset: int, end: int) -> int | None:
    """Return the end offset of a record with a bad header, or None if no checksum confirms one.

    Without this, frames stored inside its payload would be taken for records.
    """
    stream.seek(offset)
    header = stream.read(HEADER_SIZE)
    reach = min(end, offset + _RECOVERY_BYTES)
    crc, summed = 0, offset + HEADER_SIZE
    for boundary in chain(
        _header_offsets(stream, offset + OVERHEAD, reach), [end] if reach == end else []
    ):
        length = boundary - offset - OVERHEAD
        if length < 0:
            break
        stream.seek(summed)
        crc = extend_crc32c(crc, stream.read(boundary - FOOTER_SIZE - summed))
        summed = boundary - FOOTER_SIZE
        implied = header_for(length)
        if implied[:8] == header[:8] or implied[8:] == header[8:]:
            return boundary
        if _mask_crc(crc) == stream.read(FOOTER_SIZE):
            return boundary
    return None


def next_frame(stream: BinaryIO, start: int, stop: int) -> int:
    """Return the offset of the first valid header in a range, or else `stop`."""
    return next(_header_offsets(stream, start, stop), stop)


def _is_intact(stream: BinaryIO, span: Span) -> bool:
    stream.seek(span.offset + HEADER_SIZE)
    return checksum(stream.read(span.size - OVERHEAD)) == stream.read(FOOTER_SIZE)


def _header_offsets(stream: BinaryIO, start: int, stop: int) -> Iterator[int]:
    """Yield the offset of each valid header in a range."""
    import numpy as np

    for base in range(start, stop, _BLOCK):
        stream.seek(base)
        block = stream.read(min(_BLOCK, stop - base) + HEADER_SIZE - 1)
        if len(block) < HEADER_SIZE:
            return
        # A length ends in four zero bytes, and its checksum does not consist of them.
        words = np.ndarray((len(block) - 3,), "<u4", block, strides=(1,))
        for position in np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0)).tolist():
            if payload_length(block[position : position + HEADER_SIZE]) is not None:
                yield base + position
