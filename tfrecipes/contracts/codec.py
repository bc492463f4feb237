"""A codec turns the bytes of an image into pixels, and back."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from tfrecipes.base.limits import using
from tfrecipes.contracts.members import Members
from tfrecipes.imaging.formats import AddedFormats, Encoding, Header, Pixels, added_formats
from tfrecipes.model.images.codec import RunningCodec, Transcode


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
    # (data, header, size, filter, encoding, box): the encoded image of `box` scaled to `size`, in
    # one step. None declines, and must follow from the arguments alone.
    transcode: Transcode | None = None
    # Formats of its own, which `decode` is then given: by name, a regular expression for a file's
    # first 512 bytes; how such files' names end; and the `Header` of such a file's bytes.
    signatures: Mapping[str, bytes] = field(default_factory=dict)
    suffixes: tuple[str, ...] = ()
    read_header: Callable[[bytes], Header] | None = None


def with_formats_of(codec: object) -> AbstractContextManager[None]:
    """Inside it, the formats that a codec adds count as images. A class can only find them."""
    optional = CodecMembers.of(codec)
    suffixes = tuple(f".{ending.lower().lstrip('.')}" for ending in optional.suffixes)
    read_header = None if isinstance(codec, type) else optional.read_header
    return using(added_formats, AddedFormats(optional.signatures, suffixes, read_header))


def running(codec: Codec) -> RunningCodec:
    optional = CodecMembers.of(codec)
    return RunningCodec(
        codec.decodes,
        codec.encodes,
        codec.decode,
        codec.encode,
        optional.is_fallback,
        optional.jpeg_options,
        optional.transcode,
    )
