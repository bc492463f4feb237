"""An image that is decoded only when its pixels are needed."""

from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.imaging import color, jpeg
from tfrecipes.imaging.formats import Header, Pixels, Size
from tfrecipes.imaging.geometry import Scale, Step, Turn, reduction, resample_reduced, then
from tfrecipes.imaging.probe import check_size, probe
from tfrecipes.model.images.decoding import decode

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
    to_srgb: bool = False  # its colour profile is still to be applied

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
        if self.steps or self.to_srgb:
            return True
        if self.channels != self.header.channels and not self.is_mask:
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
        old = self.header
        header = fresh.header._replace(
            format=old.format,
            lossless=old.lossless,
            frames=old.frames,
            extra_bands=old.extra_bands if fresh.channels == old.channels else 0,
            profile=b"" if self.to_srgb else old.profile,
        )
        return fresh._replace(header=header)

    def with_channels(self, channels: int) -> "Image":
        """As grey (1), grey and alpha (2), RGB (3) or RGBA (4)."""
        if self.header.extra_bands:
            return self.without_bands().with_channels(channels)
        if self.channels < min(channels, self.header.channels):  # what was removed stays removed
            return self.with_pixels(self.pixels())._replace(channels=channels)
        return self._replace(channels=channels)

    def without_bands(self) -> "Image":
        """Its colour and alpha alone, if it has other bands too, such as near infrared."""
        header = self.header
        if not header.extra_bands:
            return self
        kept = header.channels - header.extra_bands
        if kept < 3:
            message = f"an image of {header.channels} plain bands has no colour form"
            raise DataError(message, "keep them all with format=raw")
        note("bands that are neither colour nor alpha were left out (format=raw keeps them)")
        if isinstance(self.source, bytes) and self.format == "tiff":
            from tfrecipes.imaging import tiff

            pixels = tiff.decode_colour(self.source, header)
        else:
            whole = isinstance(self.source, bytes)
            pixels = (decode(self.source, header) if whole else self.source)[..., :kept]
        header = header._replace(channels=kept, extra_bands=0)
        return self._replace(header=header, source=pixels, channels=kept)

    def in_srgb(self) -> "Image":
        """With its colour profile applied. One that has none, or sRGB's, stays as it is."""
        profile, inks = self.header.profile, None
        if self.to_srgb or not profile or not color.differs_from_srgb(profile):
            return self
        if color.profile_mode(profile) == "CMYK" and isinstance(self.source, bytes):
            from tfrecipes.imaging import pillow

            self.check()
            inks = pillow.decode_inks(self.source, self.header)
        if not color.can_apply_profile(profile, cmyk=inks is not None):
            note("a colour profile that is unreadable, or does not fit its image, was not applied")
            return self
        if inks is None:
            return self._replace(to_srgb=True)
        header = self.header._replace(profile=b"")
        return self._replace(header=header, source=color.to_srgb(inks, profile))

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
        pixels, steps = self._scaled_source()
        if self.to_srgb:
            pixels = color.to_srgb(pixels, self.header.profile)
        for step in steps:
            pixels = step.move_pixels(pixels, self._is_weighted(pixels))
        return np.ascontiguousarray(color.with_channels(pixels, self.channels, background.get()))

    def check(self) -> None:
        """Raise `DataError` if the stored image is damaged."""
        if isinstance(self.source, bytes):
            if self.format == "jpeg":
                jpeg.check(self.source)
            else:
                decode(self.source, self.header, mask=self.is_mask)

    def _scaled_source(self) -> tuple[Pixels, tuple[Step, ...]]:
        """The pixels after a leading scale, which a reduced decode serves, and the other steps."""
        pixels, header = self.source, self.header
        first = self.steps[0] if self.steps and isinstance(self.steps[0], Scale) else None
        full = header.height, header.width
        reduce = reduction(full, first.size, first.filter) if first and self.format == "jpeg" else 1
        if isinstance(pixels, bytes):
            pixels = decode(pixels, header, reduce, mask=self.is_mask)
        if first is None:
            return pixels, self.steps
        if pixels.shape[0] == header.height:  # a codec may ignore `reduce`
            return first.move_pixels(pixels, self._is_weighted(pixels)), self.steps[1:]
        return resample_reduced(pixels, full, reduce, first.size, first.filter), self.steps[1:]

    def _is_weighted(self, pixels: Pixels) -> bool:
        """The fourth channel of raw pixels may be depth or infrared, so it weights nothing."""
        plain = self.format == "raw" or self.is_mask or self.header.extra_bands
        return color.has_alpha(pixels.shape[2]) and not plain
