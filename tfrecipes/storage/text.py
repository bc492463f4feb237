"""Text files, however an editor or a spreadsheet saved them."""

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
