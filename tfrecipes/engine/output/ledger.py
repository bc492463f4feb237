"""Each shard's list of its samples, by which a later run tells what has changed."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from tfrecipes.engine.convert.traits import Traits

WRITTEN, DROPPED, ERROR = "written", "dropped", "error"


class Entry(NamedTuple):
    """The entries that were written are in the order of the shard's records."""

    key: str
    stamp: int
    fate: str
    name: str | None = None
    image: int = 0
    content: int = 0
    group: str | None = None

    @property
    def traits(self) -> Traits:
        return Traits(*self[3:])


def file_of(key: str) -> str:
    """A key such as SHARD#7 is a position in a file. Any other is a file's own."""
    file, mark, number = key.rpartition("#")
    return file if mark and number.isdecimal() else key


def to_bytes(entries: Iterable[Entry]) -> bytes:
    """A line of JSON for the names of the columns, and one for all the rows."""
    lines = Entry._fields, list(entries)
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()


def from_bytes(data: bytes) -> list[Entry] | None:
    """None if it is damaged. Columns that a later release has added are passed over."""
    try:
        _, rows = map(json.loads, data.splitlines())
        return [Entry(*row[: len(Entry._fields)]) for row in rows]
    except (ValueError, TypeError):
        return None
