"""The codec of the running job, as images and the encoder use it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from tfrecipes.imaging.formats import Encoding, Header, Pixels


class RunningCodec(NamedTuple):
    """A codec plugin's members, with the optional ones filled in."""

    decodes: tuple[str, ...]
    encodes: tuple[str, ...]
    decode: Callable[[bytes, Header, int], Pixels]
    encode: Callable[[Pixels, Encoding], bytes]
    is_fallback: bool


# Outside a job, Pillow decodes.
current_codec: ContextVar[RunningCodec | None] = ContextVar("codec", default=None)
