"""Decides whether an image keeps its bytes, and encodes it if it does not."""

import math
from functools import cache
from typing import Protocol

import numpy as np

from tfrecipes.base.errors import DataError, Error
from tfrecipes.base.limits import Limits
from tfrecipes.base.notes import note, remark
from tfrecipes.imaging import color, jpeg
from tfrecipes.imaging.formats import (
    LARGEST_SIDE,
    LOSSY,
    TENSORFLOW_MAX_BYTES,
    Encoding,
    Pixels,
    added_formats,
    format_of,
)
from tfrecipes.imaging.geometry import Scale, as_crop_and_scale, resampler_name
from tfrecipes.model.images.decoding import RunningCodec
from tfrecipes.model.images.image import Image, palette_file, pixel_view
from tfrecipes.model.sample import Sample, moved

_FORMATS_BY_SETTING = {
    "quality": LOSSY,
    "chroma": ("jpeg", "avif"),
    "jpeg_tables": ("jpeg",),
    "jpeg_optimize": ("jpeg",),
    "png_level": ("png",),  # masks always get the same level
}
_ANY_DTYPE_FORMATS = ("raw", "tiff")  # they also hold any number of bands
_PROFILE_DROPPED = (
    "a colour profile that is not sRGB was dropped "
    "(color.profile=srgb color.mode=keep applies it first)"
)
_MASK_ENCODING = Encoding("png", png_level=6)


class EncoderSettings(Protocol):
    """The root settings that control image encoding."""

    @property
    def format(self) -> str: ...
    @property
    def quality(self) -> int | None: ...
    @property
    def chroma(self) -> str: ...
    @property
    def png_level(self) -> int | None: ...
    @property
    def jpeg_tables(self) -> str: ...
    @property
    def jpeg_optimize(self) -> bool: ...
    @property
    def check(self) -> str: ...
    @property
    def value_range(self) -> tuple[float, float] | None: ...
    @property
    def background_colour(self) -> color.Colour: ...


