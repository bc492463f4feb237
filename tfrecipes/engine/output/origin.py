"""Tells an input that has moved from another one that only looks like it.

Files are known by name, size and time, so that an input may move, or be mounted elsewhere by
another rank. But if a file of the first is still where it was, outside this one, this is a second.
"""

from tfrecipes.base.errors import Error
from tfrecipes.base.text import redact
from tfrecipes.engine.fingerprint import fingerprint
from tfrecipes.engine.output.folder import SplitRecord
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.store import canonical, is_inside, store_for


def places_of(source: Input) -> list[str]:
    """The files, folders and globs that were named."""
    return sorted({redact(canonical(given)) for given in source.given})


def witnesses_of(source: Input) -> list[str]:
    """The first and the last of its files."""
    ends = [source.files[0], source.files[-1]] if source.files else []
    return sorted({redact(_unfollowed(file.path)) for file in ends})


def is_same_input(record: SplitRecord, source: Input) -> bool:
    return record.places == places_of(source)


def is_other_input(record: SplitRecord, source: Input) -> bool:
    if is_same_input(record, source):
        return False
    named = set(map(_unfollowed, source.paths))
    return any(
        path not in named
        and not any(is_inside(paths.parent(path), folder) for folder in source.folders)
        and _exists(path)
        for path in record.witnesses
    )


def _unfollowed(path: str) -> str:
    """A file that is a link counts where the link is."""
    return f"{canonical(paths.parent(path))}/{paths.name(path)}"


def _exists(path: str) -> bool:
    try:
        return store_for(path).exists(path)
    except Error:  # out of reach, so no sign that it has gone
        return True


def origin_of(record: SplitRecord | None, source: Input) -> str:
    """A word for the input, which goes into the fingerprints of its shards."""
    if record and is_other_input(record, source):
        return fingerprint(record.origin, places_of(source))
    return record.origin if record else ""
