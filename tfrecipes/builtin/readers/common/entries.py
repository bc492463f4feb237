"""Files as readers see them: on disk, or inside tar and zip archives that stay packed."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.file_names import NON_IMAGE_EXTENSIONS
from tfrecipes.base.limits import limits
from tfrecipes.builtin.readers.common.archives import ZipMember, tar_members, zip_members
from tfrecipes.imaging.formats import HEAD, SUFFIXES, format_of
from tfrecipes.storage.file import File
from tfrecipes.storage.inflate import check_expansion
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import decode_text

_ARCHIVE = re.compile(r"\.(tar|tar\.gz|tgz|zip)$", re.IGNORECASE)
_ZIP_HEADER = 30


class Entry(NamedTuple):
    name: str  # its path below the input; an archive's members go on from the archive's name
    file: File
    offset: int = 0
    size: int | None = None
    zipped: ZipMember | None = None

    def item(self, split: str = "train", label: int | None = None, data: Any = None) -> Item:
        """`read_item` gives its bytes back, and `data_of` its `data`."""
        data = _Zipped(self.zipped, data) if self.zipped else data
        return _as_item((self.name, self.file, self.offset, self.size, split, label, data))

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
        ending = self.name[self.name.rfind(".") :].lower()
        if ending in SUFFIXES or ending in NON_IMAGE_EXTENSIONS:
            return ending in SUFFIXES
        try:
            return bool(
                format_of(self.read() if self.zipped else self.file.read(self.offset, HEAD))
            )
        except DataError:
            return True  # a broken link may have been anything, and reading it names the fault


# These take a whole tuple, and half the time of a call with arguments.
as_entry = partial(tuple.__new__, Entry)
_as_item = partial(tuple.__new__, Item)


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
    start = len(source.root.rstrip("/")) + 1
    return (as_entry((file.path[start:], file, 0, None, None)) for file in source.files)


def unpacked(entry: Entry, prefix: str) -> list[Entry]:
    return list(members_of(entry, prefix))


def members_of(entry: Entry, prefix: str) -> Iterator[Entry]:
    """The files of an archive, and of any tars inside a tar, sorted by name."""
    try:
        is_zip = entry.name.lower().endswith(".zip")
        file = entry.file if is_zip else entry.file.inflated()
        with file.open() as stream:
            found = zip_members(stream) if is_zip else tar_members(stream, file.content_size())
            for name, offset, size, zipped in found:
                yield as_entry((prefix + name, file, offset, size, zipped))
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise DataError(f"{entry.where()}: damaged archive: {error}", "fetch it again") from error
    except DataError as error:
        path = entry.where()
        raise DataError(f"{path}: {error.message.removeprefix(f'{path}: ')}", error.hint) from error
