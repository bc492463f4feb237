"""What the workers of one rank share through their scratch folder: locks, and the hosts' state."""

import fcntl
import os
import threading
import time
import weakref
from collections.abc import MutableMapping
from pathlib import Path
from typing import ClassVar

from tfrecipes import digest_key

_SLOT_BITS = 20


class Locks:
    """Counting semaphores by name, across processes. Each slot is one locked byte of a file.

    The system frees the slots of a process that dies. It does not tell a process's threads apart,
    and closing any descriptor frees every lock, so a process has one instance for each file.
    """

    _instances: ClassVar[MutableMapping[Path, "Locks"]] = weakref.WeakValueDictionary()
    _guard = threading.Lock()

    @classmethod
    def at(cls, path: Path) -> "Locks":
        """Return this process's one instance for a lock file."""
        with cls._guard:
            return cls._instances.get(path) or cls._instances.setdefault(path, cls(path))

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        weakref.finalize(self, os.close, self._descriptor)
        self._held: set[int] = set()
        self._released: list[int] = []  # the latest, which are probably still free

    def try_acquire(self, name: str, limit: int) -> int | None:
        """Take one of a name's `limit` slots and return it, or return None if none is free."""
        first = int(digest_key(name)[:10], 16) << _SLOT_BITS
        slots = range(first, first + min(limit, 2**_SLOT_BITS))
        with self._guard:
            for candidates in ([slot for slot in self._released if slot in slots], slots):
                for slot in candidates:
                    if slot not in self._held and self._try_lock(slot):
                        self._held.add(slot)
                        return slot
        return None

    def release(self, slot: int) -> None:
        with self._guard:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, slot)
            self._held.remove(slot)
            self._released = [slot, *self._released[:3]]

    def _try_lock(self, slot: int) -> bool:
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, slot)
        except (BlockingIOError, PermissionError):
            return False
        return True


class ExpiringHostSet:
    """Hosts that are marked until some time. Each is an empty file, which is dated that time."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = str(folder)
        self._names: set[str] = set()

    def refresh(self) -> None:
        """Learn of the hosts that other workers have marked."""
        self._names = set(os.listdir(self._folder))

    def add(self, host: str, seconds: float) -> None:
        """Mark a host for at least this long."""
        path, until = f"{self._folder}/{digest_key(host)}", time.time() + seconds
        if until > self._until(host):
            os.close(os.open(path, os.O_CREAT, 0o600))
            os.utime(path, (until, until))
        self._names.add(digest_key(host))

    def __contains__(self, host: str) -> bool:
        return digest_key(host) in self._names and self._until(host) > time.time()

    def _until(self, host: str) -> float:
        """Return the time until which a host is marked, or 0."""
        try:
            return os.stat(f"{self._folder}/{digest_key(host)}").st_mtime
        except FileNotFoundError:
            return 0
