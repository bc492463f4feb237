"""Parses and formats sizes, counts, tables and users' text."""

import json
import re
import shlex
from collections.abc import Container, Iterable, Sequence

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgtp])(i?))?b?\s*", re.IGNORECASE)
# In Hydra's grammar, other text may be a number, null or a function, or lose its outer spaces.
_PLAIN_TEXT = re.compile(
    r"(?!(?i:true|false|null|inf|nan)$)[A-Za-z][\w ./+-]*(?<! )|\d+[kKMGT]i?B", re.ASCII
)
_URL_USER = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:]+:[^\s@]*)@")
_URL_QUERY = re.compile(r"(https?://[^\s?]*|://[^\s?]*(?=\?[^\s=]*=))\?[^\s'\"]*[^\s'\":]")


def parse_size(size: int | str) -> int:
    """Return the bytes in a size such as `20GB` or `64MiB`. Raises `ValueError` for other text."""
    match = _SIZE.fullmatch(str(size))
    if not match:
        raise ValueError(f"{size!r} is not a size such as 200MB or 1.5GiB")
    number, prefix, binary = match.groups()
    power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
    return round(float(number) * int((1024 if binary else 1000) ** power))


def format_size(size: float) -> str:
    """Return a number of bytes to three digits, such as `1.25 MB`."""
    if size < 999.5:
        return f"{size:.0f} B"
    for unit in ("kB", "MB", "GB", "TB", "PB"):  # noqa: B007 (the last unit is used below)
        size /= 1000
        if size < 999.5:
            break
    decimals = 2 if size < 9.995 else 1 if size < 99.95 else 0
    return f"{size:.{decimals}f} {unit}"


def format_duration(seconds: float) -> str:
    """Return a duration in seconds, minutes or hours."""
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as `1 box` or `1,200 boxes`."""
    plural = "" if number == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{plural}"


def first_few(names: Iterable[object], most: int = 6) -> str:
    """Return the first few names and how many more there are, for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def did_you_mean(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """Return a hint with the known name that is closest to a misspelt one.

    If none is close, return `otherwise`, or else a hint with all of them.
    """
    from difflib import get_close_matches

    choices = sorted(known)
    if close := get_close_matches(name, choices, n=1):
        return f"did you mean {close[0]}?"
    return otherwise or f"choose from {', '.join(choices)}"


def printable(text: str) -> str:
    """Escape control characters, so that a terminal shows them and does not act on them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def redact(text: str) -> str:
    """Hide the passwords and signed query strings of any URLs."""
    if "://" not in text:
        return text
    return _URL_QUERY.sub(r"\1?***", _URL_USER.sub("***@", text))


def to_bytes(text: str) -> bytes:
    """Encode text as UTF-8, keeping the bytes of a file name that was not UTF-8."""
    return text.encode("utf-8", "surrogateescape")


def to_text(data: bytes) -> str:
    """Decode UTF-8, keeping invalid bytes as surrogates so that `to_bytes` restores them."""
    return data.decode("utf-8", "surrogateescape")


def table(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Return the lines of a table. The columns numbered in `right` are aligned right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if column in right else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def job_command(inputs: Sequence[str], output: str, words: Iterable[str], recipe: str = "") -> str:
    """Return a command to suggest, without the input's credentials, and with each word once."""
    given = inputs[0] if len(inputs) == 1 else as_override(inputs)
    start = ["tfrecipes", f"+recipe={recipe}"] if recipe else ["tfrecipes"]
    return shlex.join(dict.fromkeys([*start, f"input={redact(given)}", f"output={output}", *words]))


def is_plain_text(text: str) -> bool:
    """Return whether Hydra is sure to read text without quotes as itself, as a value or a key."""
    return bool(_PLAIN_TEXT.fullmatch(text))


def as_override(value: object) -> str:
    """Return a value as it is typed after `key=`, in Hydra's override grammar."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_override, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_override(one)}" for key, one in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value)
    if is_plain_text(value) and " " not in value:  # quotes show where a phrase ends
        return value
    escaped = re.sub(r'(\\*)("|$)', lambda m: m[1] * 2 + m[2].replace('"', '\\"'), value)
    return '"' + escaped.replace("${", "\\${") + '"'
