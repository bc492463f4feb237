"""Decides when each request may start, so that the limits hold across a rank's workers."""

import asyncio
import heapq
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from tfrecipes import TemporaryError
from tfrecipes_urls.shared import ExpiringHostSet, Locks

_ALL_HOSTS = ""
_STALLS_TO_GIVE_UP = 16  # URLs of one host in a row, each with all its attempts
_GIVE_UP_SECONDS = 300


class _Waiter(NamedTuple):
    position: int  # of its URL, which has one request at a time
    host: str
    slots: "asyncio.Future[tuple[int, int]]"


class Throttle:
    """Starts the earliest request whose host has a free slot.

    A request that waits holds nothing, so a slow host delays no other. Each worker keeps to its
    share of a limit, or the first would take it all; the locks make the limit exact.

    Args:
        folder: A folder that the workers share.
        connections: The limit for all hosts together.
        per_host: The limit for each host.
        may_start: Whether the URL at a position may be requested yet.
    """

    def __init__(
        self, folder: Path, connections: int, per_host: int, may_start: Callable[[int], bool]
    ) -> None:
        self._connections, self._per_host, self._may_start = connections, per_host, may_start
        self.locks = Locks.at(folder / "locks")
        self._paused, self._given_up = (
            ExpiringHostSet(folder / "paused"),
            ExpiringHostSet(folder / "given-up"),
        )
        self._presence = folder / "workers" / os.urandom(8).hex()
        self._presence.parent.mkdir(exist_ok=True)
        self._presence.touch()
        self._workers = 1
        self._ready: list[_Waiter] = []  # a heap
        self._blocked: dict[str, list[_Waiter]] = {}  # a heap for each host that had no slot
        self._open = Counter[str]()
        self._stalls = Counter[str]()

    def close(self) -> None:
        self._presence.unlink(missing_ok=True)

    @asynccontextmanager
    async def slot(self, host: str, position: int) -> AsyncIterator[None]:
        """Wait for a request's turn. Raises `TemporaryError` if its host has been given up."""
        waiter = _Waiter(position, host, asyncio.get_running_loop().create_future())
        heapq.heappush(self._ready, waiter)
        self._start_ready()
        try:
            await waiter.slots
            yield
        finally:
            slots = waiter.slots
            if slots.done() and not slots.cancelled() and not slots.exception():
                for name, slot in zip((_ALL_HOSTS, host), slots.result(), strict=True):
                    self.locks.release(slot)
                    self._open[name] -= 1
                self._unblock(host, 1)
                self._start_ready()

    def pause(self, host: str, seconds: float) -> None:
        """Start no request to a host for some time, in any worker."""
        self._paused.add(host, seconds)

    def report(self, host: str, *, stalled: bool) -> None:
        """Record a URL's outcome. After many stalls in a row, fail the host's URLs for a while.

        Otherwise its thousands of URLs would each wait for their timeouts.
        """
        self._stalls[host] = self._stalls[host] + 1 if stalled else 0
        if self._stalls[host] >= _STALLS_TO_GIVE_UP:
            self._given_up.add(host, _GIVE_UP_SECONDS)

    def poll(self) -> None:
        """Start the requests that other workers, or the passing of time, have made possible."""
        self._workers = max(1, len(os.listdir(self._presence.parent)))
        self._paused.refresh()
        self._given_up.refresh()
        for host, waiters in list(self._blocked.items()):
            if host in self._given_up:
                self._unblock(host, len(waiters))
            elif host not in self._paused:
                self._unblock(host, self._share(self._per_host) - self._open[host])
        self._start_ready()

    def _share(self, limit: int) -> int:
        """Return this worker's share of a limit, rounded up."""
        return (limit + self._workers - 1) // self._workers

    def _unblock(self, host: str, count: int) -> None:
        """Make up to `count` of a host's blocked requests ready, the earliest first."""
        waiters = self._blocked.get(host, [])
        for _ in range(min(count, len(waiters))):
            heapq.heappush(self._ready, heapq.heappop(waiters))
        if not waiters:
            self._blocked.pop(host, None)

    def _start_ready(self) -> None:
        """Start the ready requests in order, for as long as there are connections."""
        while self._ready and self._open[_ALL_HOSTS] < self._share(self._connections):
            if not self._may_start(self._ready[0].position) or not self._try_start(self._ready[0]):
                return
            heapq.heappop(self._ready)

    def _try_start(self, waiter: _Waiter) -> bool:
        """Start, fail or block a request. Return False if other workers have every connection."""
        host = waiter.host
        if waiter.slots.cancelled():
            return True
        is_full = self._open[host] >= self._share(self._per_host)
        if not is_full and host in self._given_up:
            waiter.slots.set_exception(TemporaryError("the host has stopped answering"))
            return True
        must_wait = is_full or host in self._paused
        host_slot = None if must_wait else self.locks.try_acquire(host, self._per_host)
        if host_slot is None:
            heapq.heappush(self._blocked.setdefault(host, []), waiter)
            return True
        if (slot := self.locks.try_acquire(_ALL_HOSTS, self._connections)) is None:
            self.locks.release(host_slot)
            return False
        self._open[_ALL_HOSTS] += 1
        self._open[host] += 1
        waiter.slots.set_result((slot, host_slot))
        return True