class Encoder:
    """Encodes a job's images for its records, keeping the original bytes where possible."""

    def __init__(
        self,
        settings: EncoderSettings,
        codec: RunningCodec,
        *,
        from_files: bool,
        new_keys: bool,
        rgb: bool,
        default_format: str,
    ) -> None:
        """Set up the encoder for one kind of input.

        Args:
            settings: The job's root settings.
            codec: The job's codec.
            from_files: The input is image files, not records, so make sure TensorFlow reads them.
            new_keys: The schema writes its own keys, not the input's, so `default_format` applies.
            rgb: The schema stores only RGB.
            default_format: The schema's format for `format=keep`.
        """
        self._settings, self._codec = settings, codec
        self._background = settings.background_colour
        self._from_files, self._new_keys, self._rgb = from_files, new_keys, rgb
        self._format = default_format if settings.format == "keep" and new_keys else settings.format
        defaults = Encoding("")
        level = defaults.png_level if settings.png_level is None else settings.png_level
        quality = settings.quality or defaults.quality
        tables = jpeg.vision_tables(quality) if settings.jpeg_tables == "vision" else None
        encoding = Encoding(
            format="",
            quality=quality,
            chroma=settings.chroma,
            png_level=level,
            jpeg_optimize=settings.jpeg_optimize,
            jpeg_tables=tables,
        )
        self._encoding_for = cache(lambda format: encoding._replace(format=format))
        # An explicit encoding setting, such as quality, forces re-encoding of its formats.
        self._reencoded_formats = {*LOSSY} if settings.quality is not None else set()
        if settings.png_level is not None:
            self._reencoded_formats.add("png")
        if settings.jpeg_optimize or tables:
            self._reencoded_formats.add("jpeg")

    def capped(self, sample: Sample) -> Sample:
        """Return the sample with any upscaling capped at TensorFlow's and the format's limits."""
        image = sample.image
        height, width = image.size
        if height <= image.header.height and width <= image.header.width:
            return sample
        if sorted(image.size) == sorted((image.header.height, image.header.width)):
            return sample  # only turned
        target = self._target_format(image)
        pixels = (TENSORFLOW_MAX_BYTES - 1) // self._target_channels(image, target)
        by_bytes = math.sqrt(min(pixels, Limits().pixels) / (height * width))
        side, longer = LARGEST_SIDE.get(target, 2**31), max(height, width)
        if by_bytes >= 1 and longer <= side:
            return sample
        if by_bytes < side / longer:
            note("the enlargement was capped under 2^29 decoded bytes, TensorFlow's limit")
            size = int(height * by_bytes), int(width * by_bytes)
        else:
            note(f"the enlargement was capped at {side:,} pixels, {target.upper()}'s largest side")
            size = height * side // longer, width * side // longer
        return moved(sample, Scale((max(1, size[0]), max(1, size[1])), "bicubic", corrects=True))

    def stored(self, image: Image) -> Image:
        """Return the image as it goes into the record: its original bytes, or newly encoded."""
        if image.is_mask:
            check = self._settings.check == "decode"
            return stored_mask(
                image,
                self._format,
                from_files=self._from_files,
                new_keys=self._new_keys,
                check=check,
            )
        target, header = self._target_format(image), image.header
        if self._can_keep_bytes(image, target):
            stored = self._validate_original(image)
        else:
            if header.frames > 1 and not self._from_files:
                raise DataError(f"an animation of {header.frames} frames would lose all but one")
            stored = self._encode(image, target)
        if header.frames > 1 and self._from_files:
            note("only the first frame or page of the image counts")
        if target == "jpeg" and math.prod(stored.size) * stored.channels >= TENSORFLOW_MAX_BYTES:
            note("the image has 2^29 decoded bytes or more, which TensorFlow cannot read")
        return stored

    def pixels(self, image: Image) -> Pixels:
        """Return the pixels that get encoded, in the depth and channels of the output."""
        return np.ascontiguousarray(self._pixel_view(image))

    def _pixel_view(self, image: Image) -> Pixels:
        target = self._target_format(image)
        image = self._without_unusable_bands(image, target)
        pixels = pixel_view(image)
        if pixels.dtype != np.uint8 and not self._keeps_dtype(image, pixels, target):
            pixels = self._to_uint8(image, pixels)
        channels = self._target_channels(image, target)
        if channels > 4 and target not in _ANY_DTYPE_FORMATS:
            raise DataError(f"{target.upper()} cannot hold {channels} channels", "use format=raw")
        return color.with_channels(pixels, channels, self._background)

    def _without_unusable_bands(self, image: Image, target: str) -> Image:
        """Drop extra bands where the target would take a fourth channel for alpha."""
        if not image.header.extra_bands or (target in _ANY_DTYPE_FORMATS and not self._rgb):
            return image
        return image.without_bands()

    def _keeps_dtype(self, image: Image, pixels: Pixels, target: str) -> bool:
        """Return whether pixels that are not 8-bit keep their number type in the target."""
        if target == "raw" and image.format != "raw":
            return _is_scientific_format(image) and self._settings.value_range is None
        return target in _ANY_DTYPE_FORMATS or (target == "png" and pixels.dtype == np.uint16)

    def _to_uint8(self, image: Image, pixels: Pixels) -> Pixels:
        value_range = self._settings.value_range
        if pixels.dtype == np.uint16:
            note("16-bit values were scaled to 8 bits (format=png keeps them)")
        elif _is_scientific_format(image) and value_range is None:
            raise DataError(
                f"a {image.format.upper()} of {pixels.dtype} values, which have no fixed range",
                "keep them with format=raw, or say which are black and white: value_range=[0,1]",
            )
        return color.to_uint8(pixels, value_range)

    def _target_format(self, image: Image) -> str:
        if self._format != "keep":
            return self._format
        format = image.header.format
        fits_png = image.header.dtype == "uint8" and image.channels <= 4
        if self._new_keys and format == "raw" and fits_png:
            return "png"
        if not self._from_files or format in ("jpeg", "png"):
            return format
        alpha = color.has_alpha(image.channels - image.header.extra_bands)
        return "png" if image.header.lossless or alpha else "jpeg"

    def _target_channels(self, image: Image, target: str) -> int:
        """Return the number of channels that the image has in the target format."""
        if self._rgb or image.channels == 3:
            return 3
        alpha = color.has_alpha(image.channels)
        if target in ("jpeg", "bmp") and alpha:
            return image.channels - 1
        if target == "webp" or (target in ("avif", "gif") and alpha):
            return max(image.channels, 4 if alpha else 3)
        return image.channels

    def _can_keep_bytes(self, image: Image, target: str) -> bool:
        if target in self._reencoded_formats or target != image.header.format or image.changed:
            return False
        decoders_disagree = self._from_files and target == "jpeg" and image.header.quirk
        needs_flattening = self._rgb and color.has_alpha(image.channels)
        return not (decoders_disagree or needs_flattening)

    def _validate_original(self, image: Image) -> Image:
        """Run the `check` setting on an image that is not re-encoded. An MPO keeps one image."""
        if image.format == "jpeg" and self._from_files:
            image = image._replace(source=jpeg.first_image(image.source))
        if self._settings.check == "decode":
            image.check()
        elif self._settings.check == "header" and image.format == "jpeg":
            jpeg.check_end(image.source)
        return image

    def _encode(self, image: Image, target: str) -> Image:
        image = self._without_unusable_bands(image, target)
        if (
            (profile := image.header.profile)
            and not image.to_srgb
            and color.differs_from_srgb(profile)
        ):
            note(_PROFILE_DROPPED)
        if target == "raw":
            return Image.from_array(self.pixels(image))
        if max(image.size) > LARGEST_SIDE.get(target, 2**31):
            raise DataError(
                f"{target.upper()} holds at most {LARGEST_SIDE[target]:,} pixels a side",
                "resize the images, or use format=png",
            )
        encoding = self._encoding_for(target)
        if image.header.quirk == "CMYK" and self._settings.quality is None:
            encoding = encoding._replace(chroma="444")  # nobody asked for it to lose detail
        lossless = self._stays_lossless(image, target)
        direct = not lossless and image.channels == self._target_channels(image, target)
        if direct and (result := _transcode(self._codec, image, encoding)):
            return result
        pixels = self._pixel_view(image) if self._codec.takes_views else self.pixels(image)
        extra_bands = image.header.extra_bands
        return _encode_pixels(self._codec, pixels, encoding, extra_bands, lossless=lossless)

    def _stays_lossless(self, image: Image, target: str) -> bool:
        kept = self._format == "keep" and self._settings.quality is None
        return kept and image.header.lossless and target == "webp"


