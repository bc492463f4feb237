"""Finds the frames of a stream by their headers, and the next sound one after damage."""

import os
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO, NamedTuple

import google_crc32c

from tfrecipes.base.limits import limits
from tfrecipes.base.text import format_size
from tfrecipes.builtin.containers.tfrecord.framing import (
    FOOTER_SIZE,
    HEADER,
    OVERHEAD,
    checksum,
    header_for,
    length_in,
    mask,
)

_BLOCK = 2**18
_PROOF_REACH = 2**26  # how far to look for proof of where a record with a bad header ends


class Span(NamedTuple):
    """A frame whose payload has yet to be checked or, with a `fault`, a damaged stretch."""

    offset: int
    size: int
    fault: str = ""


def scan(stream: BinaryIO, offset: int = 0) -> Iterator[Span]:
    """Spans that cover the stream from `offset` to its end."""
    end = stream.seek(0, os.SEEK_END)
    most = limits.get().record_size
    held: Span | None = None  # held back until the next header shows that it was whole
    while offset < end:
        stream.seek(offset)
        length = length_in(stream.read(HEADER.size))
        if length is not None and length <= most and offset + length + OVERHEAD <= end:
            span = Span(offset, length + OVERHEAD)
        else:
            span = _damage(stream, offset, end, length, held)
        if held and span.offset != held.offset:
            yield held
        held, offset = span, span.offset + span.size
    if held:
        yield held


def _damage(stream: BinaryIO, offset: int, end: int, length: int | None, held: Span | None) -> Span:
    left = end - offset
    if length is not None:
        if length <= limits.get().record_size:
            fault = f"truncated: the file ends {length + OVERHEAD - left:,} bytes too soon"
            return Span(offset, left, fault)
        fault = f"its length of {format_size(length)} is over max_record_size"
        if length + OVERHEAD <= left:
            return Span(offset, length + OVERHEAD, fault)
        return Span(offset, next_frame(stream, offset + 1, end) - offset, f"corrupt: {fault}")
    resume = _proven_end(stream, offset, end)
    if resume is None and held and not held.fault and not _is_sound(stream, held.offset):
        # Bytes are missing from the record before, so sound records may start inside it.
        resume = next_frame(stream, held.offset + HEADER.size, end)
        if resume < offset:
            return Span(held.offset, resume - held.offset, "corrupt: part of its data is missing")
    if left < HEADER.size:
        return Span(offset, left, "truncated: the file ends inside its header")
    resume = resume or next_frame(stream, offset + 1, end)
    return Span(offset, resume - offset, "corrupt: its length fails its checksum")


def _proven_end(stream: BinaryIO, offset: int, end: int) -> int | None:
    """Where a record with a bad header ends, if one of its checksums can still show it.

    Without this, frames stored inside its payload would be taken for records.
    """
    stream.seek(offset)
    header = stream.read(HEADER.size)
    reach = min(end, offset + _PROOF_REACH)
    crc, summed = 0, offset + HEADER.size
    for boundary in chain(_headers(stream, offset + OVERHEAD, reach), [end] * (reach == end)):
        length = boundary - offset - OVERHEAD
        if length < 0:
            break
        stream.seek(summed)
        crc = google_crc32c.extend(crc, stream.read(boundary - FOOTER_SIZE - summed))
        summed = boundary - FOOTER_SIZE
        implied = header_for(length)
        if implied[:8] == header[:8] or implied[8:] == header[8:]:
            return boundary
        if mask(crc) == stream.read(FOOTER_SIZE):
            return boundary
    return None


def next_frame(stream: BinaryIO, start: int, stop: int) -> int:
    """The offset of the first sound header in a range, or else `stop`."""
    return next(_headers(stream, start, stop), stop)


def _is_sound(stream: BinaryIO, offset: int) -> bool:
    stream.seek(offset)
    length = length_in(stream.read(HEADER.size))
    return length is not None and checksum(stream.read(length)) == stream.read(FOOTER_SIZE)


def _headers(stream: BinaryIO, start: int, stop: int) -> Iterator[int]:
    import numpy as np

    for base in range(start, stop, _BLOCK):
        stream.seek(base)
        block = stream.read(min(_BLOCK, stop - base) + HEADER.size - 1)
        if len(block) < HEADER.size:
            return
        # A length ends in four zero bytes, and its checksum does not consist of them.
        words = np.ndarray((len(block) - 3,), "<u4", block, strides=(1,))
        for position in np.flatnonzero((words[4:-4] == 0) & (words[8:] != 0)).tolist():
            if length_in(block[position : position + HEADER.size]) is not None:
                yield base + position
