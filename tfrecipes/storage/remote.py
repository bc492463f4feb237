"""Implements `Store` for fsspec URLs, with retries, timeouts and version checks."""

import contextlib
import glob as globbing
import hashlib
import io
import os
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple, TypeVar
from urllib.parse import urlsplit

from tfrecipes.base.errors import ConfigError, Error, FileChangedError, ForbiddenError, describe
from tfrecipes.base.package import install_hint
from tfrecipes.base.retries import RetryPolicy
from tfrecipes.storage import local, paths
from tfrecipes.storage.local import Stamp

T = TypeVar("T")

_RETRY = RetryPolicy(retries=3)
_TIMEOUT = 30.0  # seconds without a byte from an HTTP server
_HTTP, _S3 = ("http", "https"), ("s3", "s3a")
_LIBRARIES = {
    **dict.fromkeys(_HTTP, "aiohttp"),
    **dict.fromkeys(_S3, "s3fs"),
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
}
# In these stores an object appears only once its upload is complete.
_ATOMIC_UPLOADS = {*_S3, "gs", "gcs", "abfs", "az"}
# What stores call a file's version. The first that a file has is its stamp, so append new ones.
_VERSION_FIELDS = (
    *("ETag", "etag", "generation", "mtime", "LastModified", "created"),
    *("Last-Modified", "blob_id", "sha", "modificationTime", "modified", "modify", "CRC"),
)
_CONTENT_STAMP = "sha256:"  # starts the stamp of a file that has none of those

_urls_without_ranges: set[str] = set()


class Version(NamedTuple):
    """A remote file's URL, size and stamp when it was listed. Reads are checked against them."""

    url: str
    size: int
    stamp: Stamp


# Requests


def _scheme(url: str) -> str:
    return url.partition("://")[0]


def _file_system(url: str) -> tuple[Any, str]:
    """Return the fsspec file system of a URL, and the path within it."""
    import fsspec

    # Other ranks change the folder, so a cached listing would be stale.
    options: dict[str, Any] = {"use_listings_cache": False}
    try:
        if _scheme(url) in _HTTP:
            from aiohttp import ClientTimeout

            options["timeout"] = ClientTimeout(sock_connect=_TIMEOUT, sock_read=_TIMEOUT)
            if re.fullmatch(r"[!-~]+\?[!-~]+", url):  # a signature covers the exact spelling
                options["encoded"] = True
        filesystem, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        library = _LIBRARIES.get(_scheme(url))
        hint = install_hint(library) if library else str(error)
        raise ConfigError(f"{_scheme(url)}:// needs a package that is missing", hint) from error
    except ValueError as error:
        raise ConfigError(f"{url}: {error}") from error
    return filesystem, path


def _with_retries(url: str, action: Callable[[Any, str], T]) -> T:
    """Return `action(filesystem, path)`, and try again after a temporary failure.

    Raises `FileNotFoundError` for a missing file, `ForbiddenError` for a refused request, and
    `Error` for any other failure.
    """
    filesystem, path = _file_system(url)
    pauses = _RETRY.pauses()
    while True:
        try:
            return action(filesystem, path)
        except FileNotFoundError:
            raise
        except Exception as error:  # each store has exception classes of its own
            _raise_if_permanent(url, error)
            if (pause := next(pauses, None)) is None:
                hint = "check the address and the connection, then run the same command again"
                raise Error(f"{url}: {_describe_failure(error)}", hint) from error
            time.sleep(max(pause, _retry_after(error)))


def _raise_if_permanent(url: str, error: Exception) -> None:
    status = _http_status(error)
    if status in (404, 410):
        raise FileNotFoundError(paths.without_credentials(url)) from error
    message, hint = f"{url}: {_describe_failure(error)}", "check the address and your credentials"
    if _scheme(url) in _S3:
        hint += "; a requester-pays bucket needs FSSPEC_S3_REQUESTER_PAYS=true"
    elif paths.split_query(url)[1]:
        hint += "; a signed URL may have expired"
    if isinstance(error, PermissionError) or (status >= 400 and not _RETRY.is_temporary(status)):
        raise ForbiddenError(message, hint) from error
    if "Credentials" in type(error).__name__:  # botocore and google-auth found none
        raise Error(message, "check your credentials") from error


def _http_status(error: Exception) -> int:
    """Return the status of a failed HTTP response, or 0 for any other error."""
    status = getattr(error, "status", 0)
    return status if isinstance(status, int) else 0


def _describe_failure(error: Exception) -> str:
    if status := _http_status(error):
        return f"HTTP {status} {getattr(error, 'message', '')}".rstrip()
    return "the request timed out" if isinstance(error, TimeoutError) else describe(error)


def _retry_after(error: Exception) -> float:
    """Return the seconds that a failed HTTP response asks us to wait, or 0."""
    header = (getattr(error, "headers", None) or {}).get("Retry-After", "")
    return _RETRY.retry_after(header, time.time()) or 0


