"""Walks nested values, such as parsed JSON or a row of Parquet.

A leaf is a scalar or an innermost list. Its path joins the names that lead to it, as in
`objects/bbox`. Lists add nothing to a path.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_CONTAINERS = (list, dict, tuple)  # a tuple is an entry of a Parquet map


def join_path(path: str, name: str) -> str:
    """Return the path of the member `name` of the dict at `path`."""
    return f"{path}/{name}" if path else name


def is_nested_list(value: Any) -> bool:
    """Return whether a value is a list that is no leaf, since it holds lists or dicts."""
    return isinstance(value, list) and not set(map(type, value)).isdisjoint(_CONTAINERS)


def leaves(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each leaf, in order."""
    return ((path, parent[name]) for path, parent, name in leaf_places([value]))


def leaf_places(
    parent: dict[str, Any] | list[Any], path: str = ""
) -> Iterator[tuple[str, Any, Any]]:
    """Yield each leaf below `parent` as its path, its own parent, and its name or index in that."""
    children = parent.items() if isinstance(parent, dict) else enumerate(parent)
    for name, value in children:
        child_path = join_path(path, name) if isinstance(name, str) else path  # not for an index
        if isinstance(value, tuple):
            yield from leaf_places(dict(zip(("key", "value"), value, strict=True)), child_path)
        elif isinstance(value, dict) or is_nested_list(value):
            yield from leaf_places(value, child_path)
        else:
            yield child_path, parent, name


def is_list_of_dicts(value: Any) -> bool:
    """Return whether a value is a list of one or more dicts, and of nothing else."""
    return isinstance(value, list) and bool(value) and all(isinstance(v, Mapping) for v in value)


def transpose(entries: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Return a list of dicts as a dict of lists, with None where a dict lacks a name."""
    names = dict.fromkeys(name for entry in entries for name in entry)
    return {name: [entry.get(name) for entry in entries] for name in names}
