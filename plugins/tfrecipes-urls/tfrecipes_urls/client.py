"""Downloads one URL, with its redirects, deadline and retries, and words each kind of failure.

A failure's message holds no URL or host, so that the summary can count failures by cause.
"""

import asyncio
import re
import socket
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, Protocol

import aiohttp
from yarl import URL

from tfrecipes import DataError, Drop, RetryPolicy, TemporaryError, __version__
from tfrecipes_urls.addresses import is_allowed, parse_networks
from tfrecipes_urls.throttle import Throttle

if TYPE_CHECKING:
    from tfrecipes_urls import Urls

_AGENT = "tfrecipes"
_HEADERS = {"User-Agent": f"{_AGENT}/{__version__} (image dataset downloader)", "Accept": "*/*"}
_MAX_REDIRECTS = 8
_REDIRECTS = (301, 302, 303, 307, 308)
_OPT_OUTS = {"noai", "noimageai", "noindex", "noimageindex", "none"}
# Directives with a value. Any other word before a colon names the crawler that is addressed.
_VALUED_DIRECTIVES = {"unavailable_after", "max-snippet", "max-image-preview", "max-video-preview"}
_DNS_SECONDS = 600
_READ_BUFFER = 2**19  # bytes; a typical photo arrives without a pause
_KEEP_ALIVE_SECONDS = 3  # most hosts are asked once, and each idle connection takes a descriptor
_NOT_PUBLIC = 10_001  # as an errno, since that survives when several addresses have failed
_NO_SUCH_NAME = (socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME))


class Sink(Protocol):
    """Where the body of a response goes."""

    def write(self, chunk: bytes) -> None: ...

    def clear(self) -> None: ...


class _Stalled(TemporaryError):
    """An attempt that cost time: it ran into its deadline, or the host asked for a pause."""


class _AddressNotAllowed(TemporaryError):
    """An address that is not public. A later run may allow it, but another attempt is futile."""


