"""Lists the members of tar and zip archives, in the order of an unpacked folder."""

import contextlib
import io
import os
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.limits import check_record_size
from tfrecipes.storage import paths
from tfrecipes.storage.input import is_clutter


class ZipMember(NamedTuple):
    """A zip member's compression method, sizes and CRC. Item stamps depend on the field order."""

    method: int  # -1 if it is encrypted
    compressed_size: int
    size: int
    crc: int


class ArchiveMember(NamedTuple):
    """The name and byte range of a file in an archive. In a zip, the range includes its header."""

    name: str
    offset: int
    size: int
    zipped: ZipMember | None = None


_MAX_LINK_DEPTH = 40  # as on Linux
_END_OF_TAR = bytes(tarfile.BLOCKSIZE)
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of a name and an extra field
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # flags of a zip member


def tar_members(stream: BinaryIO, end: int) -> Iterator[ArchiveMember]:
    """Yield the files of a tar. Inner tars count as folders, and are listed one at a time."""
    members = _list_tar(stream, 0, end)
    by_path = sorted((_unpacked_path(member), position) for position, member in enumerate(members))
    groups: list[tuple[list[str], list[int]]] = []  # the members at or below one path
    for path, position in by_path:
        if groups and path[: len(groups[-1][0])] == groups[-1][0]:
            groups[-1][1].append(position)
        else:
            groups.append((path, [position]))
    for _, positions in groups:
        yield from _sorted_without_duplicates(
            m for p in sorted(positions) for m in _expand_inner_tar(stream, members[p])
        )


def _is_tar(member: ArchiveMember) -> bool:
    return member.name.lower().endswith(".tar") and member.size > 0


def _unpacked_path(member: ArchiveMember) -> list[str]:
    return (member.name[: -len(".tar")] if _is_tar(member) else member.name).split("/")


def _expand_inner_tar(stream: BinaryIO, member: ArchiveMember) -> list[ArchiveMember]:
    """Return the files of an inner tar, or else the member itself."""
    if not _is_tar(member):
        return [member]
    folder = member.name[: -len(".tar")]
    return _list_tar(stream, member.offset, member.offset + member.size, f"{folder}/")


def _sorted_without_duplicates(members: Iterable[ArchiveMember]) -> list[ArchiveMember]:
    latest = {member.name: member for member in members}  # as when unpacking, a later one wins
    return [latest[name] for name in sorted(latest, key=lambda name: name.split("/"))]


def _list_tar(stream: BinaryIO, start: int, end: int, prefix: str = "") -> list[ArchiveMember]:
    files = _list_plain_tar(stream, start, end) or _list_any_tar(stream, start, end)
    return [
        ArchiveMember(prefix + name, at, size)
        for raw, at, size in files
        if (name := _clean_name(raw))
    ]


def _list_plain_tar(stream: BinaryIO, offset: int, end: int) -> list[tuple[str, int, int]]:
    """Return each file's name, offset and size, or [] unless the tar is intact with short names.

    This takes a third of `tarfile`'s time. Every rank lists every member before it converts the
    first, so `tarfile` would add over half a minute to a job on ImageNet's tars.
    """
    files: list[tuple[str, int, int]] = []
    while offset < end:
        stream.seek(offset)
        header = stream.read(tarfile.BLOCKSIZE)
        if header == _END_OF_TAR:
            return files
        try:
            size, checksum = int(header[124:136].strip(b"\0 "), 8), int(header[148:154], 8)
        except ValueError:
            break
        # The checksum's own field counts as spaces. Summing is faster without the zeros.
        expected = sum(header.replace(b"\0", b"")) - sum(header[148:156]) + 256
        name_prefix = header[345:346].strip(b"\0")  # only long names have one
        if len(header) < tarfile.BLOCKSIZE or checksum != expected or name_prefix:
            break
        offset, kind = offset + tarfile.BLOCKSIZE, header[156:157]
        if kind == tarfile.REGTYPE and size >= 0:
            files.append((os.fsdecode(header[:100].partition(b"\0")[0]), offset, size))
            offset += size + -size % tarfile.BLOCKSIZE
        elif kind != tarfile.DIRTYPE or size:
            break
    return []


