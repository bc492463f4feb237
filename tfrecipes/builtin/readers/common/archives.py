"""Lists the members of tar and zip archives, in the order of an unpacked folder."""

import os
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from tfrecipes.storage import paths
from tfrecipes.storage.input import is_clutter


class ZipMember(NamedTuple):
    method: int
    compressed_size: int
    size: int
    crc: int


Member = tuple[str, int, int, ZipMember | None]  # name, offset, size
_END = bytes(tarfile.BLOCKSIZE)


def tar_members(stream: BinaryIO, end: int) -> Iterator[Member]:
    """Tars inside it count as folders. Only one of them is listed at a time."""
    members = _tar_files(stream, 0, end)
    places = [(_place(member), position) for position, member in enumerate(members)]
    groups: list[tuple[list[str], list[int]]] = []  # what lies at or below one place
    for place, position in sorted(places):
        if groups and place[: len(groups[-1][0])] == groups[-1][0]:
            groups[-1][1].append(position)
        else:
            groups.append((place, [position]))
    for _, positions in groups:
        yield from _in_order(m for p in sorted(positions) for m in _opened(stream, members[p]))


def _is_tar(member: Member) -> bool:
    return member[0].lower().endswith(".tar") and member[2] > 0


def _place(member: Member) -> list[str]:
    return (member[0][:-4] if _is_tar(member) else member[0]).split("/")


def _opened(stream: BinaryIO, member: Member) -> list[Member]:
    if not _is_tar(member):
        return [member]
    name, offset, size, _ = member
    return _tar_files(stream, offset, offset + size, f"{name[:-4]}/")


def _in_order(members: Iterable[Member]) -> list[Member]:
    latest = {member[0]: member for member in members}  # as when unpacking, a later one wins
    return [latest[name] for name in sorted(latest, key=lambda name: name.split("/"))]


def _tar_files(stream: BinaryIO, start: int, end: int, prefix: str = "") -> list[Member]:
    found = _plain_tar(stream, start, end) or _any_tar(stream, start, end)
    return [(prefix + name, at, size, None) for raw, at, size in found if (name := _visible(raw))]


def _plain_tar(stream: BinaryIO, offset: int, end: int) -> list[tuple[str, int, int]]:
    """Several times as fast as `tarfile`, for a sound tar of short names. Empty for any other."""
    found: list[tuple[str, int, int]] = []
    while offset < end:
        stream.seek(offset)
        header = stream.read(tarfile.BLOCKSIZE)
        if header == _END:
            return found
        try:
            size, checksum = int(header[124:136].strip(b"\0 "), 8), int(header[148:154], 8)
        except ValueError:
            break
        filled = header.replace(b"\0", b"")
        sound = len(header) == len(_END) and checksum == sum(filled) - sum(header[148:156]) + 256
        if not sound or header[345] or not (header[156:157] == b"0" or header[156:157] == b"5"):
            break
        offset += tarfile.BLOCKSIZE
        if header[156:157] == b"0" and size >= 0:
            found.append((os.fsdecode(header[:100].partition(b"\0")[0]), offset, size))
            offset += size + -size % tarfile.BLOCKSIZE
        elif size:
            break
    return []


def _any_tar(stream: BinaryIO, start: int, end: int) -> Iterator[tuple[str, int, int]]:
    stream.seek(start)
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        members = archive.getmembers()
        stream.seek(archive.offset)
        # tarfile takes a damaged or missing header for the end of the archive.
        if archive.offset >= end or stream.read(tarfile.BLOCKSIZE).strip(b"\0"):
            raise tarfile.ReadError(f"it breaks off at byte {archive.offset:,}")
    stored = {paths.join("/", member.name): member for member in members}
    for member in members:
        target = member
        if member.islnk() or member.issym():
            base = paths.parent(member.name) if member.issym() else ""
            target = stored.get(paths.join("/", base, member.linkname), member)
        if not target.isdir():
            yield member.name, target.offset_data, target.size


def zip_members(stream: BinaryIO) -> list[Member]:
    with zipfile.ZipFile(stream) as archive:
        members = sorted(archive.infolist(), key=lambda member: member.header_offset)
        ends = [member.header_offset for member in members[1:]] + [archive.start_dir]
    found = []
    for member, end in zip(members, ends, strict=False):
        if not member.is_dir() and (name := _visible(_zip_name(member))):
            method = -1 if member.flag_bits & 1 else member.compress_type
            zipped = ZipMember(method, member.compress_size, member.file_size, member.CRC)
            found.append((name, member.header_offset, end - member.header_offset, zipped))
    return _in_order(found)


def _zip_name(member: zipfile.ZipInfo) -> str:
    """Many tools write UTF-8 names without saying so."""
    try:
        return (
            member.filename
            if member.flag_bits & 0x800
            else member.filename.encode("cp437").decode()
        )
    except UnicodeError:
        return member.filename


def _visible(name: str) -> str | None:
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return None if not parts or any(map(is_clutter, parts)) else "/".join(parts)