def _is_scientific_format(image: Image) -> bool:
    """Return whether the format may hold measurements of any dtype and range, as TIFF does."""
    return image.format == "tiff" or image.format in added_formats.get().signatures


def image_libraries() -> list[str]:
    """Return the distributions whose versions affect the bytes of any job's images."""
    return ["numpy", "pillow", "opencv-python-headless", "opencv-python", resampler_name()]


def unused_settings(format: str) -> list[str]:
    """Return the settings that cannot change an image of this format."""
    if format == "keep":
        return []
    return [setting for setting, formats in _FORMATS_BY_SETTING.items() if format not in formats]


def _transcode(codec: RunningCodec, image: Image, encoding: Encoding) -> Image | None:
    """Crop, resize and re-encode in one codec call, or return None if the codec cannot."""
    header = image.header
    if not codec.transcode or not isinstance(image.source, bytes) or codec.unsupported(encoding):
        return None
    if header.quirk or image.to_srgb or image.channels != header.channels:
        return None
    if (geometry := as_crop_and_scale(image.steps, (header.height, header.width))) is None:
        return None
    box, filter = geometry
    data = codec.transcode(image.source, header, image.size, filter, encoding, box)
    if data is None:
        return None
    result = _validate_codec_output(data, encoding)
    if (result.size, result.channels) != (image.size, image.channels):
        raise Error(f"the codec's transcode gave {result!r} for {image!r}")
    return result


