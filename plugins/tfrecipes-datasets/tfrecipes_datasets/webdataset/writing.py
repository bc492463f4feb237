"""Tars that depend on their records alone, with a checksum for each sample, and their indexes."""

import json
import re
import struct
import tarfile
from collections.abc import Iterable, Iterator, Sequence

import google_crc32c

from tfrecipes import DataError, Error, File
from tfrecipes.containers import Assembled, NewShard, Part
from tfrecipes_datasets.common.card import summary_of
from tfrecipes_datasets.common.fields import Fields, from_json, to_json
from tfrecipes_datasets.webdataset.tars import BLOCK, OWN_MEMBER, padded

CHECKSUM_MARK = "crc32c:"

_HIGHEST = struct.Struct("<q")  # before a packed sample: the highest class number in it
_NAME, _SIZE, _SUM, _LINK = slice(0, 100), slice(124, 135), slice(148, 155), slice(157, 172)
_LONGEST_STEM = 32  # characters of a key that come from the shard's name


def _blank_header() -> bytes:
    """Mode 644, no owner and no time."""
    header = bytearray(tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT))
    header[_SUM] = b" " * 7
    return bytes(header)


_BLANK = _blank_header()
_BLANK_SUM = sum(_BLANK) - sum(_BLANK[_SIZE])


def checksum(members: Iterable[tuple[str, bytes]]) -> str:
    """A tar guards only its headers. This goes where a link would, in a sample's last header."""
    crc = 0
    for ending, data in members:
        crc = google_crc32c.extend(google_crc32c.extend(crc, ending.encode()), data)
    return f"{CHECKSUM_MARK}{crc:08x}"


def packed_sample(members: Sequence[tuple[str, bytes]], highest: int) -> bytes:
    """As it will be in the tar, except that the names are still mere endings."""
    blocks: list[bytes | bytearray] = [_HIGHEST.pack(highest)]
    for position, (ending, data) in enumerate(members, 1):
        header, name = bytearray(_BLANK), ending.encode()
        header[: len(name)], header[_SIZE] = name, b"%011o" % len(data)
        if position == len(members):
            header[_LINK] = checksum(members).encode()
        blocks += [header, data, bytes(-len(data) % BLOCK)]
    return b"".join(blocks)


def _name_members(sample: bytearray, start: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Puts `start` before each name. Gives the ending, offset and size of each member."""
    offset = _HIGHEST.size
    while offset < len(sample):
        header = sample[offset : offset + BLOCK]
        ending, size = bytes(header[_NAME].rstrip(b"\0")), int(header[_SIZE], 8)
        name = start + ending
        header[: len(name)] = name
        header[_SUM] = b"%06o\0" % (_BLANK_SUM + sum(name + header[_SIZE] + header[_LINK]))
        sample[offset : offset + BLOCK] = header
        yield ending, offset + BLOCK - _HIGHEST.size, size
        offset += BLOCK + padded(size)


def assemble(parts: Sequence[Part], shard: NewShard, fields: Fields) -> Assembled:
    """Keys are numbers, since a file's name may repeat, hold a dot or be too long."""
    path, count = f"{parts[0].path}.tar", sum(len(part.sizes) for part in parts)
    stem = re.sub(r"[^A-Za-z0-9]+", "-", re.sub(r"(-of-\d+)?\.tar$", "", shard.name))
    if len(stem) > _LONGEST_STEM:
        stem = f"{stem[: _LONGEST_STEM - 9]}-{google_crc32c.value(stem.encode()):08x}"
    about = json.dumps({"records": count, "fields": json.loads(to_json(fields))}).encode()
    head = bytearray(packed_sample([(OWN_MEMBER, about)], 0))
    list(_name_members(head, b""))
    lines, highest = [b"v1.2 %d\n" % count], -1
    with open(path, "wb", buffering=2**20) as file:
        offset = file.write(head[_HIGHEST.size :])
        for number, packed in enumerate(record for part in parts for record in part.records()):
            sample, key = bytearray(packed), f"{stem}_{number:06d}.".encode()
            members = _name_members(sample, key)
            places = (b"%s %d %d %s" % (e, offset + at, size, key + e) for e, at, size in members)
            lines.append(b" ".join(places) + b"\n")
            highest = max(highest, *_HIGHEST.unpack_from(sample))
            offset += file.write(memoryview(sample)[_HIGHEST.size :])
        file.write(bytes(_size_with_end(offset) - offset))
    index = {index_name(shard.name): b"".join(lines)} if count else {}  # DALI refuses an empty one
    return Assembled(path, index, summary=summary_of(fields, highest))


def _size_with_end(size: int) -> int:
    size += 2 * BLOCK
    return size + -size % tarfile.RECORDSIZE


def index_name(shard: str) -> str:
    return f"index/{shard}.idx"


def read_head(file: File) -> tuple[Fields, int]:
    """The fields of one of our tars, and how many records it was written with."""
    try:
        info = tarfile.TarInfo.frombuf(file.read(0, BLOCK), "utf-8", "replace")
        data = file.read(BLOCK, info.size)
    except tarfile.TarError:
        data = None
    if data is None or info.linkname != checksum([(OWN_MEMBER, data)]):
        raise DataError("damaged tar: its list of fields cannot be read", "fetch it again")
    about = json.loads(data)
    return from_json(json.dumps(about["fields"])), about["records"]


def indexed_spans(file: File, count: int) -> list[tuple[int, int]] | None:
    """Where each sample starts and ends, if an index covers the tar exactly."""
    folder = file.path.removesuffix(file.name)
    try:
        lines = [
            line.split() for line in File.at(folder + index_name(file.name)).read().splitlines()
        ]
        starts = [int(line[1]) - BLOCK for line in lines[1:]]
        ends = [int(line[-3]) + padded(int(line[-2])) for line in lines[1:]]
    except (Error, ValueError, IndexError):
        return None
    fits = 0 < count == len(starts) and starts[1:] == ends[:-1]
    return (
        list(zip(starts, ends, strict=True))
        if fits and _size_with_end(ends[-1]) == file.size
        else None
    )
