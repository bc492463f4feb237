"""Text files, however an editor or a spreadsheet saved them."""

import json
import re
import unicodedata

from tfrecipes.base.errors import DataError, Error
from tfrecipes.storage import paths
from tfrecipes.storage.file import File

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_UNMARKED = ["utf_16_le", "utf_16_be"]


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """UTF-8, UTF-16 or UTF-32 where the bytes are that, and otherwise Windows-1252."""
    if encoding:
        return data.decode(encoding).removeprefix("\ufeff")
    from charset_normalizer import from_bytes

    # With one character to judge by, the first encoding that fits all the bytes wins. Judged by
    # how natural it looks, a short list of classes in sound UTF-8 often loses to another.
    # UTF-16 with no mark fits nearly any bytes, so it is offered only for text with zeros in it.
    sample, encodings = (512, _ENCODINGS + _UNMARKED) if b"\0" in data[:200] else (1, _ENCODINGS)
    found = from_bytes(
        data,
        steps=1,
        chunk_size=sample,
        threshold=10,
        cp_isolation=encodings,
        preemptive_behaviour=False,
    )
    return str(found.best()).lstrip("\ufeff").rstrip("\x1a")


def read_text(file: File, encoding: str | None = None) -> str:
    try:
        return decode_text(file.inflated().read(), encoding)
    except Error as error:
        raise type(error)(f"{paths.shown(file.path)}: {error.message}", error.hint) from error
    except (UnicodeDecodeError, LookupError) as error:
        raise DataError(f"{paths.shown(file.path)}: {error}", "check the encoding") from error


def read_lines(file: File) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line for text in read_text(file).splitlines() if (line := text.strip())]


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