def _encode_pixels(
    codec: RunningCodec, pixels: Pixels, encoding: Encoding, extra_bands: int, *, lossless: bool
) -> Image:
    """Encode with the codec if it can, and otherwise with Pillow or tifffile."""
    format, channels, unsupported = encoding.format, pixels.shape[2], codec.unsupported(encoding)
    ordinary = pixels.dtype == np.uint8 and channels in (1, 3, 4) and not (lossless or extra_bands)
    if ordinary and not unsupported:
        return _validate_codec_output(codec.encode(pixels, encoding), encoding)
    from tfrecipes.imaging import pillow, tiff

    if format == "tiff" and (
        extra_bands or channels > 4 or pixels.dtype not in (np.uint8, np.uint16)
    ):
        return Image.from_bytes(tiff.encode(pixels, extra_bands))
    if format == "heic" or format in added_formats.get().signatures:
        message = f"a changed {format.upper()} image cannot be stored in that format"
        raise DataError(message, "choose another, such as format=jpeg or format=png")
    if ordinary and not codec.is_fallback:
        remark(f"Pillow encoded what the codec cannot: {unsupported}")
    return Image.from_bytes(pillow.encode(pixels, encoding, lossless=lossless))


def _validate_codec_output(data: object, encoding: Encoding) -> Image:
    """Return a codec's output as an image, after checking that it has the requested format."""
    if isinstance(data, bytes):
        try:
            if (image := Image.from_bytes(data)).header.format == encoding.format:
                return image
        except DataError:
            if format_of(data) == encoding.format:
                raise
    raise Error(f"the codec did not return the bytes of a {encoding.format.upper()} image")


def stored_mask(
    mask: Image, format: str, *, from_files: bool, new_keys: bool, check: bool
) -> Image:
    """Encode a mask losslessly, in a form that TensorFlow decodes to its class numbers.

    `format` is that of the images. TensorFlow would turn a new mask's palette into luminance.
    """
    palette = mask.header.quirk == "palette"
    raw = mask.format == "raw" and (format == "raw" or (format == "keep" and not new_keys))
    readable = not from_files or (mask.format == "png" and not palette)
    if not mask.changed and mask.format != "raw" and readable:
        if check:
            mask.check()
        return mask
    pixels = mask.pixels()
    fits_png = pixels.dtype in (np.uint8, np.uint16) and pixels.shape[2] <= 4
    if raw or (not fits_png and "raw" in (mask.format, format)):
        return Image.from_array(pixels, mask=True)
    from tfrecipes.imaging import pillow, tiff

    if palette and mask.format == "png" and not from_files:
        data = pillow.encode_indices(pixels, palette_file(mask))
    elif not fits_png and (not from_files or _is_depth_map(mask, pixels)):
        data = tiff.encode(pixels, pixels.shape[2] - 1)
    else:
        data = pillow.encode(pixels if fits_png else _to_png_integers(pixels), _MASK_ENCODING)
    return Image.from_bytes(data, mask=True)


def _is_depth_map(mask: Image, pixels: Pixels) -> bool:
    """Return whether a mask is a TIFF of measurements, which only TIFF can hold."""
    return mask.format == "tiff" and pixels.dtype.kind == "f" and bool((pixels % 1 != 0).any())


def _to_png_integers(pixels: Pixels) -> Pixels:
    """Convert whole numbers to the smallest type that PNG holds, or raise `DataError`."""
    with np.errstate(invalid="ignore"):
        numbers = pixels.astype(np.uint16)
    if pixels.shape[2] > 4 or not np.array_equal(numbers, pixels):
        raise DataError(f"a mask of {pixels.dtype} values that PNG cannot hold", "use format=raw")
    return numbers.astype(np.uint8) if numbers.max() < 256 else numbers


def growth_reason(before: Image, after: Image) -> str:
    """Return why an image takes more bytes than before, or "" if it does not."""
    if after.source is before.source or _stored_size(after) <= _stored_size(before):
        return ""
    if after.size[0] * after.size[1] > before.size[0] * before.size[1]:
        return "images were enlarged"
    if after.format == "raw":
        return "raw pixels take far more space than encoded images"
    if before.format == "raw":
        return "the images are too small or too noisy to gain from encoding"
    if after.format in LOSSY and before.header.lossless:
        return f"these images take less space as {before.format.upper()}"
    if after.format in LOSSY:
        return "images were re-encoded at a higher quality than they had"
    if not before.header.lossless:
        return (
            f"{after.format.upper()} is lossless, and takes more space than {before.format.upper()}"
        )
    return (
        f"images were re-encoded as {after.format.upper()} with light compression (see png_level)"
    )


def _stored_size(image: Image) -> int:
    return len(image.source) if isinstance(image.source, bytes) else int(image.source.nbytes)
