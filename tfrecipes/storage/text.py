"""Text files, however an editor or a spreadsheet saved them."""

import codecs

from tfrecipes.base.errors import DataError, Error
from tfrecipes.storage import paths
from tfrecipes.storage.file import File

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """UTF-8, UTF-16 or UTF-32 where the bytes are that, and otherwise Windows-1252."""
    if encoding:
        return data.decode(encoding).removeprefix("\ufeff")
    marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    if not marked and data[:200].count(0) * 3 > len(data[:200]):
        marked = "utf-16-le" if data[1:200:2].count(0) > data[0:200:2].count(0) else "utf-16-be"
    try:
        return data.decode(marked or "utf-8").lstrip("\ufeff").rstrip("\x1a")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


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
