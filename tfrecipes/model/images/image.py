"""An image that is decoded only when its pixels are needed."""

from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.imaging import color, jpeg
from tfrecipes.imaging.formats import Header, Pixels, Size
from tfrecipes.imaging.geometry import (
    GeometryOp,
    Scale,
    Turn,
    Window,
    append_step,
    jpeg_reduction,
    resample_reduced,
)
from tfrecipes.imaging.probe import check_size, probe
from tfrecipes.model.images.decoding import decode

# The colour on which the running job blends transparent pixels.
background: ContextVar[color.Colour] = ContextVar("background", default=color.WHITE)


class Image(NamedTuple):
    """An encoded image or an array of pixels, with the changes that are still to be made to it.

    Create one with `from_bytes` or `from_array`. It is immutable, and nothing is decoded until
    `pixels` is called, so an image that does not change keeps its bytes. Resize, crop and flip
    through `Sample`, which moves the annotations too.

    Attributes:
        header: The properties of the source, before any change.
        source: The encoded bytes, or an array.
        size: Height and width, after the changes.
        channels: The number of channels, after the changes.
        is_mask: Whether the values are class numbers, which are never blended or stored with loss.
        steps: The pending resizes, crops and turns.
        to_srgb: Whether the colour profile is still to be applied.
    """

    header: Header
    source: Any
    size: Size
    channels: int
    is_mask: bool = False
    steps: tuple[GeometryOp, ...] = ()
    to_srgb: bool = False

    @classmethod
    def from_bytes(cls, data: bytes, *, mask: bool = False) -> "Image":
        """Create an image from the bytes of an image file, reading only its header.

        Args:
            data: A JPEG, PNG or other supported format, which is detected from the content.
            mask: Keep the exact values, and give a palette image's indices in place of colours.

        Raises:
            DataError: The format is unknown, the header is damaged, or the image is too large.
        """
        header = probe(data)
        channels = 1 if mask and header.quirk == "palette" else header.channels
        return cls(header, data, (header.height, header.width), channels, mask)

    @classmethod
    def from_array(cls, pixels: Pixels, *, mask: bool = False) -> "Image":
        """Create an image from pixels, without copying them. Its format is `raw`.

        Args:
            pixels: An array of [height, width] or [height, width, channels], in RGB order.
            mask: The values are class numbers, and must stay exact.

        Raises:
            DataError: The array has another number of axes, is empty, or is over `max_pixels`.
        """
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
        """The format of the source, such as `jpeg` or `png`, or `raw` for an array."""
        return self.header.format

    @property
    def changed(self) -> bool:
        """Whether the image differs from its source, and must be encoded before it is stored."""
        if self.steps or self.to_srgb:
            return True
        if self.channels != self.header.channels and not self.is_mask:
            return True
        return self.header.format != "raw" and not isinstance(self.source, bytes)

    @property
    def data(self) -> bytes:
        """The bytes to store: the encoded image, or the buffer of raw pixels.

        Raises `ValueError` if the image has `changed`, which none given to a schema's `write` has.
        """
        if self.changed:
            raise ValueError("this image has changed, and has not been encoded yet")
        return self.source if isinstance(self.source, bytes) else bytes(self.source.tobytes())

    def with_pixels(self, pixels: Pixels) -> "Image":
        """Return an image of new pixels, which `format=keep` stores in this image's format.

        Args:
            pixels: An array as for `from_array`. It may have another size.

        Raises:
            DataError: The array is not an image.
        """
        new = Image.from_array(pixels, mask=self.is_mask)
        old = self.header
        header = new.header._replace(
            format=old.format,
            lossless=old.lossless,
            frames=old.frames,
            extra_bands=old.extra_bands if new.channels == old.channels else 0,
            profile=b"" if self.to_srgb else old.profile,
        )
        return new._replace(header=header)

    def with_channels(self, channels: int) -> "Image":
        """Convert to this number of channels. Removed alpha is blended on the job's background.

        Args:
            channels: 1 for grey, 2 for grey and alpha, 3 for RGB, or 4 for RGBA.

        Raises:
            DataError: The image has several bands and no colour form, or is damaged.
        """
        if self.header.extra_bands:
            return self.without_bands().with_channels(channels)
        if self.channels < min(channels, self.header.channels):  # what was removed stays removed
            return self.with_pixels(self.pixels())._replace(channels=channels)
        return self._replace(channels=channels)

    def without_bands(self) -> "Image":
        """Return the colour and alpha alone, without extra bands such as near infrared.

        Raises:
            DataError: The image has extra bands but no three of colour, or is damaged.
        """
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
            is_encoded = isinstance(self.source, bytes)
            pixels = (decode(self.source, header) if is_encoded else self.source)[..., :kept]
        header = header._replace(channels=kept, extra_bands=0)
        return self._replace(header=header, source=pixels, channels=kept)

    def in_srgb(self) -> "Image":
        """Return the image converted from its ICC colour profile to sRGB.

        An image with no profile, or with one that matches sRGB, is returned as it is. So is one
        whose profile cannot be applied, with a warning.

        Raises:
            DataError: A CMYK image is damaged. Others are not decoded yet.
        """
        profile, cmyk = self.header.profile, None
        if self.to_srgb or not profile or not color.differs_from_srgb(profile):
            return self
        if color.profile_mode(profile) == "CMYK" and isinstance(self.source, bytes):
            from tfrecipes.imaging import pillow

            self.check()
            cmyk = pillow.decode_cmyk(self.source, self.header)
        if not color.can_apply_profile(profile, cmyk=cmyk is not None):
            note("a colour profile that is unreadable, or does not fit its image, was not applied")
            return self
        if cmyk is None:
            return self._replace(to_srgb=True)
        header = self.header._replace(profile=b"")
        return self._replace(header=header, source=color.to_srgb(cmyk, profile))

    def upright(self) -> "Image":
        """Return the image with its EXIF orientation applied, as a viewer shows it.

        A reader calls this when its annotations refer to that view.
        """
        if self.header.orientation == 1:
            return self
        turned = self.moved(Turn(self.header.orientation))
        return turned._replace(header=self.header._replace(orientation=1))

    def moved(self, step: GeometryOp) -> "Image":
        """Internal: return the image with one more pending step. No annotation is moved."""
        header, source, size, channels, is_mask, steps, to_srgb = self  # faster than `_replace`
        size, steps = step.size_after(size), append_step(steps, step)
        return Image(header, source, size, channels, is_mask, steps, to_srgb)

    def pixels(self) -> Pixels:
        """Decode the image and apply its pending changes. The result is not cached.

        Returns:
            An array of [height, width, channels], in RGB order. Copy it before writing to it.

        Raises:
            DataError: The image is damaged.
        """
        return np.ascontiguousarray(pixel_view(self))

    def check(self) -> None:
        """Check that the encoded source is intact, which is quicker for a JPEG than `pixels`.

        Raises:
            DataError: Image data is missing, or fails its checksum.
        """
        if isinstance(self.source, bytes):
            if self.format == "jpeg":
                jpeg.check(self.source)
            else:
                decode(self.source, self.header, mask=self.is_mask)

    def _decode_and_scale(self) -> tuple[Pixels, tuple[GeometryOp, ...]]:
        """Return the pixels after any leading scale, and the remaining steps.

        A leading scale lets a JPEG be decoded at a reduced size.
        """
        pixels, header = self.source, self.header
        first = self.steps[0] if self.steps and isinstance(self.steps[0], Scale) else None
        full = header.height, header.width
        reduce = (
            jpeg_reduction(full, first.size, first.filter) if first and self.format == "jpeg" else 1
        )
        if isinstance(pixels, bytes):
            pixels = decode(pixels, header, reduce, mask=self.is_mask)
        if first is None:
            return pixels, self.steps
        if pixels.shape[0] == header.height:  # a codec may ignore `reduce`
            return first.move_pixels(pixels, self._has_alpha(pixels)), self.steps[1:]
        return resample_reduced(pixels, full, reduce, first.size, first.filter), self.steps[1:]

    def _has_alpha(self, pixels: Pixels) -> bool:
        """Return whether the last channel is alpha. In raw pixels it may be depth or infrared."""
        plain = self.format == "raw" or self.is_mask or self.header.extra_bands
        return color.has_alpha(pixels.shape[2]) and not plain


