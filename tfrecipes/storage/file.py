"""Reads a local or remote input file, and detects changes since it was listed."""

import copyreg
import os
import shutil
from contextvars import ContextVar
from typing import Any, BinaryIO, NamedTuple

from tfrecipes.base.errors import DataError, FileChangedError, describe
from tfrecipes.storage import local, paths, remote
from tfrecipes.storage.inflate import GZIP_MAGIC, Inflater, unzip
from tfrecipes.storage.store import store_for

_ZIP = "zip:"
_LFS_POINTER, _MAX_POINTER = b"version https://git-lfs", 1024
_LARGEST_PREAD = 2**26  # bytes; the system may answer a far larger request only in part

# While a job lists its input: the paths of the files that have been read whole.
files_read: ContextVar[set[str] | None] = ContextVar("files_read", default=None)


def note_read(path: str) -> None:
    """Record that listing has used a file, so that it is not reported as unread."""
    if (read := files_read.get()) is not None:
        read.add(path)


class LocalCopy(NamedTuple):
    """A seekable copy of a file's content, made by whichever process first needs it."""

    path: str
    method: str  # "copy", "gzip", "zlib", or "zip:" and a member's name


class File(NamedTuple):
    """A local or remote file. Reading it raises `DataError` if it has changed since it was listed.

    Attributes:
        path: An absolute path, or a URL without its query.
        size: The stored size, in bytes.
        stamp: A value that changes with the file, such as its modification time or ETag.
        spill: The local copy that is read in its place, if there is one.
        query: The query of an HTTP URL, with its `?`. It may be a signature, so it is only ever
            sent to the server.
    """

    path: str
    size: int
    stamp: local.Stamp
    spill: LocalCopy | None = None
    query: str = ""

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "File":
        """Return the file at a path or URL. Raises `DataError` if there is none."""
        location = paths.absolute(paths.normal(path))
        try:
            size, stamp = store_for(location).stat(location)
        except OSError as error:
            raise _read_error(error, location).at(str(path)) from error
        bare, query = paths.split_query(location)
        return cls(bare, size, stamp, query=query)

    def __reduce__(self) -> tuple[Any, ...]:
        # `write` stamps a row by its pickle, which must stay as it was before files had a query.
        fields = self if self.query else (self.path, self.size, self.stamp, self.spill)
        return copyreg.__newobj__, (File, *fields)  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"File({paths.without_credentials(self.path)!r}, {self.size}, {self.stamp!r})"

    @property
    def name(self) -> str:
        """The last part of the path."""
        return paths.name(self.path)

    @property
    def is_remote(self) -> bool:
        """Whether each read is a request over the network."""
        return self.spill is None and paths.is_url(self.path)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """Return up to `size` bytes from `offset`, or all that follow it."""
        whole = offset == 0 and size is None
        if whole:
            note_read(self.path)
        if self.is_remote:
            try:
                if whole:
                    return remote.read_whole(self._version)
                return remote.read_range(self._version, offset, self.size if size is None else size)
            except FileNotFoundError as error:
                raise _read_error(error, self.path) from error
        if size is not None and size <= _LARGEST_PREAD and not self.spill:
            return self._pread(offset, size)
        with self.open() as stream:
            stream.seek(offset)
            return stream.read(-1 if size is None else size)

    def open(self) -> BinaryIO:
        """Return a seekable binary stream of the content."""
        if self.spill:
            if not os.path.exists(self.spill.path):
                self._write_copy(self.spill)
            return local.open_file(self.spill.path)
        if self.is_remote:
            return remote.open_stream(self.name, self.size, self.read)
        try:
            stream = local.open_file(self.path)
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise _read_error(error, self.path) from error
        if self._has_changed(stream.fileno()):
            stream.close()
            raise FileChangedError
        return stream

    def inflated(self) -> "File":
        """Return a seekable, decompressed copy of a gzip file. Other files are returned as is."""
        if self.read(0, len(GZIP_MAGIC)) != GZIP_MAGIC:
            return self
        file, fault = self.spilled("gzip")
        if fault:
            raise DataError(fault, "fetch the file again").at(paths.shown(self.path))
        return file

    def unzipped(self, member: str) -> "File":
        """Return a seekable, extracted copy of one member of a zip file."""
        return self.spilled(_ZIP + member)[0]

    def spilled(self, method: str) -> tuple["File", str]:
        """Copy the file to the scratch folder now, so that it is local and seekable.

        Args:
            method: "copy" to keep its bytes, or "gzip" or "zlib" to inflate them.

        Returns:
            The file, whose `spill.path` is the copy, and a description of any damage, or "".
        """
        copy = LocalCopy(local.scratch_path(*self._version, method), method)
        is_done = method == "copy" and self.is_remote and os.path.exists(copy.path)
        return self._replace(spill=copy), "" if is_done else self._write_copy(copy)

    def content_size(self) -> int:
        """Return the number of bytes that `read` gives, which for a local copy is its size."""
        if not self.spill:
            return self.size
        with self.open() as stream:
            return stream.seek(0, os.SEEK_END)

    @property
    def _version(self) -> remote.Version:
        return remote.Version(self.path + self.query, self.size, self.stamp)

    def _has_changed(self, descriptor: int) -> bool:
        status = os.fstat(descriptor)
        return (status.st_size, status.st_mtime_ns) != (self.size, self.stamp)

    def _pread(self, offset: int, size: int) -> bytes:
        """Read a byte range of a local file with `os.pread`, which is faster than a stream."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except (FileNotFoundError, PermissionError) as error:
            raise _read_error(error, self.path) from error
        try:
            if self._has_changed(descriptor):
                raise FileChangedError
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)

    def _write_copy(self, copy: LocalCopy) -> str:
        """Write the local copy, and return a description of any damage to the stream, or ""."""
        local.ensure_scratch_folder(os.path.dirname(copy.path))
        fault = ""
        with local.temporary_beside(copy.path) as temporary:
            with self._replace(spill=None).open() as source, open(temporary, "wb") as target:
                if copy.method == "copy":
                    shutil.copyfileobj(source, target, 2**23)
                elif copy.method.startswith(_ZIP):
                    unzip(source, copy.method.removeprefix(_ZIP), target)
                else:
                    inflater = Inflater(source, copy.method)
                    target.writelines(inflater)
                    fault = inflater.fault
            os.replace(temporary, copy.path)
        return fault


def damage_error(file: File, message: str) -> DataError:
    """Return the error for a shard that cannot be parsed, which may be no more than a pointer."""
    if file.size < _MAX_POINTER and file.read(0, len(_LFS_POINTER)) == _LFS_POINTER:
        return DataError("it is a Git LFS pointer", "fetch the real file with: git lfs pull")
    return DataError(message, "fetch it again")


def _read_error(error: OSError, path: str) -> DataError:
    if not isinstance(error, FileNotFoundError):
        return DataError(describe(error))
    return DataError("the link is broken" if os.path.islink(path) else "no such file")
