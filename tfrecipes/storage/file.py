"""One input file, as it was when it was listed."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import BinaryIO, NamedTuple

from tfrecipes.base.errors import DataError, describe
from tfrecipes.storage import local, paths, remote
from tfrecipes.storage.inflate import Inflater, check_expansion, compression_of
from tfrecipes.storage.local import make_folder, scratch_folder
from tfrecipes.storage.store import store_for

_CHANGED = "the file changed while the job was running"
_ZIP = "zip:"
_ONE_READ = 2**26  # bytes; the system may answer a far larger request only in part


# While a job lists its input: the paths of the files that have been read whole.
files_read: ContextVar[set[str] | None] = ContextVar("files_read", default=None)


def note_read(path: str) -> None:
    if (read := files_read.get()) is not None:
        read.add(path)


class Spill(NamedTuple):
    """A local, seekable copy of a file's content, made by whichever process first needs it."""

    path: str
    method: str  # "copy", "gzip", "zlib", or "zip:" and a member's name


class File(NamedTuple):
    """A local or remote file. Reading it fails if it has changed since it was listed."""

    path: str
    size: int
    stamp: local.Stamp
    spill: Spill | None = None

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "File":
        full = paths.absolute(paths.normal(path))
        try:
            return cls(full, *store_for(full).stat(full))
        except OSError as error:
            raise DataError(f"{path}: {_reason(error, full)}") from error

    @property
    def name(self) -> str:
        return paths.name(self.path)

    @property
    def is_remote(self) -> bool:
        return self.spill is None and paths.is_url(self.path)

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """`size` bytes from `offset`, or all that there are."""
        whole = offset == 0 and size is None
        if whole:
            note_read(self.path)
        if not self.is_remote:
            if size is not None and size <= _ONE_READ and not self.spill:
                return self._read_range(offset, size)
            with self.open() as stream:
                stream.seek(offset)
                return stream.read(-1 if size is None else size)
        expected = max(0, self.size - offset if size is None else min(size, self.size - offset))
        try:
            data = (
                remote.read(self.path) if whole else remote.read_range(self.path, offset, expected)
            )
        except FileNotFoundError as error:
            raise DataError(_reason(error, self.path)) from error
        if len(data) != expected:
            raise DataError(_CHANGED)
        return data

    def _read_range(self, offset: int, size: int) -> bytes:
        """With no stream, which costs more to make than a record does to read."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except (FileNotFoundError, PermissionError) as error:
            raise DataError(_reason(error, self.path)) from error
        try:
            status = os.fstat(descriptor)
            if (status.st_size, status.st_mtime_ns) != (self.size, self.stamp):
                raise DataError(_CHANGED)
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)

    def open(self) -> BinaryIO:
        """A seekable binary stream."""
        if self.spill:
            if not os.path.exists(self.spill.path):
                self._write_spill(self.spill)
            return local.open_file(self.spill.path)
        try:
            stream = store_for(self.path).open_file(self.path)
            if self.is_remote:
                facts = remote.stat(self.path)
            else:
                status = os.fstat(stream.fileno())
                facts = status.st_size, status.st_mtime_ns
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise DataError(_reason(error, self.path)) from error
        if facts != (self.size, self.stamp):
            stream.close()
            raise DataError(_CHANGED)
        return stream

    def inflated(self) -> "File":
        """The content of a gzip file, with random access; any other file as it is."""
        if compression_of(self.read(0, 3)) != "gzip":
            return self
        file, fault = self.spilled("gzip")
        if fault:
            raise DataError(f"{paths.shown(self.path)}: {fault}", "fetch the file again")
        return file

    def unzipped(self, member: str) -> "File":
        """One member of a zip file, with random access."""
        return self.spilled(_ZIP + member)[0]

    def spilled(self, method: str) -> tuple["File", str]:
        """Make a seekable local copy now. Also gives the fault of a damaged stream."""
        name = hashlib.sha256(os.fsencode(f"{self.path}\0{self.stamp}\0{method}")).hexdigest()[:24]
        spill = Spill(os.path.join(scratch_folder(), name), method)
        return self._replace(spill=spill), self._write_spill(spill)

    def content_size(self) -> int:
        """Like `size`, but of the inflated content where there is one."""
        if not self.spill:
            return self.size
        with self.open() as stream:
            return stream.seek(0, os.SEEK_END)

    def _write_spill(self, spill: Spill) -> str:
        make_folder(os.path.dirname(spill.path))
        with self._replace(spill=None).open() as source, _whole_file(spill.path) as target:
            if spill.method == "copy":
                shutil.copyfileobj(source, target, 2**23)
            elif spill.method.startswith(_ZIP):
                _unzip(source, spill.method.removeprefix(_ZIP), target)
            else:
                inflater = Inflater(source, spill.method)
                target.writelines(inflater)
                return inflater.fault
        return ""


def _unzip(source: BinaryIO, member: str, target: BinaryIO) -> None:
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(source) as archive:
            info = archive.getinfo(member)
            check_expansion(info.compress_size, info.file_size)
            with archive.open(info) as content:
                shutil.copyfileobj(content, target, 2**20)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DataError(f"{member} is damaged: {error}") from error


@contextmanager
def _whole_file(path: str) -> Iterator[BinaryIO]:
    temporary = f"{path}.{os.urandom(4).hex()}"
    try:
        with open(temporary, "wb") as target:
            yield target
        os.replace(temporary, path)
    finally:
        local.remove(temporary)


def _reason(error: OSError, path: str) -> str:
    if not isinstance(error, FileNotFoundError):
        return describe(error)
    return "the link is broken" if os.path.islink(path) else "no such file"