def pixel_view(image: Image) -> Pixels:
    """Return the values of `image.pixels()`, but leave a crop as a view of its source."""
    pixels, steps = image._decode_and_scale()
    if image.to_srgb:
        pixels = color.to_srgb(pixels, image.header.profile)
    for step in steps:
        pixels = step.move_pixels(pixels, image._has_alpha(pixels))
    return color.with_channels(pixels, image.channels, background.get())


def decoded(image: Image) -> Image:
    """Return the image with its pixels in memory, so that many crops share one decode."""
    pixels = image.pixels()
    result = image.with_pixels(pixels)
    if image.is_mask and image.header.quirk == "palette" and image.format == "png":
        from tfrecipes.imaging import pillow

        palette = pillow.encode_indices(pixels[:1, :1], palette_file(image))
        return result._replace(header=result.header._replace(quirk="palette", profile=palette))
    return result


def palette_file(mask: Image) -> bytes:
    """Return a PNG with a mask's palette. A `decoded` mask keeps a tiny one as its profile."""
    return mask.source if isinstance(mask.source, bytes) else mask.header.profile


def first_crop(image: Image) -> Image | None:
    """Return the pixels of the crop that an image's pending steps begin with, if they do."""
    if not (image.steps and isinstance(window := image.steps[0], Window)):
        return None
    return decoded(image._replace(steps=(window,), size=window.size))
