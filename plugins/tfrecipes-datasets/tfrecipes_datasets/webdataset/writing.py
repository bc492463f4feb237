"""Writes records as WebDataset tars with an index, and reads their fields back.

A tar depends on its records alone, and each sample has a checksum.
"""

import json
import re
import shutil
import struct
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import google_crc32c
import numpy as np

from tfrecipes import DataError, Error, File
from tfrecipes.containers import Assembled, ChecksumFile, check_record_size
from tfrecipes_datasets.common import card
from tfrecipes_datasets.common.fields import (
    BOX,
    EXTRA,
    IMAGE,
    LABEL,
    Fields,
    from_json,
    nest_objects,
    to_json,
    unnest_objects,
)
from tfrecipes_datasets.webdataset.tars import BLOCK, FIELDS_MEMBER, padded

CHECKSUM_MARK = "crc32c:"

_HIGHEST = struct.Struct("<q")  # before a packed sample: the highest class number in it
_NAME, _SIZE, _SUM, _LINK = slice(0, 100), slice(124, 135), slice(148, 155), slice(157, 172)
_OFFSET = re.compile(rb" (\d+)( \d+ )")  # in a line of an index, before the size
_MAX_STEM_LENGTH = 32  # characters of a key that come from the shard's name
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode  # made once, for speed
_EXTRA_EXTENSION = f"{EXTRA}.pb"


@lru_cache(16)
def extensions(fields: Fields) -> dict[str, str]:
    """Return `{field: extension}` for the fields stored as members. `{}` is a list position."""
    by_field = {}
    for field in fields:
        if field.type in ("image", "binary"):
            # One extension for a field, or Hugging Face loses images. Decoders go by the content.
            kind = field.format if field.format in ("png", "webp") else "jpg"
            kind = "png" if "mask" in field.roles[0] and not field.format else kind
            kind = kind if field.type == "image" else "bin"
            is_main = field.name == IMAGE and not field.many
            position = ".{}" if field.many else ""
            by_field[field.name] = kind if is_main else f"{field.name}{position}.{kind}"
        elif (field.name, field.type, field.many) == (LABEL, "int64", False):
            by_field[field.name] = "cls"
        elif (field.name, field.type, field.many) == ("txt", "string", False):
            by_field[field.name] = "txt"
    return by_field


def members_of(fields: Fields, values: Mapping[str, Any]) -> list[tuple[str, bytes]]:
    """Return the extension and the bytes of each member that a record's values become."""
    members: list[tuple[str, bytes]] = []
    in_json, by_field = {}, extensions(fields)
    for field in fields:
        if (value := values.get(name := field.name)) is None:
            continue
        if (extension := by_field.get(name)) is None:
            is_float = field.type == "float32" and name != BOX
            in_json[name] = _shortest_decimal(value) if is_float else value
        elif field.many:
            in_json[name] = [extension.format(position) for position in range(len(value))]
            members += zip(in_json[name], value, strict=True)
        else:
            members.append((extension, value if isinstance(value, bytes) else str(value).encode()))
    if _has_caption(fields):  # loaders of captions look for .txt, and the JSON keeps them apart
        caption = values.get("caption", "")
        members.append(
            ("txt", (caption if isinstance(caption, str) else "\n".join(caption)).encode())
        )
    if EXTRA in values:
        members.append((_EXTRA_EXTENSION, values[EXTRA]))
    return [*members, ("json", _to_json(nest_objects(in_json)).encode())]


@lru_cache(16)
def _has_caption(fields: Fields) -> bool:
    types = {field.name: field.type for field in fields}
    return types.get("caption") == "string" and "txt" not in extensions(fields).values()


def _shortest_decimal(value: Any) -> Any:
    """Return a float32 in its shortest decimal form: 0.1 rather than 0.10000000149."""
    if isinstance(value, list):
        return list(map(_shortest_decimal, value))
    short = float(str(np.float32(value)))
    # JSON is read as float64 first, and rounding twice can change the last bit.
    return short if np.float32(short) == np.float32(value) else value


def values_in(fields: Fields, members: Mapping[str, bytes]) -> dict[str, Any]:
    """Return a sample's values by field name: the inverse of `members_of`."""
    values, by_field = unnest_objects(json.loads(members["json"])), extensions(fields)
    for field in fields:
        extension = by_field.get(field.name)
        if extension and field.many and field.name in values:
            values[field.name] = [members[name] for name in values[field.name]]
        elif extension and extension in members:
            read: Any = {"int64": int, "string": bytes.decode}.get(field.type, bytes)
            values[field.name] = read(members[extension])
    return values | {EXTRA: members.get(_EXTRA_EXTENSION)}


def card_features(fields: Fields, names: list[str]) -> list[dict[str, Any]]:
    """Return the dataset card's list of features for `fields`, with `names` as class names."""
    by_field = extensions(fields)
    features, in_json = [], {}
    for field in fields:
        if field.name in by_field and not field.many:
            features.append({"name": by_field[field.name], **card.type_of(field, names)})
        else:
            stored = field._replace(type="string") if field.name in by_field else field
            in_json[field.name] = card.type_of(stored, names)
    features += [{"name": "txt", "dtype": "string"}] if _has_caption(fields) else []
    features += [{"name": "json", "struct": card.feature_list(in_json)}] if in_json else []
    return features + [{"name": name, "dtype": "string"} for name in ("__key__", "__url__")]


