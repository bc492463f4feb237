"""Matches paths and lines against templates such as `images/{label}/{id}.jpg`.

Python's `re` backtracks, so a template with many fields could take for ever to reject a long line.
Text on which that could happen goes to RE2, whose time is linear.
"""

import contextlib
import math
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.file_names import IMAGE_EXTENSIONS

_MAX_STEPS = 10**6  # that `re` may need for one text, at worst
_EXTENSION = re.compile(r"(\.[A-Za-z]\w*)")
_SYMBOL = re.compile(r"\{\{|\}\}|\*\*/|[^{}*]+|.", re.DOTALL)
_RE2_SPACE = r"\s\pZ"  # its own \s is ASCII


class _Token(NamedTuple):
    """A field or wildcard, with the literal text that follows it."""

    kind: str  # "start", "field", "folders" or "rest"
    name: str = ""  # empty for a wildcard
    regex: str = ""
    literal: str = ""


class Template:
    """A template for a path or, with `is_line`, a line. Raises `ConfigError` if it is invalid."""

    def __init__(self, text: str, *, is_line: bool = False) -> None:
        self.text, self._is_line = text, is_line
        try:
            self._tokens = _tokenize(text.strip() if is_line else text.removeprefix("./"), is_line)
            self._exact = re.compile("".join(self._pieces()))
        except re.error as error:
            hint = "a field is {name} or {name:REGEX}, and a literal brace is {{ or }}"
            raise ConfigError(f"{text} is not a valid template: {error.msg}", hint) from None
        self._names = [token.name for token in self._tokens if token.name]
        self.fields = list(dict.fromkeys(self._names))
        self.literals = [token.literal for token in self._tokens]
        choices = sum(map(self._may_backtrack, self._tokens))
        self._safe_length = sys.maxsize if choices < 2 else choices
        while self._safe_length < _MAX_STEPS and math.comb(self._safe_length, choices) < _MAX_STEPS:
            self._safe_length += 1

    def __str__(self) -> str:
        return self.text

    def match(self, text: str) -> Any:
        """Return a match for `columns`, or None if the whole text does not fit."""
        if len(text) <= self._safe_length:
            return self._exact.fullmatch(text)
        return self._first_try.match(text) or self._match_linearly(text)

    def match_all(self, texts: Sequence[str]) -> list[Any]:
        """Return the result of `match` for each text."""
        are_short = max(map(len, texts), default=0) <= self._safe_length
        return list(map(self._exact.fullmatch if are_short else self.match, texts))

    @property
    def name_fields(self) -> set[str]:
        """The fields that together give a path's file name. Empty if a wildcard is part of it."""
        last = max((n for n, token in enumerate(self._tokens) if "/" in token.literal), default=0)
        tokens = [token for token in self._tokens[last + 1 :] if token.kind == "field"]
        return (
            {t.name for t in tokens if t.name} if all(t.name or t.regex for t in tokens) else set()
        )

    def matches_any(self, texts: Sequence[str]) -> bool:
        """Return whether any text fits. Most are ruled out by a search for the longest literal."""
        word = max((_EXTENSION.split(literal)[0] for literal in self.literals), key=len)
        return any(map(self.match, [text for text in texts if word in text]))

    def columns(self, matches: Sequence[Any]) -> dict[str, list[Any]]:
        """Return each field's value in each match, or None where there is no match."""
        groups = {field: _group(field) for field in self.fields}
        return {field: [m and m[group] for m in matches] for field, group in groups.items()}

    @cached_property
    def _first_try(self) -> re.Pattern[str]:
        """The regex with atomic groups, which cannot backtrack. Its matches agree with `_exact`."""
        *pieces, last = self._pieces()
        return re.compile("".join(f"(?>{piece})" for piece in pieces) + last + r"\Z")

    @cached_property
    def _linear(self) -> Any:
        """The RE2 expression, in which a repeated field may differ; or None if RE2 refuses it."""
        import re2

        options = re2.Options()
        options.log_errors = False
        with contextlib.suppress(re2.error):  # as for a look-ahead in the user's expression
            return re2.compile("".join(self._pieces(for_re2=True)), options)
        return None

    def _match_linearly(self, text: str) -> Any:
        with contextlib.suppress(UnicodeEncodeError):  # a file name that is not UTF-8
            if self._linear:
                match = self._linear.fullmatch(text)
                if match is None or self._names == self.fields:
                    return match
        return self._exact.fullmatch(text)

    def _may_backtrack(self, token: _Token) -> bool:
        """Return whether a token could end in several places, as no field before a `/` can."""
        if token.kind != "field":
            return token.kind == "folders"
        is_delimited = token.literal[:1].isspace() if self._is_line else token.literal[:1] == "/"
        is_last = token is self._tokens[-1] and not token.literal
        return bool(token.regex) or not (is_delimited or is_last)

    def _pieces(self, *, for_re2: bool = False) -> Iterator[str]:
        """Yield the regular expression of each token."""
        space, seen = _RE2_SPACE if for_re2 else r"\s", set()
        for before, token in pairwise([_Token("start"), *self._tokens]):
            is_last = token is self._tokens[-1]
            if token.kind == "field":
                lazy = "?" if self._may_backtrack(token) else ""
                piece = token.regex or f"[^{space if self._is_line else '/'}]+{lazy}"
                is_extension = is_last and not token.literal and before.literal.endswith(".")
                piece = f"(?i:{piece})" if is_extension and not self._is_line else f"(?:{piece})"
                if token.name in seen:
                    piece = ".*" if for_re2 else f"(?P={_group(token.name)})"
                elif token.name:
                    piece = f"(?P<{_group(token.name)}>{piece})"
                    seen.add(token.name)
            elif token.kind == "rest":
                piece = f"(?:[{space}].*)?" if token.regex else ".*"
            else:
                piece = "(?:[^/]+/)*?" if token.kind == "folders" else ""
            yield piece + "".join(self._literal_pieces(token.literal, space, is_last))

    def _literal_pieces(self, literal: str, space: str, is_last: bool) -> Iterator[str]:
        parts = list(filter(None, _EXTENSION.split(literal)))
        for number, part in enumerate(parts, 1):
            ends_path = is_last and number == len(parts) and not self._is_line
            if part.lower() in IMAGE_EXTENSIONS or (ends_path and _EXTENSION.fullmatch(part)):
                yield f"(?i:{re.escape(part)})"
            elif self._is_line:
                yield f"[{space}]+".join(map(re.escape, re.split(r"\s+", part)))
            else:
                yield re.escape(part)