def _fetch(url: str, span: range | None) -> tuple[bytes, dict[str, Any]]:
    """Return a range of a file, or all of it, and the file's metadata from the response."""
    from tfrecipes.storage import ranges

    if _scheme(url) in _HTTP:
        return _with_retries(url, partial(ranges.get_http, span=span))
    return _with_retries(
        url, partial(ranges.get_s3 if _scheme(url) in _S3 else ranges.get_other, span=span)
    )


def _info(url: str) -> dict[str, Any]:
    # fsspec's `info` turns every HTTP failure into "not found", and a signed URL refuses its HEAD.
    if _scheme(url) in _HTTP:
        return {**_fetch(url, range(1))[1], "type": "file"}
    return dict(_with_retries(url, lambda filesystem, path: filesystem.info(path)))


# Versions


def _stated_size(info: dict[str, Any]) -> int | None:
    # A store that inflates an object on its way states the compressed size.
    return None if info.get("contentEncoding") == "gzip" else info.get("size")


def _stated_versions(info: dict[str, Any]) -> list[str]:
    return [str(info[field]) for field in _VERSION_FIELDS if info.get(field)]


def _resolve_version(url: str, info: dict[str, Any]) -> Version:
    """Return a file's version. If the store states no size or no version, download it to tell."""
    size, stamp = _stated_size(info), next(iter(_stated_versions(info)), "")
    return Version(url, size, stamp) if size is not None and stamp else _download(url, stamp)


def _is_same_version(version: Version, info: dict[str, Any]) -> bool:
    """Return whether the size and stamp in `info`, where present, match `version`."""

    def unquoted(stamp: Stamp) -> str:
        return str(stamp).removeprefix("W/").strip('"')

    stated = _stated_versions(info)
    is_same_stamp = not stated or unquoted(version.stamp) in map(unquoted, stated)
    return is_same_stamp and _stated_size(info) in (None, version.size)


def _check_version(version: Version, info: dict[str, Any]) -> None:
    if _is_same_version(version, info):
        return
    # The stamp may come from a listing, where some stores spell it in another way.
    if _scheme(version.url) in (*_HTTP, *_S3) or not any(
        _is_same_version(version, entry) for entry in _list(version.url)
    ):
        raise FileChangedError


def _download_path(version: Version) -> str:
    return local.scratch_path(*version)


def _download(url: str, stamp: Stamp) -> Version:
    """Download a file to the scratch folder, and return its version. With no `stamp`, hash it."""
    with local.temporary_beside(os.path.join(local.scratch_folder(), "download")) as temporary:
        _with_retries(url, lambda filesystem, path: filesystem.get_file(path, temporary))
        size = os.path.getsize(temporary)
        if stamp:
            _check_version(Version(url, size, stamp), _info(url))
        else:
            with open(temporary, "rb") as file:
                stamp = _CONTENT_STAMP + hashlib.file_digest(file, "sha256").hexdigest()
        version = Version(url, size, stamp)
        os.replace(temporary, _download_path(version))
    _urls_without_ranges.add(url)
    return version


def _read_downloaded(version: Version, span: range) -> bytes:
    if not os.path.exists(_download_path(version)):
        stamp = "" if _has_content_stamp(version) else version.stamp
        if _download(version.url, stamp) != version:
            raise FileChangedError
    with open(_download_path(version), "rb") as file:
        file.seek(span.start)
        return file.read(len(span))


def _has_content_stamp(version: Version) -> bool:
    return str(version.stamp).startswith(_CONTENT_STAMP)


# Reading


def stat(path: str) -> tuple[int, Stamp]:
    """Return a file's size and stamp."""
    version = _resolve_version(path, _info(path))
    return version.size, version.stamp


def read(path: str) -> bytes:
    """Return all of a file, whatever its version."""
    return _fetch(path, None)[0]


def read_whole(version: Version) -> bytes:
    """Return all of a file. Raises `FileChangedError` if it has been replaced."""
    if _has_content_stamp(version):
        return _read_downloaded(version, range(version.size))
    data, info = _fetch(version.url, None)
    _check_version(version, {**info, "size": len(data)})
    return data


def read_range(version: Version, offset: int, size: int) -> bytes:
    """Return up to `size` bytes of a file. Raises `FileChangedError` if it has been replaced."""
    span = range(offset, min(offset + size, version.size))
    if not span:
        return b""
    if version.url not in _urls_without_ranges and not _has_content_stamp(version):
        data, info = _fetch(version.url, span)
        _check_version(version, info)
        if len(data) == len(span):
            return data
    return _read_downloaded(version, span)


def open_file(path: str) -> BinaryIO:
    """Open the current version of a file for reading."""
    version = _resolve_version(path, _info(path))
    return open_stream(paths.name(path), version.size, partial(read_range, version))


