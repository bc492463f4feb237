"""Tells an input that has moved from another one that only looks like it.

Files are known by name, size and time, so that an input may move, or be mounted elsewhere by
another rank. But if the first is still where it was, this one is a second.
"""

from tfrecipes.base.errors import Error
from tfrecipes.base.text import redact
from tfrecipes.engine.fingerprint import fingerprint
from tfrecipes.engine.output.folder import SplitRecord
from tfrecipes.storage import paths
from tfrecipes.storage.identity import canonical, is_same
from tfrecipes.storage.input import Input
from tfrecipes.storage.store import store_for


def places_of(source: Input) -> list[str]:
    """The folders that the input lies in."""
    folders = set(source.folders)
    own = dict.fromkeys(path if path in folders else paths.parent(path) for path in source.paths)
    return sorted({redact(canonical(folder)) for folder in own})


def is_same_input(record: SplitRecord, source: Input) -> bool:
    return record.places == places_of(source)


def is_other_input(record: SplitRecord, source: Input) -> bool:
    now = places_of(source)
    left = [place for place in record.places if place not in now]
    return any(_exists(old) and not any(is_same(old, new) for new in now) for old in left)


def _exists(place: str) -> bool:
    try:
        return store_for(place).exists(place)
    except Error:  # out of reach, so no sign that it has gone
        return True


def origin_of(record: SplitRecord | None, source: Input) -> str:
    """A word for the input, which goes into the fingerprints of its shards."""
    if record is None:
        return ""
    return (
        fingerprint(record.origin, places_of(source))
        if is_other_input(record, source)
        else record.origin
    )
