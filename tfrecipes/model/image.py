"""An image that is decoded only when its pixels are needed."""

from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.imaging import color, jpeg, png
from tfrecipes.imaging.formats import Header, Pixels, Size
from tfrecipes.imaging.geometry import Scale, Step, Turn, then
from tfrecipes.imaging.probe import check_size, probe
from tfrecipes.imaging.resample import ANTIALIASED, resample
from tfrecipes.model.codec import RunningCodec, current_codec

# The running job's background.
background: ContextVar[color.Colour] = ContextVar("background", default=color.WHITE)


class Image(NamedTuple):
    """Stored bytes or an array, with the changes that are still to be made to it.

    Create one with `from_bytes` or `from_array`. Geometry belongs to `Sample`, which moves the
    annotations too.
    """

    header: Header  # of the source, before any change
    source: Any  # encoded bytes, or an array
    size: Size  # height and width, after the changes
    channels: int
    is_mask: bool = False
    steps: tuple[Step, ...] = ()

    @classmethod
    def from_bytes(cls, data: bytes, *, mask: bool = False) -> "Image":
        """An encoded image. A mask keeps its exact values, and gives palette indices."""
        header = probe(data)
        channels = 1 if mask and header.quirk == "palette" else header.channels
        return cls(header, data, (header.height, header.width), channels, mask)

    @classmethod
    def from_array(cls, pixels: Pixels, *, mask: bool = False) -> "Image":
        """Pixels shaped [height, width] or [height, width, channels], in RGB order."""
        if pixels.ndim not in (2, 3):
            raise DataError(f"an array of shape {pixels.shape} is not an image")
        pixels = pixels if pixels.ndim == 3 else pixels[..., None]
        height, width, channels = pixels.shape
        check_size(height, width)
        dtype = "uint8" if pixels.dtype.char == "B" else pixels.dtype.name  # `name` is slow
        return cls(
            Header("raw", height, width, channels, dtype), pixels, (height, width), channels, mask
        )

    def __repr__(self) -> str:
        return f"<Image {self.format} {self.size[1]}×{self.size[0]}×{self.channels}>"

    @property
    def format(self) -> str:
        return self.header.format

    @property
    def changed(self) -> bool:
        """Whether the image is no longer what its source holds."""
        if self.steps or (self.channels != self.header.channels and not self.is_mask):
            return True
        return self.format != "raw" and not isinstance(self.source, bytes)

    @property
    def data(self) -> bytes:
        """The bytes to store. Images reach a schema's `write` ready for this."""
        if self.changed:
            raise ValueError("this image has changed, and has not been encoded yet")
        return self.source if isinstance(self.source, bytes) else bytes(self.source.tobytes())

    def with_pixels(self, pixels: Pixels) -> "Image":
        """New pixels in this image's place. `format=keep` stores them in its format."""
        fresh = Image.from_array(pixels, mask=self.is_mask)
        header = fresh.header._replace(
            format=self.format, lossless=self.header.lossless, frames=self.header.frames
        )
        return fresh._replace(header=header)

    def with_channels(self, channels: int) -> "Image":
        """As grey (1), grey and alpha (2), RGB (3) or RGBA (4)."""
        if self.channels < min(channels, self.header.channels):  # what was removed stays removed
            return self.with_pixels(self.pixels())._replace(channels=channels)
        return self._replace(channels=channels)

    def upright(self) -> "Image":
        """As a viewer shows it, for a reader whose annotations refer to that view."""
        if self.header.orientation == 1:
            return self
        turned = self.moved(Turn(self.header.orientation))
        return turned._replace(header=self.header._replace(orientation=1))

    def moved(self, step: Step) -> "Image":
        return self._replace(size=step.size_after(self.size), steps=then(self.steps, step))

    def pixels(self) -> Pixels:
        """Decode, and make the changes: [height, width, channels]. Copy it before writing to it."""
        steps, pixels, reduce = self.steps, self.source, 1
        if isinstance(pixels, bytes):
            pixels, reduce = self._decode(self._reduction())
        # The fourth channel of raw pixels may be depth or infrared, so it weights nothing.
        alpha = color.has_alpha(pixels.shape[2]) and self.format != "raw" and not self.is_mask
        if reduce > 1 and isinstance(first := steps[0], Scale):
            rows, columns = self.header.height / reduce, self.header.width / reduce
            extent = min(rows, pixels.shape[0]), min(columns, pixels.shape[1])
            pixels, steps = resample(pixels, first.size, first.filter, extent=extent), steps[1:]
        for step in steps:
            pixels = step.move_pixels(pixels, alpha)
        return np.ascontiguousarray(color.with_channels(pixels, self.channels, background.get()))

    def check(self) -> None:
        """Raise `DataError` if the stored image is damaged."""
        if isinstance(self.source, bytes):
            if self.format == "jpeg":
                jpeg.check(self.source)
            else:
                self._decode(1)

    def _reduction(self) -> int:
        """How much smaller a JPEG can be decoded. Twice the target size loses nothing visible."""
        first = self.steps[0] if self.steps else None
        if self.format != "jpeg" or not isinstance(first, Scale) or first.filter not in ANTIALIASED:
            return 1
        room = min(self.header.height / first.size[0], self.header.width / first.size[1]) / 2
        return next((factor for factor in (8, 4, 2) if factor <= room), 1)

    def _decode(self, reduce: int) -> tuple[Pixels, int]:
        data, header, codec = self.source, self.header, current_codec.get()
        if header.format == "png":
            png.check(data)
        pixels = None
        if codec and not self.is_mask:
            pixels = _with_codec(codec, data, header, reduce)
        if pixels is None:
            from tfrecipes.imaging import pillow

            if header.format == "jpeg":
                jpeg.check(data)
            pixels = pillow.decode(data, header, reduce, indices=self.is_mask)
            if codec and not self.is_mask and not codec.is_fallback:
                kind = f"{header.quirk} {header.format.upper()}".strip()
                note(f"Pillow decoded what the codec cannot: {kind}")
        elif header.format == "jpeg":
            jpeg.check_decoded(data, pixels)
        return pixels, reduce if pixels.shape[0] < header.height else 1  # a codec may ignore it


def _with_codec(codec: RunningCodec, data: bytes, header: Header, reduce: int) -> Pixels | None:
    if header.quirk or header.format not in codec.decodes:
        return None
    try:
        pixels = codec.decode(data, header, reduce)
    except DataError:
        return None  # Pillow reads it, or says more exactly what is wrong
    height, width, channels = pixels.shape
    reduced = abs(height - header.height / reduce) < 1 and abs(width - header.width / reduce) < 1
    right_size = reduced or (height, width) == (header.height, header.width)
    return pixels if right_size and channels == header.channels else None
