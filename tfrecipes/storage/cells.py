"""Cells of a table that no spreadsheet or terminal will run, and that read back exactly."""

import json
import re
import unicodedata

# An apostrophe, then a JSON string. Nobody types that, so other tables keep their meaning.
_MARK = "'\""
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?")


class Verbatim(str):
    """The text of an escaped cell, which is not to be tidied or taken for a number."""


def escape(text: str) -> str:
    """`'"=1+1"` for `=1+1`. Ordinary text and numbers stay as they are."""
    runs = text.startswith(("=", "+", "-", "@", _MARK)) and not _NEGATIVE.fullmatch(text)
    tidy = text == text.strip() and unicodedata.is_normalized("NFC", text)
    if tidy and not runs and text.replace("\n", "").isprintable():
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "'" + "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in quoted)


def unescape(cell: str) -> str:
    """The text that `escape` made this cell from. Any other cell stays as it is."""
    if not cell.startswith(_MARK):
        return cell
    try:
        text = json.loads(cell[1:])
    except ValueError:
        return cell
    return Verbatim(text) if escape(text) == cell else cell
