"""Files as readers see them: on disk, or inside tar and zip archives that stay packed."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.limits import limits
from tfrecipes.imaging.formats import SUFFIXES, format_of
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.inflate import check_expansion
from tfrecipes.storage.input import Input, is_clutter
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import decode_text

_ARCHIVE = re.compile(r"\.(tar|tar\.gz|tgz|zip)$", re.IGNORECASE)
_NOT_IMAGES = {
    *(".txt", ".md", ".json", ".jsonl", ".xml", ".csv", ".tsv", ".yaml", ".yml", ".html", ".pdf"),
    *(".py", ".ipynb", ".sh", ".npy", ".mat", ".cache", ".db", ".ini", ".log", ".xmp", ".aae"),
    *(".mp4", ".mov", ".tar", ".zip", ".gz"),
}
_ZIP_HEADER = 30


class ZipMember(NamedTuple):
    method: int
    compressed_size: int
    size: int
    crc: int


class Entry(NamedTuple):
    name: str  # its path below the input; an archive's members go on from the archive's name
    file: File
    offset: int = 0
    size: int | None = None
    zipped: ZipMember | None = None

    def item(self, split: str = "train", label: int | None = None, data: Any = None) -> Item:
        """`read_item` gives its bytes back, and `data_of` its `data`."""
        data = _Zipped(self.zipped, data) if self.zipped else data
        return Item(self.name, self.file, self.offset, self.size, split, label, data)

    def read(self) -> bytes:
        return read_item(self.item())

    def text(self) -> str:
        try:
            return decode_text(self.read())
        except DataError as error:
            raise DataError(f"{self.where()}: {error.message}", error.hint) from error

    def where(self) -> str:
        return self.item().where()

    def is_image(self) -> bool:
        """By its ending, so that a damaged image is an error; with an unknown one, by content."""
        ending = paths.suffix(self.name)
        if ending in SUFFIXES or ending in _NOT_IMAGES:
            return ending in SUFFIXES
        try:
            return bool(format_of(self.read() if self.zipped else self.file.read(self.offset, 64)))
        except DataError:
            return True  # a broken link may have been anything, and reading it names the fault


class _Zipped(NamedTuple):
    member: ZipMember
    data: Any


def data_of(item: Item) -> Any:
    return item.data.data if isinstance(item.data, _Zipped) else item.data


def read_item(item: Item) -> bytes:
    data = item.read()
    if not isinstance(item.data, _Zipped):
        return data
    member = item.data.member
    if member.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DataError("it is encrypted, or packed by a rare method", "unpack the archive first")
    if member.size > limits.get().record_size:
        raise DataError("it unpacks to more than one record may hold", "see max_record_size")
    check_expansion(member.compressed_size, member.size)
    start = (
        _ZIP_HEADER + int.from_bytes(data[26:28], "little") + int.from_bytes(data[28:30], "little")
    )
    data = data[start : start + member.compressed_size]
    try:
        if member.method == zipfile.ZIP_DEFLATED:
            data = zlib.decompressobj(-15).decompress(data, member.size + 1)
    except zlib.error:
        data = b"\0"
    if len(data) != member.size or zlib.crc32(data) != member.crc:
        raise DataError("it fails the archive's checksum")
    return data


def is_archive(name: str) -> bool:
    return bool(_ARCHIVE.search(name))


def without_archive_ending(name: str) -> str:
    return _ARCHIVE.sub("", name)


def plain_entries(source: Input) -> Iterator[Entry]:
    return (Entry(source.relative(file), file) for file in source.files)


def consumed(found: list[Entry]) -> Iterator[Entry]:
    """Empties the list as it goes, so that a million entries and their items are not both held."""
    found.reverse()
    while found:
        yield found.pop()


def unpacked(entry: Entry, prefix: str) -> list[Entry]:
    """The files of an archive, and of any tars inside a tar, sorted by name."""
    try:
        if entry.name.lower().endswith(".zip"):
            with entry.file.open() as stream:
                found = list(_zip_members(entry.file, stream, prefix))
        else:
            file = entry.file.inflated()
            with file.open() as stream:
                found = list(_tar_members(file, stream, 0, file.content_size(), prefix))
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise DataError(f"{entry.where()}: damaged archive: {error}", "fetch it again") from error
    except DataError as error:
        path = entry.where()
        raise DataError(f"{path}: {error.message.removeprefix(f'{path}: ')}", error.hint) from error
    latest = {member.name: member for member in found}  # as when unpacking, a later one wins
    return sorted(latest.values(), key=lambda member: member.name.split("/"))


def _visible(name: str) -> str | None:
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return None if not parts or any(map(is_clutter, parts)) else "/".join(parts)


def _tar_members(
    file: File, stream: BinaryIO, start: int, end: int, prefix: str
) -> Iterator[Entry]:
    stream.seek(start)
    stored: dict[str, tarfile.TarInfo] = {}
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        members = archive.getmembers()
        stream.seek(archive.offset)
        # tarfile takes a damaged or missing header for the end of the archive.
        if archive.offset >= end or stream.read(tarfile.BLOCKSIZE).strip(b"\0"):
            raise tarfile.ReadError(f"it breaks off at byte {archive.offset:,}")
    for member in members:
        stored[paths.join("/", member.name)] = member
    for member in members:
        name, target = _visible(member.name), member
        if member.islnk() or member.issym():
            base = paths.parent(member.name) if member.issym() else ""
            target = stored.get(paths.join("/", base, member.linkname), member)
        if name and name.lower().endswith(".tar") and target.isfile() and start == 0:
            stop = target.offset_data + target.size
            yield from _tar_members(file, stream, target.offset_data, stop, f"{prefix}{name[:-4]}/")
        elif name and not target.isdir():
            yield Entry(prefix + name, file, target.offset_data, target.size)


def _zip_members(file: File, stream: BinaryIO, prefix: str) -> Iterator[Entry]:
    with zipfile.ZipFile(stream) as archive:
        members = sorted(archive.infolist(), key=lambda member: member.header_offset)
        ends = [member.header_offset for member in members[1:]] + [archive.start_dir]
    for member, end in zip(members, ends, strict=False):
        if not member.is_dir() and (name := _visible(_zip_name(member))):
            method = -1 if member.flag_bits & 1 else member.compress_type
            zipped = ZipMember(method, member.compress_size, member.file_size, member.CRC)
            yield Entry(
                prefix + name, file, member.header_offset, end - member.header_offset, zipped
            )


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
