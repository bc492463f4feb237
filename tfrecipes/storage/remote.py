"""Storage behind an fsspec URL, with bounded retries. `local` has the same functions."""

import contextlib
import glob as globbing
import hashlib
import io
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar
from urllib.parse import urlsplit

from tfrecipes.base.errors import ConfigError, Error, ForbiddenError, describe
from tfrecipes.storage.local import Stamp, scratch_folder

T = TypeVar("T")

_PAUSES = (0.2, 1.0, 4.0)  # seconds before each new attempt
_BLOCK = 2**20
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
# In these stores an object appears only once its upload is complete.
_ATOMIC_UPLOADS = {*_EXTRAS, "abfs", "az"}
_STAMP_FIELDS = ("ETag", "etag", "generation", "mtime", "LastModified", "created")


_unranged: set[str] = set()


def _scheme(url: str) -> str:
    return url.partition("://")[0]


def _file_system(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        # Other ranks change the folder, so a cached listing would be stale.
        filesystem, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        extra = _EXTRAS.get(_scheme(url))
        hint = f"pip install 'tfrecipes[{extra}]'" if extra else str(error)
        raise ConfigError(f"{_scheme(url)}:// needs a package that is missing", hint) from error
    except ValueError as error:
        raise ConfigError(f"{url}: {error}") from error
    return filesystem, path


def _call(url: str, action: Callable[[Any, str], T]) -> T:
    """Run `action(filesystem, path)`, again after a failure that may pass."""
    filesystem, path = _file_system(url)
    pauses = iter(_PAUSES)
    while True:
        try:
            return action(filesystem, path)
        except FileNotFoundError:
            raise
        except Exception as error:  # each store has exception classes of its own
            refused = isinstance(error, PermissionError) or "Credentials" in type(error).__name__
            if refused or (pause := next(pauses, None)) is None:
                hint = "check the address and your credentials, then run the same command again"
                kind = ForbiddenError if isinstance(error, PermissionError) else Error
                raise kind(f"{url}: {describe(error)}", hint) from error
            time.sleep(pause)


def resolved(url: str) -> tuple[str, str]:
    """The first of its file system's names, and its host and path."""
    filesystem, path = _file_system(url)
    protocol, host = filesystem.protocol, urlsplit(url).hostname or ""
    path = path.partition("://")[2] or path
    name = protocol if isinstance(protocol, str) else protocol[0]
    return name, path if path.lstrip("/").lower().startswith(host) else f"{host}/{path}"


def _copy_of(url: str) -> str:
    """Where a file is kept whose server cannot give parts of it."""
    return os.path.join(scratch_folder(), hashlib.sha256(os.fsencode(url)).hexdigest()[:24])


def _fetched(url: str) -> str:
    _unranged.add(url)
    if not os.path.exists(copy := _copy_of(url)):
        temporary = f"{copy}.{os.urandom(4).hex()}"
        _call(url, lambda fs, p: fs.get_file(p, temporary))
        os.replace(temporary, copy)
    return copy


def _facts(url: str, info: dict[str, Any]) -> tuple[int, Stamp]:
    # A store that inflates an object on its way states the size of another thing.
    is_known = info.get("size") is not None and info.get("contentEncoding") != "gzip"
    size = info["size"] if is_known else os.path.getsize(_fetched(url))
    return size, next((str(info[f]) for f in _STAMP_FIELDS if info.get(f)), "")


def stat(path: str) -> tuple[int, Stamp]:
    return _facts(path, _call(path, lambda fs, p: fs.info(p)))


def _kind(path: str) -> str | None:
    # fsspec's own `exists` and `isdir` turn every failure into "no".
    try:
        return str(_call(path, lambda fs, p: fs.info(p))["type"])
    except FileNotFoundError:
        return None


def is_folder(path: str) -> bool:
    return _kind(path) == "directory"


def exists(path: str) -> bool:
    return _kind(path) is not None


def sizes(folder: str) -> dict[str, int]:
    try:
        entries = _call(folder, lambda fs, p: fs.ls(p, detail=True))
    except FileNotFoundError:
        return {}
    return {e["name"].rpartition("/")[2]: e["size"] for e in entries if e["type"] == "file"}


def walk(folder: str, skip: Callable[[str], bool]) -> Iterator[tuple[str, int, Stamp]]:
    root, found = _call(folder, lambda fs, p: (p, fs.find(p, detail=True)))
    # Sorted by parts, as a local walk is, so that both give the same shards.
    for parts, path in sorted((path[len(root) :].lstrip("/").split("/"), path) for path in found):
        if parts[-1] and not any(map(skip, parts)):
            url = "/".join([folder, *parts])
            yield url, *_facts(url, found[path])


def glob(pattern: str) -> list[str]:
    # Folders that exist are taken literally, even with brackets in their names.
    folder = pattern.rpartition("/")[0]
    while globbing.has_magic(folder) and not is_folder(folder):
        folder = folder.rpartition("/")[0]
    if globbing.has_magic(folder):
        from fsspec.utils import glob_translate

        wanted = re.compile(glob_translate(pattern[len(folder) + 1 :]))
        below = (path for path, _, _ in walk(folder, lambda name: False))
        return sorted(path for path in below if wanted.match(path[len(folder) + 1 :]))
    inner, found = _call(pattern, lambda fs, p: (p, fs.glob(p)))
    prefix = pattern.removesuffix(inner)
    return sorted(prefix + path for path in found)


def read(path: str) -> bytes:
    return bytes(_call(path, lambda fs, p: fs.cat_file(p)))


def read_range(path: str, offset: int, size: int) -> bytes:
    if size <= 0:
        return b""
    if path not in _unranged:
        data = bytes(_call(path, lambda fs, p: fs.cat_file(p, start=offset, end=offset + size)))
        if len(data) <= size:  # a server that ignores the range sends all of the file
            return data
    with open(_fetched(path), "rb") as file:
        return os.pread(file.fileno(), size, offset)


class _Ranges(io.RawIOBase):
    """A seekable file whose every read is one ranged request."""

    def __init__(self, url: str) -> None:
        self._url, self._size, self._position = url, stat(url)[0], 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, most: int) -> bytes:
        data = read_range(self._url, self._position, min(most, self._size - self._position))
        self._position += len(data)
        return data


def open_file(path: str) -> BinaryIO:
    return io.BufferedReader(_Ranges(path), _BLOCK)


def publish(source: str, path: str) -> None:
    def upload(fs: Any, target: str) -> None:
        if _scheme(path) in _ATOMIC_UPLOADS:
            fs.put_file(source, target)
            return
        folder = f"{target.rpartition('/')[0]}/.uploads"
        temporary = f"{folder}/{os.urandom(8).hex()}"
        fs.makedirs(folder, exist_ok=True)
        fs.put_file(source, temporary)
        fs.mv(temporary, target)

    try:
        _call(path, upload)
    except FileNotFoundError as error:
        raise Error(f"{path}: {describe(error)}", "create the bucket first") from error
    os.remove(source)


def move(source: str, path: str) -> None:
    def rename(fs: Any, target: str) -> None:
        origin = fs._strip_protocol(source)
        if _scheme(path) in _ATOMIC_UPLOADS:
            fs.cp_file(origin, target)
            fs.rm_file(origin)
        elif fs.exists(origin):
            fs.makedirs(target.rpartition("/")[0], exist_ok=True)
            fs.mv(origin, target)

    with contextlib.suppress(FileNotFoundError):
        _call(path, rename)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        _call(path, lambda fs, p: fs.rm_file(p))
