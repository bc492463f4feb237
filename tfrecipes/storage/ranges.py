"""Fetches byte ranges of remote files, together with each file's size and version.

fsspec's `cat_file` gives bytes alone, so HTTP and S3, whose responses name the version, are asked
through the clients of their file systems. This module imports fsspec: import it only for URLs.
"""

import errno
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.asyn import sync
from fsspec.spec import AbstractBufferedFile

Info = dict[str, Any]  # as fsspec's `info` returns it

_MIN_READ_AHEAD, _MAX_READ_AHEAD = 2**16, 2**21
_RANGE_NOT_SATISFIABLE = 416


class Response(NamedTuple):
    """The bytes of a file or of a range of it, with the file's size and version if stated."""

    data: bytes  # empty if the server would not send just the range
    info: Info


def get_http(filesystem: Any, url: str, span: range | None) -> Response:
    """GET a range of a file over HTTP, or all of it. A failure raises with its status."""
    response: Response = sync(filesystem.loop, _get_http, filesystem, url, span)
    return response


async def _get_http(filesystem: Any, url: str, span: range | None) -> Response:
    options = dict(filesystem.kwargs)
    options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
    if span:
        options["headers"]["Range"] = _range_header(span)
    session = await filesystem.set_session()
    async with session.get(filesystem.encode_url(url), **options) as response:
        headers = response.headers
        if response.status == _RANGE_NOT_SATISFIABLE:  # the file is empty, or has shrunk
            return Response(b"", {"size": _total_size(headers.get("Content-Range", ""))})
        response.raise_for_status()
        info: Info = {name: headers.get(name) for name in ("ETag", "Last-Modified")}
        content_range = headers.get("Content-Range", "")
        # The sizes of a body that was compressed on its way are not those of the file.
        is_plain = headers.get("Content-Encoding", "identity") in ("identity", "")
        if is_plain:
            info["size"] = _total_size(content_range) if content_range else response.content_length
        if span and not (is_plain and content_range.startswith(f"bytes {span.start}-")):
            return Response(b"", info)
        return Response(await response.read(), info)


def get_s3(filesystem: Any, path: str, span: range | None) -> Response:
    """GET a range of an S3 object, or all of it, without the HEAD that s3fs would send first."""
    try:
        response: Response = sync(filesystem.loop, _get_s3, filesystem, path, span)
    except OSError as error:
        details = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
        if details.get("HTTPStatusCode") != _RANGE_NOT_SATISFIABLE:
            raise
        return Response(b"", filesystem.info(path))
    return response


async def _get_s3(filesystem: Any, path: str, span: range | None) -> Response:
    bucket, key, version = filesystem.split_path(path)
    request = {"Bucket": bucket, "Key": key, **filesystem.req_kw}
    if version:
        request["VersionId"] = version
    if span:
        request["Range"] = _range_header(span)
    response = await filesystem._call_s3("get_object", **request)  # `call_s3`, as a coroutine
    try:
        return Response(await response["Body"].read(), {"ETag": response.get("ETag")})
    finally:
        response["Body"].close()


def get_other(filesystem: Any, path: str, span: range | None) -> Response:
    """Read a range of a file in any other store, or all of it.

    A range is followed by a request for the file's version. A whole file cannot be a mixture of
    two versions, which spares each photo that second request.
    """
    if span is None:
        return Response(bytes(filesystem.cat_file(path)), {})
    # The default `cat_file` opens a file, which would read megabytes ahead.
    opens_file = type(filesystem).cat_file is AbstractFileSystem.cat_file
    options = {"cache_type": "none"} if opens_file else {}
    data = filesystem.cat_file(path, start=span.start, end=span.stop, **options)
    return Response(bytes(data), filesystem.info(path))


def _range_header(span: range) -> str:
    return f"bytes={span.start}-{span.stop - 1}"


def _total_size(content_range: str) -> int | None:
    total = content_range.rpartition("/")[2]
    return int(total) if total.isdigit() else None


class RangeFile(AbstractBufferedFile):  # type: ignore[misc]
    """A seekable stream over ranged reads, whose read-ahead grows while reads are sequential.

    So reading a header or a footer fetches little, and a scan makes few requests.
    """

    def __init__(self, name: str, size: int, read_range: Callable[[int, int], bytes]) -> None:
        self._read_range = read_range
        super().__init__(None, name, block_size=_MIN_READ_AHEAD, size=size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        try:
            return int(super().seek(offset, whence))
        except ValueError as error:  # zipfile expects what a local file raises before its start
            raise OSError(errno.EINVAL, str(error)) from error

    def read(self, length: int | None = -1) -> bytes:
        cache = self.cache
        if length is not None and not cache.start <= self.loc <= cache.end - length:
            is_sequential = cache.end and cache.start <= self.loc < cache.end + _MAX_READ_AHEAD // 2
            doubled = min(2 * cache.blocksize, _MAX_READ_AHEAD)
            cache.blocksize = doubled if is_sequential else _MIN_READ_AHEAD
        return bytes(super().read(length))

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._read_range(start, end - start)
