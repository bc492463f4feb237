"""Decides which failed requests are tried again, and after how long a pause."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_FIRST_PAUSE, _MAX_PAUSE = 0.5, 60  # seconds


@dataclass(frozen=True)
class RetryPolicy:
    """The rules for retrying a request, which remote files and downloads share.

    It only decides. The caller waits, so it serves threads and event loops alike.
    """

    retries: int
    """Further attempts after a temporary failure."""

    def pauses(self) -> Iterator[float]:
        """Yield the seconds to wait before each retry: exponential back-off, with jitter."""
        from random import SystemRandom  # which leaves the sequence of a user's seed alone

        shortest = _FIRST_PAUSE
        for _ in range(self.retries):
            yield shortest * SystemRandom().uniform(1, 2)
            shortest = min(2 * shortest, _MAX_PAUSE)

    @staticmethod
    def is_temporary(status: int) -> bool:
        """Return whether a request that failed with an HTTP status may succeed later."""
        return status in (408, 429) or status >= 500

    @staticmethod
    def retry_after(header: str, now: float) -> float | None:
        """Return the seconds that a `Retry-After` header asks for, up to a minute, or None.

        The header holds seconds or a date. `now` is a Unix time.
        """
        from email.utils import parsedate_to_datetime  # slow to import

        try:
            if re.fullmatch(r"\d+(\.\d*)?", header.strip()):
                seconds = float(header)
            else:
                seconds = parsedate_to_datetime(header).timestamp() - now
        except (ValueError, OverflowError):
            return None
        return min(max(seconds, 0), _MAX_PAUSE)