class Client:
    """An HTTP client for one event loop, which contacts only the addresses that are allowed."""

    def __init__(self, settings: "Urls", throttle: Throttle) -> None:
        self._settings, self._throttle = settings, throttle
        self._allowed = parse_networks(settings.allow)
        self._unknown_hosts: set[str] = set()  # aiohttp caches only the look-ups that succeed
        connector = aiohttp.TCPConnector(
            limit=0,  # the throttle has the limits, so that no deadline runs in a queue
            resolver=aiohttp.ThreadedResolver(),
            ttl_dns_cache=_DNS_SECONDS,
            keepalive_timeout=_KEEP_ALIVE_SECONDS,
            socket_factory=self._open_socket,
        )
        self._session = aiohttp.ClientSession(
            connector=connector,
            headers=_HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=_READ_BUFFER,
        )

    async def close(self) -> None:
        await self._session.close()

    def _open_socket(self, address_info: Any) -> socket.socket:
        """Return a socket for the address, or raise `OSError` if it is not allowed.

        Checking it here covers whatever has led to it, such as a redirect or a DNS answer.
        """
        family, kind, protocol, _, address = address_info
        if not is_allowed(address[0], self._allowed):
            raise OSError(_NOT_PUBLIC, "not a public address")
        return socket.socket(family, kind, protocol)

    async def download(self, text: str, position: int, body: Sink) -> None:
        """Write a URL's content to `body`. Raises `DataError`, or `Drop` if its owner opts out."""
        url, retries = _parse_url(text), self._settings.retries
        # The last attempt has a back-off too, for which an HTTP 429 pauses its host.
        for attempt, backoff in enumerate(RetryPolicy(retries + 1).pauses()):
            try:
                await self._attempt(url, position, body, backoff)
            except DataError as error:
                body.clear()
                is_retryable = type(error) in (TemporaryError, _Stalled)
                if not is_retryable or attempt == retries:
                    if isinstance(error, _Stalled) or not is_retryable:
                        self._throttle.report(_host_of(url), stalled=isinstance(error, _Stalled))
                    raise
            else:
                self._throttle.report(_host_of(url), stalled=False)
                return
            await asyncio.sleep(backoff)

    async def _attempt(self, url: URL, position: int, body: Sink, backoff: float) -> None:
        """Follow a URL's redirects to its content. Waiting for a slot is not on the clock."""
        seconds_left = self._settings.timeout
        for _ in range(_MAX_REDIRECTS + 1):
            if url.raw_host in self._unknown_hosts:
                raise DataError("the host name does not exist")
            async with self._throttle.slot(_host_of(url), position):
                started = time.monotonic()
                try:
                    async with asyncio.timeout(seconds_left):
                        location = await self._request(url, body, backoff)
                except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                    raise self._failure(error, url) from None
                seconds_left -= time.monotonic() - started
            if location is None:
                return
            url = _parse_url(location, url)
        raise DataError(f"more than {_MAX_REDIRECTS} redirects")

    async def _request(self, url: URL, body: Sink, backoff: float) -> str | None:
        """Make one request, and return where it redirects to, or None once the body is written."""
        async with self._session.get(url, allow_redirects=False) as response:
            status, headers = response.status, response.headers
            if status in _REDIRECTS and "Location" in headers:
                return headers["Location"]
            if status not in (200, 203):
                raise self._status_error(status, headers, url, backoff)
            if directive := opt_out(headers.getall("X-Robots-Tag", [])):
                raise Drop(f"its owner opts out with X-Robots-Tag: {directive}")
            limit, size = self._settings.max_bytes, 0
            if (response.content_length or 0) <= limit:
                while size <= limit:
                    if not (chunk := await response.content.readany()):
                        return None
                    size += len(chunk)
                    body.write(chunk)
            raise DataError(f"the download is over {limit:,} bytes", "raise reader.max_bytes")

    def _status_error(
        self, status: int, headers: Mapping[str, str], url: URL, backoff: float
    ) -> DataError:
        phrase = next((known.phrase for known in HTTPStatus if known == status), "")
        reason = f"HTTP {status} {phrase}".rstrip()
        pause = RetryPolicy.retry_after(headers.get("Retry-After", ""), time.time())
        if status == 429 or (status == 503 and pause):
            self._throttle.pause(_host_of(url), backoff if pause is None else pause)
            return _Stalled(reason, "lower reader.per_host")
        return TemporaryError(reason) if RetryPolicy.is_temporary(status) else DataError(reason)

    def _failure(self, error: Exception, url: URL) -> DataError:
        """Return the temporary or permanent failure that an exception of aiohttp stands for."""
        if isinstance(error, TimeoutError):
            reason = f"no complete answer within {self._settings.timeout:g} s"
            return _Stalled(reason, "raise reader.timeout, or lower reader.connections")
        if isinstance(error, aiohttp.ClientConnectorDNSError):
            if error.errno not in _NO_SUCH_NAME:
                return TemporaryError("the look-up of the host failed", "check the network")
            self._unknown_hosts.add(url.raw_host or "")
            return DataError("the host name does not exist")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return DataError("the host's certificate is not valid")
        if isinstance(error, aiohttp.ClientSSLError):
            return DataError("no secure connection could be agreed")
        if isinstance(error, aiohttp.ClientConnectorError):
            if error.errno == _NOT_PUBLIC:
                hint = "if you trust the list, add its network, as in 'reader.allow=[10.0.0.0/8]'"
                return _AddressNotAllowed("the address is not public, nor in reader.allow", hint)
            return TemporaryError("the host cannot be reached", "check the network")
        if isinstance(error, ValueError):
            return DataError("not a valid http or https URL")
        if isinstance(error, aiohttp.ClientResponseError):
            return DataError("the answer is not valid HTTP")
        return TemporaryError("the connection broke off")


def _parse_url(text: str, base: URL | None = None) -> URL:
    try:
        url = base.join(URL(text)) if base else URL(text)
        if url.scheme in ("http", "https") and url.raw_host and url.port:
            return url
    except ValueError:
        pass
    raise DataError(f"{'it redirects to what is ' if base else ''}not a valid http or https URL")


def _host_of(url: URL) -> str:
    """Return what the limit for a host counts by: its name, and any unusual port."""
    return str(url.host_port_subcomponent)


def opt_out(headers: list[str]) -> str | None:
    """Return the directive by which `X-Robots-Tag` headers forbid us to use an image, or None."""
    for header in headers:
        agent = _AGENT
        for directive in map(str.strip, header.lower().split(",")):
            name, colon, rest = directive.partition(":")
            if colon and re.fullmatch(r"[\w*-]+", name) and name not in _VALUED_DIRECTIVES:
                agent, directive = name, rest.strip()
            if directive in _OPT_OUTS and agent in (_AGENT, "*"):
                return directive
    return None
