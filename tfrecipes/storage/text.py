"""Tells text from binary data, reads text files, and escapes table cells for spreadsheets."""

import json
import re
import unicodedata
from collections.abc import Iterator

from tfrecipes.base.errors import DataError, error_context
from tfrecipes.storage import paths
from tfrecipes.storage.file import File, note_read

_BLOCK_BYTES = 2**23
_HEAD_BYTES = 200
_CONTROL_IN_VALUE = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f]")
# A text file may also hold a Ctrl-Z, a terminal's escapes or a barcode's separators.
_CONTROL_IN_FILE = re.compile(r"[\x00-\x08\x0e-\x19]")
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_ENCODINGS_WITHOUT_BOM = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Decode with `encoding`, or else detect UTF-8, UTF-16, UTF-32 or Windows-1252."""
    if encoding:
        return data.decode(encoding).removeprefix("\ufeff")
    from charset_normalizer import from_bytes

    # With one character to judge by, the first encoding that fits all the bytes wins. Judged by
    # how natural it looks, a short list of classes in valid UTF-8 often loses to another.
    # UTF-16 with no mark fits nearly any bytes, so it is offered only for text with zeros in it.
    sample, encodings = (
        (512, _ENCODINGS + _ENCODINGS_WITHOUT_BOM) if _may_be_wide(data) else (1, _ENCODINGS)
    )
    matches = from_bytes(
        data,
        steps=1,
        chunk_size=sample,
        threshold=10,
        cp_isolation=encodings,
        preemptive_behaviour=False,
    )
    return str(matches.best()).lstrip("\ufeff").rstrip("\x1a")


def _may_be_wide(data: bytes) -> bool:
    """Return whether text may be UTF-16 or UTF-32, in which ASCII characters have zero bytes."""
    return b"\0" in data[:_HEAD_BYTES]


def decode_excerpt(data: bytes) -> str:
    """Decode bytes that may be binary, or end mid-character. Only the ASCII is reliable."""
    return data.decode(json.detect_encoding(data), "replace")


def is_binary(data: bytes) -> bool:
    """Return whether a file's bytes are text in no encoding. `decode_text` would accept any."""
    return bool(_CONTROL_IN_FILE.search(decode_excerpt(data)))


def is_text(value: bytes) -> bool:
    """Return whether a feature's value is text, which in a record is always UTF-8."""
    return not has_control_bytes(value) and is_utf8(value)


def has_control_bytes(value: bytes) -> bool:
    """Return whether a feature's value has control characters, other than whitespace."""
    return bool(_CONTROL_IN_VALUE.search(value))


def is_utf8(data: bytes) -> bool:
    """Return whether bytes are valid UTF-8."""
    return data.isascii() or data.decode(errors="ignore").encode() == data


def read_text(file: File, encoding: str | None = None) -> str:
    """Return the text of a file, which may be gzipped. An error says which file it is."""
    with error_context(paths.shown(file.path)):
        return _decode_file(file.inflated().read(), encoding)


def read_text_blocks(file: File, encoding: str | None = None) -> Iterator[str]:
    """Yield what `read_text` returns, in blocks of whole lines, so that memory stays bounded."""
    with error_context(paths.shown(file.path)):
        file = file.inflated()
        # In UTF-16 and UTF-32, the byte of a line end may be part of another character.
        if file.content_size() <= _BLOCK_BYTES or _may_be_wide(file.read(0, _HEAD_BYTES)):
            yield _decode_file(file.read(), encoding)
            return
        note_read(file.path)
        with file.open() as stream:
            while block := stream.read(_BLOCK_BYTES) + stream.readline():
                yield _decode_file(block, encoding)


def _decode_file(data: bytes, encoding: str | None) -> str:
    try:
        return decode_text(data, encoding)
    except (UnicodeDecodeError, LookupError) as error:
        raise DataError(str(error), "check the encoding") from error


def empty_file_error(where: str, alternative: str = "") -> DataError:
    """Return the error for an empty annotation file. `alternative` is added to the hint."""
    hint = "export or download it again, or remove it if it is not needed"
    return DataError(
        f"{where}: the file is empty", f"{hint}; or {alternative}" if alternative else hint
    )


def read_lines(file: File) -> list[str]:
    """Return the lines of a file that are not blank, stripped."""
    return [line for text in read_text(file).splitlines() if (line := text.strip())]


# An apostrophe, then a JSON string. Nobody types that, so other tables keep their meaning.
_ESCAPE_PREFIX = "'\""
_NEGATIVE = re.compile(r"-[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?")


class Verbatim(str):
    """The text of an escaped cell, which is not to be tidied or taken for a number."""


def escape(text: str) -> str:
    """Return a cell that no spreadsheet or terminal will run, and that reads back exactly.

    `=1+1` becomes `'"=1+1"`. Ordinary text and numbers stay as they are.
    """
    is_formula = text.startswith(("=", "+", "-", "@", _ESCAPE_PREFIX)) and not _NEGATIVE.fullmatch(
        text
    )
    is_tidy = text == text.strip() and unicodedata.is_normalized("NFC", text)
    if is_tidy and not is_formula and text.replace("\n", "").isprintable():
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "'" + "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in quoted)


def unescape(cell: str) -> str:
    """Undo `escape`. A cell that `escape` did not produce is returned unchanged."""
    if not cell.startswith(_ESCAPE_PREFIX):
        return cell
    try:
        text = json.loads(cell[1:])
    except ValueError:
        return cell
    return Verbatim(text) if escape(text) == cell else cell