def _group(field: str) -> str:
    """Return the name of a field's group, which cannot start with a digit as a field can."""
    return f"f_{field.encode().hex()}"


def _tokenize(text: str, is_line: bool) -> list[_Token]:
    """Split a template into tokens. Raises `re.error` if it is malformed."""
    tokens, position = [_Token("start")], 0
    while match := _SYMBOL.match(text, position):
        symbol, position = match[0], match.end()
        if symbol == "{":
            end = _closing_brace(text, match.start())
            name, _, regex = text[position:end].partition(":")
            if end < 0 or not re.fullmatch(r"\w*" if regex else r"\w+", name):
                raise re.error("a { is never closed" if end < 0 else f"{name!r} is no field name")
            re.compile(regex)
            tokens.append(_Token("field", name, regex))
            position = end + 1
        elif symbol == "}":
            raise re.error("a } was never opened")
        elif symbol == "**/":
            tokens.append(_Token("folders"))
        elif symbol == "*" and is_line and position == len(text):
            # The rest may be nothing, and then the space before it is absent too.
            literal = tokens[-1].literal
            tokens[-1] = tokens[-1]._replace(literal=literal.rstrip())
            tokens.append(_Token("rest", regex=literal[len(literal.rstrip()) :]))
        elif symbol == "*":
            if text.startswith("*", position):
                raise re.error("** must be followed by /")
            tokens.append(_Token("field"))
        else:
            literal = symbol[0] if symbol in ("{{", "}}") else symbol
            tokens[-1] = tokens[-1]._replace(literal=tokens[-1].literal + literal)
    return tokens


def _closing_brace(text: str, start: int) -> int:
    """Return the position of the brace that closes the one at `start`, or -1."""
    depth = 0
    for match in re.finditer(r"\\.|[{}]", text[start:]):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if not depth:
            return start + match.start()
    return -1


def escape(text: str) -> str:
    """Return the template that matches just this text, or any character in place of a `*`."""
    return re.sub(r"\*+", "*", text.replace("{", "{{").replace("}", "}}"))