def _blank_header() -> bytes:
    """Return a header with mode 644, no owner and no time."""
    header = bytearray(tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT))
    header[_SUM] = b" " * 7
    return bytes(header)


_BLANK = _blank_header()
_BLANK_SUM = sum(_BLANK) - sum(_BLANK[_SIZE])


def checksum(members: Iterable[tuple[str, bytes]]) -> str:
    """Return a sample's CRC-32C as text, to store in the link field of its last header."""
    crc = 0
    for extension, data in members:
        crc = google_crc32c.extend(google_crc32c.extend(crc, extension.encode()), data)
    return f"{CHECKSUM_MARK}{crc:08x}"


def pack_sample(members: Sequence[tuple[str, bytes]], highest: int) -> bytes:
    """Serialise a sample: its highest class number, then tar blocks named by extension only."""
    blocks: list[bytes | bytearray] = [_HIGHEST.pack(highest)]
    for position, (extension, data) in enumerate(members, 1):
        header, name = bytearray(_BLANK), extension.encode()
        header[: len(name)], header[_SIZE] = name, b"%011o" % len(data)
        if position == len(members):
            header[_LINK] = checksum(members).encode()
        blocks += [header, data, bytes(-len(data) % BLOCK)]
    return b"".join(blocks)


def _with_names(sample: bytes, prefix: bytes, start: int) -> tuple[bytes, bytes]:
    """Return a packed sample's blocks with `prefix` before each name, and its line of the index.

    `start` is where the blocks will lie in the tar.
    """
    blocks: list[bytearray | memoryview] = []
    entries, offset, view = [], _HIGHEST.size, memoryview(sample)
    while offset < len(sample):
        header, offset = bytearray(view[offset : offset + BLOCK]), offset + BLOCK
        extension, size = header[_NAME].rstrip(b"\0"), int(header[_SIZE], 8)
        name = prefix + extension
        header[: len(name)] = name
        header[_SUM] = b"%06o\0" % (_BLANK_SUM + sum(name + header[_SIZE] + header[_LINK]))
        entries.append(b"%s %d %d %s" % (extension, start + offset - _HIGHEST.size, size, name))
        blocks += header, view[offset : (offset := offset + padded(size))]
    return b"".join(blocks), b" ".join(entries)


def write(path: str, name: str, fields: Fields, records: Iterable[bytes]) -> Assembled:
    """Write packed samples to a tar that is to be called `name`, and return it with its index.

    Keys are numbers, since a file's name may repeat or hold a dot.
    """
    stem = re.sub(r"[^A-Za-z0-9]+", "-", re.sub(r"(-of-\d+)?\.tar$", "", name))
    if len(stem) > _MAX_STEM_LENGTH:
        stem = f"{stem[: _MAX_STEM_LENGTH - 9]}-{google_crc32c.value(stem.encode()):08x}"
    lines, highest = [], -1
    with ChecksumFile(path) as file:
        offset = reserved = file.write(_head(fields, 1000))  # the count is known only at the end
        for number, packed in enumerate(records):
            blocks, line = _with_names(packed, f"{stem}_{number:06d}.".encode(), offset)
            lines.append(line)
            highest = max(highest, *_HIGHEST.unpack_from(packed))
            offset += file.write(blocks)
        head = _head(fields, len(lines))
        shift = len(head) - reserved  # 0, unless the count's digits cross the end of a block
        file.write(bytes(size_with_end(offset + shift) - offset - shift))
        if not shift:
            file.overwrite_start(head)
    if shift:
        with open(path, "rb") as body, ChecksumFile(path := f"{path}.tar") as file:
            file.write(head)
            body.seek(reserved)
            shutil.copyfileobj(body, file)
        lines = [_OFFSET.sub(lambda m: b" %d%s" % (int(m[1]) + shift, m[2]), x) for x in lines]
    text = b"\n".join([b"v1.2 %d" % len(lines), *lines, b""])
    index = {index_name(name): text} if lines else {}  # DALI refuses an empty one
    return Assembled(path, index, file.crc32c, card.summary_of(fields, highest))


def _head(fields: Fields, count: int) -> bytes:
    """Return a tar's first member, which states its fields and its number of records."""
    description = json.dumps({"records": count, "fields": json.loads(to_json(fields))}).encode()
    return _with_names(pack_sample([(FIELDS_MEMBER, description)], 0), b"", 0)[0]


def size_with_end(size: int) -> int:
    """Return a tar's size with its end marker and padding, if its members take `size` bytes."""
    size += 2 * BLOCK
    return size + -size % tarfile.RECORDSIZE


def index_name(shard: str) -> str:
    """Return the path of a tar's index, relative to its folder."""
    return f"index/{shard}.idx"


def read_head(file: File) -> tuple[Fields, int]:
    """Return the fields and the record count from the first member of a tar that we wrote."""
    try:
        info = tarfile.TarInfo.frombuf(file.read(0, BLOCK), "utf-8", "replace")
        check_record_size(info.size)
        data = file.read(BLOCK, info.size)
    except tarfile.TarError:
        data = None
    if data is None or info.linkname != checksum([(FIELDS_MEMBER, data)]):
        raise DataError("damaged tar: its list of fields cannot be read", "fetch it again")
    description = json.loads(data)
    return from_json(json.dumps(description["fields"])), description["records"]


def indexed_spans(file: File, count: int) -> list[tuple[int, int]] | None:
    """Return where each sample starts and ends, if an index covers the tar exactly."""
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
        if fits and size_with_end(ends[-1]) == file.size
        else None
    )
