"""Represents input files, whether on disk or inside tar and zip archives that stay packed."""

import re
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError, error_context
from tfrecipes.base.file_names import ARCHIVE_EXTENSIONS, NON_IMAGE_EXTENSIONS
from tfrecipes.builtin.readers.common.archives import (
    ArchiveMember,
    ZipMember,
    tar_members,
    unzip_member,
    zip_members,
)
from tfrecipes.imaging.formats import HEAD, SUFFIXES, format_of
from tfrecipes.storage import paths
from tfrecipes.storage.file import File, damage_error
from tfrecipes.storage.ignore import ignoring, is_ignored
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import decode_text

_ARCHIVE = re.compile(f"({'|'.join(map(re.escape, sorted(ARCHIVE_EXTENSIONS)))})$", re.IGNORECASE)


class InputFile(NamedTuple):
    """A file of the input, or a member of an archive."""

    name: str  # its path below the input; a member's continues from its archive's
    file: File
    offset: int = 0
    size: int | None = None  # None: all of `file`
    zipped: ZipMember | None = None

    def item(self, split: str = "train", label: int | None = None, data: Any = None) -> Item:
        """Return an item, from which `read_item` gets the bytes and `data_of` gets `data`."""
        name, file, offset, size, zipped = self
        data = _ZippedData(zipped, data) if zipped else data
        return _as_item((name, file, offset, size, split, label, data))

    def read(self) -> bytes:
        """Return the file's content."""
        return read_item(self.item())

    def text(self) -> str:
        """Return the file's text. An error says which file it is."""
        with error_context(self.where):
            return decode_text(self.read())

    def where(self) -> str:
        """Return the file's location, for a message."""
        return self.item().where()

    def location(self) -> tuple[str, int]:
        """Return the file's path and offset, which are the same under all of its names."""
        return self.file.path, self.offset

    def is_image(self) -> bool:
        """Return whether the file is an image, by its extension if known, or else by content."""
        extension = self.name[self.name.rfind(".") :].lower()
        if extension in SUFFIXES or extension in NON_IMAGE_EXTENSIONS:
            return extension in SUFFIXES
        try:
            head = self.read() if self.zipped else self.file.read(self.offset, HEAD)
        except DataError:
            return True  # a broken link may have been anything, and reading it reports the fault
        return bool(format_of(head))


# These take a whole tuple, and half the time of a call with arguments.
as_input_file = partial(tuple.__new__, InputFile)
_as_item = partial(tuple.__new__, Item)


class UnreadMembers(str):
    """A note about members of archives that were skipped, which holds them for the review."""

    files: list[InputFile]


class _ZippedData(NamedTuple):
    """The `data` of an item in a zip archive."""

    member: ZipMember
    data: Any


def data_of(item: Item) -> Any:
    """Return the `data` that was given to `InputFile.item`."""
    return item.data.data if isinstance(item.data, _ZippedData) else item.data


def read_item(item: Item) -> bytes:
    """Return the file content of an item from `InputFile.item`, unzipped if necessary."""
    data = item.read()
    return unzip_member(data, item.data.member) if isinstance(item.data, _ZippedData) else data


def is_archive(name: str) -> bool:
    """Return whether a name has the extension of a tar or zip archive."""
    return bool(_ARCHIVE.search(name))


def is_one_archive(source: Input) -> bool:
    """Return whether an input's only file is a tar or zip archive."""
    return len(source.files) == 1 and is_archive(source.files[0].name)


def without_archive_extension(name: str) -> str:
    """Return a name without .tar, .tar.gz, .tgz or .zip."""
    return _ARCHIVE.sub("", name)


def files_in(source: Input, only: Iterable[File] | None = None) -> Iterator[InputFile]:
    """Return the input's files, or `only` some of them, without looking inside archives."""
    files = source.files if only is None else only
    if any(map(paths.is_url, source.paths)):  # a name must not hold a URL's credentials
        return (InputFile(source.relative(file), file) for file in files)
    start = len(source.root.rstrip("/")) + 1
    return (as_input_file((file.path[start:], file, 0, None, None)) for file in files)


def members_of(archive: InputFile, prefix: str) -> Iterator[InputFile]:
    """Yield the files of an archive, and of any tars inside a tar, sorted by name."""
    with error_context(archive.where):
        is_zip = archive.name.lower().endswith(".zip")
        file = archive.file if is_zip else archive.file.inflated()
        try:
            with file.open() as stream:
                members: Iterable[ArchiveMember] = (
                    zip_members(stream) if is_zip else tar_members(stream, file.content_size())
                )
                if ignoring.get():
                    members = (m for m in members if not _is_ignored_member(file, m.name))
                for name, offset, size, zipped in members:
                    yield as_input_file((prefix + name, file, offset, size, zipped))
        except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            raise damage_error(archive.file, f"damaged archive: {error}") from error


def _is_ignored_member(archive: File, name: str) -> bool:
    """Return whether `ignore` hides a member, as a.zip/NAME or, as if unpacked, as a/NAME."""
    folders = archive.path, without_archive_extension(archive.path)
    return any(is_ignored(f"{folder}/{name}") for folder in folders)
