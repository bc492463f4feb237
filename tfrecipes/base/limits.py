"""Size limits that stop a small malicious or damaged file from using all memory or disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import format_size

T = TypeVar("T")

# Compressed data may always expand to this much: small files of blank masks have huge ratios.
FREE_EXPANSION = 256 * 2**20


class Limits(NamedTuple):
    """The settings `max_pixels`, `max_record_size` and `max_expansion`."""

    pixels: int = 2**28
    record_size: int = 2**30
    expansion: int = 200


limits: ContextVar[Limits] = ContextVar("limits", default=Limits())  # noqa: B039 (immutable)


@contextmanager
def using(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable for the length of a `with` block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def check_record_size(size: int, *, records: int = 1, stored: int | None = None) -> None:
    """Check the unpacked size of a record or a block of records, before memory is allocated.

    Args:
        size: The bytes that it will take once it is unpacked.
        records: How many records a block holds, if they can only be unpacked together.
        stored: The bytes that it takes in its file, if it is compressed.

    Raises:
        DataError: A record is over `max_record_size`, or the block is over `max_expansion`.
    """
    bounds = limits.get()
    hint = "if the file is valid, raise max_record_size"
    if size > bounds.record_size * max(1, records):
        mean = format_size(size / max(1, records))
        raise DataError(f"{mean} is more than one record may hold (max_record_size)", hint)
    if stored is not None:
        check_expansion(stored, size)
        # One huge record among small ones passes the mean, so check the compression ratio too.
        if size > max(bounds.record_size, bounds.expansion * stored):
            sizes = f"{format_size(stored)} would unpack to {format_size(size)} at once"
            raise DataError(f"{sizes}, which is over max_record_size", hint)


def check_expansion(stored: int, unpacked: int) -> None:
    """Raise `DataError` if `stored` bytes unpack to more than `max_expansion` allows."""
    most = limits.get().expansion
    if unpacked > max(FREE_EXPANSION, most * stored):
        raise DataError(
            f"expands to more than {most} times its compressed size",
            "if the file is valid, raise max_expansion",
        )
