"""A codec turns the bytes of an image into pixels, and back."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from tfrecipes.contracts.members import Members
from tfrecipes.imaging.formats import Encoding, Header, Pixels
from tfrecipes.model.codec import RunningCodec


class Codec(Protocol):
    @property
    def decodes(self) -> tuple[str, ...]: ...

    @property
    def encodes(self) -> tuple[str, ...]: ...

    def decode(self, data: bytes, header: Header, reduce: int) -> Pixels: ...

    def encode(self, pixels: Pixels, encoding: Encoding) -> bytes: ...


@dataclass(frozen=True)
class CodecMembers(Members):
    required: ClassVar = ("decodes", "encodes", "decode", "encode")

    # It is Pillow, so nothing is said when Pillow takes over from it.
    is_fallback: bool = False
    # Which of `jpeg_optimize` and `jpeg_tables` it obeys. Pillow encodes where another is set.
    jpeg_options: tuple[str, ...] = ()


def running(codec: Codec) -> RunningCodec:
    optional = CodecMembers.of(codec)
    return RunningCodec(
        codec.decodes,
        codec.encodes,
        codec.decode,
        codec.encode,
        optional.is_fallback,
        optional.jpeg_options,
    )
