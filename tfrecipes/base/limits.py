"""Bounds that stop a small hostile or damaged file from claiming all memory or disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# Compressed data may always expand to this much: small files of blank masks have huge ratios.
FREE_EXPANSION = 256 * 2**20


class Limits(NamedTuple):
    pixels: int = 2**28
    record_size: int = 2**30
    expansion: int = 200


limits: ContextVar[Limits] = ContextVar("limits", default=Limits())  # noqa: B039 (immutable)


@contextmanager
def using(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
