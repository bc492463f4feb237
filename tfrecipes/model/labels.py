"""Class names by number, as `labels.txt` and `label_map.pbtxt` hold them."""

import json
import re
from collections.abc import Container, Mapping
from functools import cache
from typing import Any

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import to_bytes, to_text

TEXT_FILE = "labels.txt"
LABEL_MAP = "label_map.pbtxt"


def as_text(labels: Mapping[int, str]) -> str:
    """`id:name` lines. A name that one line cannot hold as it is, is written as a JSON string."""
    return "".join(f"{number}:{_one_line(name)}\n" for number, name in sorted(labels.items()))


def _one_line(name: str) -> str:
    plain = name.isprintable() and name == name.strip() and not name.startswith('"')
    return name if plain else json.dumps(name)


def as_label_map(labels: Mapping[int, str]) -> str:
    def quoted(name: str) -> str:
        escaped = name.replace("\\", "\\\\").replace('"', '\\"')
        octal = (
            c if c.isprintable() else "".join(f"\\{b:03o}" for b in to_bytes(c)) for c in escaped
        )
        return '"' + "".join(octal) + '"'

    items = sorted(labels.items())
    return "".join(
        f"item {{\n  id: {number}\n  name: {quoted(name)}\n}}\n" for number, name in items
    )


def parse(
    text: str, first: int = 0, where: str = LABEL_MAP, used: Container[str] = ()
) -> dict[int, str]:
    """Either file, or one name a line numbered from `first`.

    A label map's class goes by its display name, unless its other name is among those `used`.
    """
    if re.search(r"^[ \t]*item\s*(:\s*)?\{", text, re.MULTILINE):
        return _parse_label_map(text, where, used)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    numbered = [re.fullmatch(r"(-?\d+)\s*:\s*(.*)", line) for line in lines]
    if not all(numbered):
        return dict(enumerate(lines, first))
    return {int(match[1]): _unquoted(match[2]) for match in numbered if match}


def _unquoted(name: str) -> str:
    try:
        return str(json.loads(name)) if name.startswith('"') else name
    except ValueError:
        return name


@cache
def _label_map_class() -> Any:
    from tfrecipes.model.records.example import message_class

    # Repeated, so that an id of 0 is told from none. Bytes, since a file name need not be UTF-8.
    item = {"id": "*int64", "name": "bytes", "display_name": "bytes"}
    return message_class({"LabelItem": item, "LabelMap": {"item": "*LabelItem"}}, "LabelMap")


def _parse_label_map(text: str, where: str, used: Container[str]) -> dict[int, str]:
    from google.protobuf import text_format

    try:
        items = text_format.Merge(text, _label_map_class()(), allow_unknown_field=True).item
    except RecursionError:
        raise DataError(f"{where}: it is nested too deeply to be a label map") from None
    except text_format.ParseError as error:
        hint = "write each class as item { id: 1 name: 'cat' }"
        raise DataError(f"{where}: not a label map: {error}", hint) from None
    labels = {}
    for item in items:
        name, shown = to_text(item.name), to_text(item.display_name)
        if item.id and (name or shown):
            labels[item.id[-1]] = name if name in used or not shown else shown
    return labels