def open_stream(name: str, size: int, read_at: Callable[[int, int], bytes]) -> BinaryIO:
    """Return a seekable stream over a function that takes an offset and a number of bytes."""
    from tfrecipes.storage.ranges import RangeFile

    return io.BufferedReader(RangeFile(name, size, read_at))


# Listing


def canonical_url(url: str) -> tuple[str, str]:
    """Return a URL's primary protocol name, and its host and path without credentials."""
    filesystem, path = _file_system(url)
    protocol, host = filesystem.protocol, urlsplit(url).hostname or ""
    path = paths.without_credentials(path).partition("://")[2] or path
    name = protocol if isinstance(protocol, str) else protocol[0]
    return name, path if path.lstrip("/").lower().startswith(host) else f"{host}/{path}"


def _entry_type(url: str) -> str | None:
    # fsspec's own `exists` and `isdir` turn every failure into "no".
    try:
        return str(_info(url)["type"])
    except FileNotFoundError:
        return None


def _list(url: str) -> list[dict[str, Any]]:
    return list(_with_retries(url, lambda filesystem, path: filesystem.ls(path, detail=True)))


def is_folder(path: str) -> bool:
    """Return whether a URL is a folder. HTTP has none."""
    return _scheme(path) not in _HTTP and _entry_type(path) == "directory"


def exists(path: str) -> bool:
    """Return whether there is a file or a folder at a URL."""
    return _entry_type(path) is not None


def sizes(folder: str) -> dict[str, int]:
    """Return the size of each file directly in a folder, which need not exist."""
    try:
        entries = _list(folder)
    except FileNotFoundError:
        return {}
    return {e["name"].rpartition("/")[2]: e["size"] for e in entries if e["type"] == "file"}


def walk(folder: str, skip: Callable[[str], bool]) -> Iterator[tuple[str, int, Stamp]]:
    """Yield the URL, size and stamp of each file below a folder, in the order of a local walk."""
    for names, info in _list_recursively(folder):
        if not any(map(skip, names)):
            yield _resolve_version("/".join([folder, *names]), info)


def _list_recursively(folder: str) -> list[tuple[list[str], dict[str, Any]]]:
    """Return the relative path components and metadata of each file below a folder, sorted."""
    root, infos = _with_retries(
        folder, lambda filesystem, path: (path, filesystem.find(path, detail=True))
    )
    files = ((path[len(root) :].lstrip("/").split("/"), info) for path, info in infos.items())
    return sorted(((names, info) for names, info in files if names[-1]), key=lambda file: file[0])


def glob(pattern: str) -> list[str]:
    """Return the URLs that match. Folders that exist are taken literally, even with brackets."""
    folder = pattern.rpartition("/")[0]
    while globbing.has_magic(folder) and not is_folder(folder):
        folder = folder.rpartition("/")[0]
    rest = pattern[len(folder) + 1 :]
    if globbing.has_magic(folder):
        from fsspec.utils import glob_translate

        below = ("/".join(names) for names, _ in _list_recursively(folder))
        matches = list(filter(re.compile(glob_translate(rest)).match, below))
    else:
        # A store's paths may lack part of the URL, such as the account in bucket@account.
        inner, stored_paths = _with_retries(
            pattern, lambda filesystem, path: (path, filesystem.glob(path))
        )
        start = inner.removesuffix(rest).lstrip("/")
        matches = [path.lstrip("/").removeprefix(start) for path in stored_paths]
    return sorted(f"{folder}/{match}" for match in matches)


# Writing


def publish(source: str, path: str) -> None:
    """Upload a finished local file to a URL atomically, and delete the local file."""

    def upload(filesystem: Any, target: str) -> None:
        if _scheme(path) in _ATOMIC_UPLOADS:
            filesystem.put_file(source, target)
            return
        folder = f"{target.rpartition('/')[0]}/.uploads"
        temporary = f"{folder}/{os.urandom(8).hex()}"
        filesystem.makedirs(folder, exist_ok=True)
        filesystem.put_file(source, temporary)
        filesystem.mv(temporary, target)

    try:
        _with_retries(path, upload)
    except FileNotFoundError as error:
        raise Error(f"{path}: {describe(error)}", "create the bucket first") from error
    os.remove(source)


def move(source: str, path: str) -> None:
    """Move a file within one store. Does nothing if another process has already moved it."""

    def rename(filesystem: Any, target: str) -> None:
        origin = _file_system(source)[1]
        if _scheme(path) in _ATOMIC_UPLOADS:
            filesystem.cp_file(origin, target)
            filesystem.rm_file(origin)
        elif filesystem.exists(origin):
            filesystem.makedirs(target.rpartition("/")[0], exist_ok=True)
            filesystem.mv(origin, target)

    with contextlib.suppress(FileNotFoundError):
        _with_retries(path, rename)


def remove(path: str) -> None:
    """Remove a file, if it exists."""
    with contextlib.suppress(FileNotFoundError):
        _with_retries(path, lambda filesystem, inner: filesystem.rm_file(inner))
