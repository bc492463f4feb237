"""Whether two paths or URLs name the same place, however each is spelt."""

import os
import posixpath

from tfrecipes.storage import paths, remote


def canonical(path: str) -> str:
    """One spelling for a place: links followed, and a URL as its own file system reads it."""
    path = paths.normal(path)
    if paths.is_url(path):  # in a chain such as simplecache::s3://..., the last link holds the data
        path = paths.normal(path.rpartition("::")[2] if "::" in path.partition("[")[0] else path)
    if not paths.is_url(path):
        return os.path.realpath(path)
    protocol, inner = remote.resolved(path)
    return f"{protocol}://{posixpath.normpath('/' + inner).strip('/')}"


def is_same(one: str, other: str) -> bool:
    return _is_same(canonical(one), canonical(other))


def is_inside(path: str, folder: str) -> bool:
    """Whether it is that folder, or lies anywhere below it."""
    path, folder = canonical(path), canonical(folder)
    while not _is_same(path, folder):
        if (above := paths.parent(path)) == path or not above:
            return False
        path = above
    return True


def _is_same(one: str, other: str) -> bool:
    if one == other or paths.is_url(one) or paths.is_url(other):
        return one == other
    try:  # a second mount, or another letter case
        return os.path.samefile(one, other)
    except OSError:
        return False
