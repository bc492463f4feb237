"""Class names by number, as `labels.txt` and `label_map.pbtxt` hold them."""

import codecs
import json
import re
from collections.abc import Mapping

from tfrecipes.base.text import to_bytes, to_text

TEXT_FILE = "labels.txt"
LABEL_MAP = "label_map.pbtxt"

_STRING = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_TOKEN = re.compile(rf"#[^\n]*|[{{}}]|(\w+)\s*:\s*({_STRING}|-?\d+)")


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


def parse(text: str, first: int = 0) -> dict[int, str]:
    """Either file, or one name a line numbered from `first`."""
    if re.search(r"^\s*item\s*:?\s*\{", text, re.MULTILINE):
        return _parse_label_map(text)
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


def _parse_label_map(text: str) -> dict[int, str]:
    labels, depth = {}, 0
    item: dict[str, str] = {}
    for token in _TOKEN.finditer(text):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if token[1] and depth == 1:  # deeper fields belong to keypoints
            item[token[1]] = token[2]
        elif token[0] == "}" and depth == 0:
            name = item.get("display_name") or item.get("name")
            if name and "id" in item:
                labels[int(item["id"])] = to_text(codecs.escape_decode(to_bytes(name[1:-1]))[0])
            item = {}
    return labels