def _list_any_tar(stream: BinaryIO, start: int, end: int) -> Iterator[tuple[str, int, int]]:
    """Yield each file's name, offset and size. A link has those of its target."""
    stream.seek(start)
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        members = archive.getmembers()
        stream.seek(archive.offset)
        # tarfile takes a damaged or missing header for the end of the archive.
        if archive.offset >= end or any(stream.read(tarfile.BLOCKSIZE)):
            raise tarfile.ReadError(f"it breaks off at byte {archive.offset:,}")
    targets = resolve_tar_links(members)
    for member in members:
        target = targets.get(member.offset, member)
        if not target.isdir():
            yield member.name, target.offset_data, target.size


def resolve_tar_links(members: Iterable[tarfile.TarInfo]) -> dict[int, tarfile.TarInfo]:
    """Return the member that each link of a tar leads to, by the offset of the link's header.

    Links that lead out of the tar, or in a circle, are left out.
    """
    by_path: dict[str, tarfile.TarInfo] = {}
    links: list[tuple[int, str, tarfile.TarInfo | None]] = []
    for member in members:
        if member.islnk() or member.issym():
            base = paths.parent(member.name) if member.issym() else ""
            path = paths.join("/", base, member.linkname)
            # A name may recur. A hard link means the member that had it at the time.
            links.append((member.offset, path, by_path.get(path) if member.islnk() else None))
        by_path[paths.join("/", member.name)] = member
    direct = {offset: earlier or by_path.get(path) for offset, path, earlier in links}
    targets = {}
    for offset, target in direct.items():
        for _ in range(_MAX_LINK_DEPTH):
            if target is None or target.offset not in direct:
                break
            target = direct[target.offset]
        if target is not None and target.offset not in direct:
            targets[offset] = target
    return targets


def zip_members(stream: BinaryIO) -> list[ArchiveMember]:
    """Return the files of a zip archive."""
    with zipfile.ZipFile(stream) as archive:
        infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
        ends = [info.header_offset for info in infos[1:]] + [archive.start_dir]
    members = []
    for info, end in zip(infos, ends, strict=False):
        if not info.is_dir() and (name := _clean_name(_zip_name(info))):
            method = -1 if info.flag_bits & _ENCRYPTED else info.compress_type
            zipped = ZipMember(method, info.compress_size, info.file_size, info.CRC)
            members.append(
                ArchiveMember(name, info.header_offset, end - info.header_offset, zipped)
            )
    return _sorted_without_duplicates(members)


def unzip_member(data: bytes, member: ZipMember) -> bytes:
    """Return the content of a zip member, given its stored bytes from the start of its header.

    `ZipFile.open` would have each worker parse the directory of the whole archive, and would keep
    neighbouring members of a remote one from sharing a request.
    """
    # zipfile sets no bound on what the other methods inflate at once.
    if member.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DataError("it is encrypted, or packed by a rare method", "unpack the archive first")
    check_record_size(member.size, stored=member.compressed_size)
    info = zipfile.ZipInfo()
    info.compress_type, info.compress_size, info.file_size, info.CRC = member
    stream = io.BytesIO(data)
    try:
        stream.seek(_ZIP_HEADER.size + sum(_ZIP_HEADER.unpack_from(data)))
        content = zipfile.ZipExtFile(stream, "r", info).read(member.size + 1)
        if len(content) == member.size:
            return content
    except (zipfile.BadZipFile, zlib.error, EOFError, struct.error):
        pass
    raise DataError("it fails the archive's checksum")


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Return a member's name, which many tools write in UTF-8 without saying so."""
    if not info.flag_bits & _UTF8_NAME:
        with contextlib.suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _clean_name(name: str) -> str | None:
    """Return a member's name as a safe relative path, or None for a hidden or system file."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return None if not parts or any(map(is_clutter, parts)) else "/".join(parts)
