"""Parses the settings of `reader=pattern` as they are typed on the command line.

Hydra's grammar gives braces, brackets, commas and backslashes meanings of its own. Here lists and
mappings are split only outside a template's fields, and each template is taken as it stands.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from tfrecipes.base.errors import ConfigError

_SYMBOL = re.compile(r"""(?:^|(?<=[\[{,:]))\s*(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|\\.|[{},]""")
_KEY = re.compile(r"\s*(\w+)\s*:(.*)", re.DOTALL)


def holds_templates(key: str, text: str) -> bool:
    """Return whether an argument is a setting with templates, and no reference for OmegaConf."""
    if "${" in text:
        return False
    if key == "reader.image":  # which is a column's name for other readers
        return "{" in text or "*" in text
    if key == "reader.tables":
        return text.startswith(("[{", "[ {"))
    return key.startswith("reader.files.") or (key == "reader.files" and text.startswith("{"))


def parse_templates(key: str, text: str, parse_quoted: Callable[[str], Any]) -> Any:
    """Return the value of such an argument. `parse_quoted` reads text in quotation marks."""

    def template(text: str) -> Any:
        text = text.strip()
        if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
            return parse_quoted(text) or text[1:-1]
        return None if text == "null" else text

    def members(text: str, brackets: str) -> list[str]:
        text = text.strip()
        if text[:1] + text[-1:] != brackets:
            raise ConfigError(f"{key}: {text} is not enclosed in {brackets[0]} and {brackets[1]}")
        return list(filter(str.strip, _split(text[1:-1])))

    def mapping(text: str) -> dict[str, Any]:
        texts: dict[str, str] = {}
        for member in members(text, "{}"):
            if match := _KEY.fullmatch(member):
                texts[match[1]] = match[2]
            elif texts:  # the comma was part of a template, as in line:{id},{label}
                texts[next(reversed(texts))] += f",{member}"
            else:
                raise ConfigError(f"{key}: {member} has no name", "write {name:template}")
        return {name: template(value) for name, value in texts.items()}

    if key == "reader.tables":
        return list(map(mapping, members(text, "[]")))
    if key == "reader.files":
        return mapping(text)
    if key == "reader.image" and text.startswith("[") and text.endswith("]"):
        return list(map(template, members(text, "[]")))
    return template(text)


def _split(text: str) -> Iterator[str]:
    """Split at the commas that are outside braces and quotation marks."""
    depth = start = 0
    for match in _SYMBOL.finditer(text):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if match[0] == "," and not depth:
            yield text[start : match.start()]
            start = match.end()
    yield text[start:]
