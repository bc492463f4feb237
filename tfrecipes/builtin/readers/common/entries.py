"""Files as readers see them: on disk, or inside tar and zip archives that stay packed."""

import re
import tarfile
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.file_names import NON_IMAGE_EXTENSIONS
from tfrecipes.builtin.readers.common.archives import (
    ZipMember,
    tar_members,
    unzip_member,
    zip_members,
)
from tfrecipes.imaging.formats import HEAD, SUFFIXES, format_of
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import decode_text

_ARCHIVE = re.compile(r"\.(tar|tar\.gz|tgz|zip)$", re.IGNORECASE)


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
    """Return the bytes of the file that `Entry.item` made an item of."""
    data = item.read()
    return unzip_member(data, item.data.member) if isinstance(item.data, _Zipped) else data


def is_archive(name: str) -> bool:
    return bool(_ARCHIVE.search(name))


def without_archive_ending(name: str) -> str:
    return _ARCHIVE.sub("", name)


def plain_entries(source: Input) -> Iterator[Entry]:
    if any(map(paths.is_url, source.paths)):  # a name must not hold a URL's credentials
        return (Entry(source.relative(file), file) for file in source.files)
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
