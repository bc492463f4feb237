"""Downloads a task's URLs in a thread, ahead of the worker that takes them in their order."""

import asyncio
import contextlib
import os
import resource
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfrecipes import DataError, Drop, Error, digest_key, scratch_folder
from tfrecipes_urls.client import Client
from tfrecipes_urls.throttle import Throttle

if TYPE_CHECKING:
    from tfrecipes_urls import Urls

_POLL_SECONDS = 0.025
_MAX_URLS_AHEAD = 8192
_MAX_REPEATED_AHEAD = 1024  # each of these holds a lock, or polls for one
# Bytes that have been downloaded and not yet taken. Past the first limit, new downloads start only
# while the worker waits for a slow one. Past the second they go to disk, and the third stops them.
_ENOUGH_AHEAD, _MAX_IN_MEMORY, _MAX_AHEAD = 2**24, 2**27, 2**30
_LOOKUP_THREADS = 64
_DESCRIPTORS = 10_240


class Request(NamedTuple):
    url: str
    is_repeated: bool  # other rows have it too, perhaps in other workers


class _Body:
    """The bytes of one download, in memory or, if the batch has too many there, in a file."""

    def __init__(self, batch: "Batch") -> None:
        self._batch, self.size = batch, 0
        self._chunks: list[bytes] = []
        self._path: Path | None = None

    def write(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._batch.bytes_received += len(chunk)
        self._chunks.append(chunk)
        if self._path or self._batch.bytes_ahead > _MAX_IN_MEMORY:
            self._path = self._path or self._batch.folder / os.urandom(8).hex()
            with self._path.open("ab") as file:
                file.writelines(self._chunks)
            self._chunks.clear()

    def read(self) -> bytes:
        return self._path.read_bytes() if self._path else b"".join(self._chunks)

    def clear(self) -> None:
        """Discard a failed attempt's bytes, and take them off the batch's count."""
        self._batch.bytes_received -= self.size
        self.delete()

    def delete(self) -> None:
        """Release the memory and the file, and leave the batch's count as it is."""
        if self._path:
            self._path.unlink()
        self._chunks, self._path, self.size = [], None, 0


class Batch:
    """The downloads of one task. Call `take` once for each request, and then `close`."""

    def __init__(self, settings: "Urls", requests: Sequence[Request]) -> None:
        self._settings, self._requests = settings, requests
        self.folder = Path(scratch_folder(), "urls")
        self.folder.mkdir(parents=True, exist_ok=True)
        # Each counter is written by one of the two threads alone.
        self.bytes_received = self._bytes_taken = self._taken = 0
        self._results: dict[int, _Body | DataError | Drop] = {}  # by position
        self._repeated = asyncio.Semaphore(_MAX_REPEATED_AHEAD)
        self._crash: BaseException | None = None
        self._arrival, self._is_closed = threading.Condition(), False
        self._thread = threading.Thread(target=self._run, daemon=True)
        if requests:
            _raise_descriptor_limit()
            self._thread.start()

    @property
    def bytes_ahead(self) -> int:
        return self.bytes_received - self._bytes_taken

    def take(self) -> bytes:
        """Wait for the next download, and return it or raise its `DataError` or `Drop`."""
        with self._arrival:
            self._arrival.wait_for(lambda: self._taken in self._results or self._crash)
        if self._crash:  # such as a full disk, which is no fault of the URL
            raise Error(f"downloading failed: {self._crash!r}") from self._crash
        self._taken += 1
        result = self._results.pop(self._taken - 1)
        if not isinstance(result, _Body):
            raise result
        data = result.read()
        self._bytes_taken += result.size
        result.delete()
        return data

    def close(self) -> None:
        """Cancel the downloads that are left, and wait until their slots are free."""
        self._is_closed = True
        if self._requests:
            self._thread.join()

    def _may_start(self, position: int) -> bool:
        """Return whether a download may start, given how far the batch is ahead of its worker."""
        is_waiting = self._taken not in self._results
        limit = _MAX_AHEAD if is_waiting else _ENOUGH_AHEAD
        return not self._is_closed and (position <= self._taken or self.bytes_ahead < limit)

    def _run(self) -> None:
        """Run the downloads in this thread, and hand any crash to `take`."""
        # Not `asyncio.run`, which would wait for look-ups that have long run out of time.
        loop = asyncio.new_event_loop()
        loop.set_default_executor(ThreadPoolExecutor(_LOOKUP_THREADS))
        try:
            loop.run_until_complete(self._download_all())
        except BaseException as error:
            with self._arrival:
                self._crash = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
                self._arrival.notify()
        finally:
            loop.close()

    async def _download_all(self) -> None:
        settings, started = self._settings, 0
        throttle = Throttle(self.folder, settings.connections, settings.per_host, self._may_start)
        client, tasks = Client(settings, throttle), set[asyncio.Task[None]]()
        try:
            async with asyncio.TaskGroup() as group:
                while not self._is_closed and (tasks or started < len(self._requests)):
                    throttle.poll()
                    end = min(len(self._requests), self._taken + _MAX_URLS_AHEAD)
                    for position in range(started, end):
                        task = group.create_task(self._download(client, throttle, position))
                        tasks.add(task)
                        task.add_done_callback(tasks.discard)
                    started = end
                    await asyncio.sleep(_POLL_SECONDS)
                for task in tasks:
                    task.cancel()
        finally:
            throttle.close()
            await client.close()

    async def _download(self, client: Client, throttle: Throttle, position: int) -> None:
        (url, is_repeated), body = self._requests[position], _Body(self)
        if is_repeated:
            async with self._repeated:
                failure = await self._download_once(client, throttle, position, body)
        else:
            failure = await _try_download(client, url, position, body)
        with self._arrival:
            self._results[position] = failure or body
            if position == self._taken:
                self._arrival.notify()

    async def _download_once(
        self, client: Client, throttle: Throttle, position: int, body: _Body
    ) -> DataError | Drop | None:
        """Download a URL that several rows have, unless another row has stored its outcome."""
        from tfrecipes.containers import DiskList  # slow to import, and few lists get here

        url = self._requests[position].url
        path = self.folder / digest_key(url)
        while not self._may_start(position) or (lock := throttle.locks.try_acquire(url, 1)) is None:
            await asyncio.sleep(10 * _POLL_SECONDS)
        try:
            if path.exists():
                failure, data = DiskList.load(str(path))
                body.write(data)
                return failure  # type: ignore[no-any-return]
            # Others may be waiting for it, so it goes first, however far ahead this batch is.
            before_all = position - len(self._requests)
            failure = await _try_download(client, url, before_all, body)
            kept = DiskList[object](str(path))
            kept.extend([failure, body.read()])
            kept.save()
            return failure
        finally:
            throttle.locks.release(lock)


async def _try_download(
    client: Client, url: str, position: int, body: _Body
) -> DataError | Drop | None:
    """Download a URL into `body`, and return its failure, or None if it succeeds."""
    try:
        await client.download(url, position, body)
    except (DataError, Drop) as failure:
        return failure.with_traceback(None)
    return None


def _raise_descriptor_limit() -> None:
    """Raise the limit of open files, since the usual 256 or 1,024 allow too few connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_DESCRIPTORS, hard)
    if 0 <= soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
