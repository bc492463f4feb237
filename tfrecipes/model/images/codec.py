"""The codec of the running job, as images and the encoder use it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from tfrecipes.imaging.formats import JPEG_OPTIONS, Box, Encoding, Header, Pixels, Size

Transcode = Callable[[bytes, Header, Size, str, Encoding, Box], bytes | None]


class RunningCodec(NamedTuple):
    """A codec plugin's members, with the optional ones filled in."""

    decodes: tuple[str, ...]
    encodes: tuple[str, ...]
    decode: Callable[[bytes, Header, int], Pixels]
    encode: Callable[[Pixels, Encoding], bytes]
    is_fallback: bool
    jpeg_options: tuple[str, ...]
    transcode: Transcode | None

    def lacks(self, encoding: Encoding) -> str:
        """What it could not do if it were asked for this encoding. Empty if it can do it all."""
        if encoding.format not in self.encodes:
            return encoding.format.upper()
        for option in JPEG_OPTIONS if encoding.format == "jpeg" else ():
            if getattr(encoding, option) and option not in self.jpeg_options:
                return f"JPEG with {option}"
        return ""


# Outside a job, Pillow decodes.
current_codec: ContextVar[RunningCodec | None] = ContextVar("codec", default=None)
