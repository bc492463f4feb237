"""Reads and writes TIFF: ordinary images with Pillow, other bands and types with tifffile."""

import io
import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any

import numpy as np

from tfrecipes.base.errors import DataError, describe
from tfrecipes.base.limits import limits
from tfrecipes.base.package import install_hint
from tfrecipes.imaging import pillow
from tfrecipes.imaging.color import has_alpha
from tfrecipes.imaging.formats import (
    TURNS,
    Header,
    Pixels,
    apply_orientation,
    unsupported_format_error,
)

SCIENTIFIC = "scientific"  # `Header.quirk` of a TIFF that needs tifffile

_SUBFILE_TYPE, _BITS, _PHOTOMETRIC, _ORIENTATION, _SAMPLES, _PLANAR = 254, 258, 262, 274, 277, 284
_SUB_IMAGES, _EXTRA_SAMPLES, _SAMPLE_FORMAT, _DNG_VERSION = 330, 338, 339, 50706
_WHITE_IS_ZERO, _GREY, _RGB, _YCBCR = 0, 1, 2, 6  # photometric interpretations
_UNSPECIFIED, _PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 0, 1, 2  # kinds of extra sample
_JPEG = (6, 7)  # compressions


def read_header(data: bytes) -> Header:
    """Read the header of a TIFF's first page. Its quirk is `SCIENTIFIC` if it needs tifffile."""
    # If Pillow fails, tifffile reads the file or gives the more exact error.
    with suppress(DataError), pillow.open_image(data, "tiff") as image:
        if _pillow_reads_exactly(image.tag_v2):  # type: ignore[attr-defined]
            return pillow.header_of(image, data, "tiff")
    with _open_tiff(data) as file:
        page = file.pages.first
        _check_readable(page, len(data))
        height, width = int(page.imagelength), int(page.imagewidth)
        if TURNS[_orientation(page)][0]:
            height, width = width, height
        return Header(
            "tiff",
            height,
            width,
            int(page.samplesperpixel),
            "uint8" if page.dtype.kind == "b" else page.dtype.name,
            lossless=page.compression not in _JPEG,
            frames=sum(not (other.is_reduced or other.is_mask) for other in file.pages),
            quirk=SCIENTIFIC,
            extra_bands=_extra_bands(_photometric(page), page.samplesperpixel, page.extrasamples),
            profile=bytes(page.iccprofile or b""),
        )


def _pillow_reads_exactly(tags: Mapping[int, Any]) -> bool:
    """Return whether Pillow decodes a TIFF with these tags without losing bands or precision."""
    if _DNG_VERSION in tags or (tags.get(_SUBFILE_TYPE, 0) & 1 and _SUB_IMAGES in tags):
        return False
    bits, samples = max(tags.get(_BITS, (1,))), tags.get(_SAMPLES, 1)
    photometric, extras = tags.get(_PHOTOMETRIC), tags.get(_EXTRA_SAMPLES, ())
    if bits > 16 or {*tags.get(_SAMPLE_FORMAT, (1,))} != {1}:
        return False
    if bits > 8 and samples > 1 and tags.get(_PLANAR) == 2:
        return False
    if photometric == _GREY and samples > 2:
        return False
    return photometric not in (_GREY, _RGB) or not _extra_bands(photometric, samples, extras)


def _extra_bands(photometric: int, samples: int, extras: tuple[int, ...]) -> int:
    """Return the number of samples in a pixel that are neither colour nor alpha."""
    alpha = bool(extras) and extras[0] in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA)
    if samples == 3 and not alpha:  # GIS tools call RGB of more than 8 bits three grey bands
        return 0
    return max(0, samples - (1 if photometric == _GREY else 3) - alpha)


def _check_readable(page: Any, size: int) -> None:
    """Raise `DataError` for a page that is damaged, or is not a plain grey or RGB image."""
    if page.is_dng or (page.is_reduced and page.subifds):  # the first page is a thumbnail
        raise unsupported_format_error("a camera's raw file")
    ends = [a + b for a, b in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if len(ends) < math.prod(page.chunked) or max(ends) > size:
        raise DataError("damaged TIFF: some of its image data is missing")
    if math.prod(page.chunks) > max(limits.get().pixels, page.size):
        raise DataError("damaged TIFF: its tiles are far larger than the image")
    if page.dtype is None or page.dtype.kind not in "buif":
        raise unsupported_format_error(f"a TIFF of {page.dtype or 'unknown'} values")
    if page.imagedepth > 1:
        raise unsupported_format_error("a TIFF volume")
    as_rgb = page.photometric == _YCBCR and page.compression in _JPEG
    if _photometric(page) not in (_GREY, _RGB) and not as_rgb:
        colours = getattr(page.photometric, "name", "unknown")
        raise unsupported_format_error(f"an unusual TIFF of {colours} colours")


def _photometric(page: Any) -> int:
    """Return the photometric interpretation, ignoring "white is zero" for types with no white."""
    ranged = page.dtype in (np.bool_, np.uint8, np.uint16) and _PHOTOMETRIC in page.tags
    return _GREY if page.photometric == _WHITE_IS_ZERO and not ranged else int(page.photometric)


def _orientation(page: Any) -> int:
    stated = page.tags.valueof(_ORIENTATION, 1)
    return int(stated) if stated in TURNS else 1


@contextmanager
def _open_tiff(data: bytes) -> Iterator[Any]:
    """Open a file with tifffile, and turn any failure while it is open into a `DataError`."""
    import tifffile

    logger = logging.getLogger("tifffile")  # silenced, since real failures raise
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with np.errstate(all="ignore"), tifffile.TiffFile(io.BytesIO(data)) as file:
            yield file
    except DataError:
        raise
    except Exception as error:
        # These come from the stand-ins that tifffile has for some of the codecs.
        if isinstance(error, ImportError | NotImplementedError):
            _require_imagecodecs()
        raise DataError(f"damaged TIFF: {describe(error)}") from error
    finally:
        logger.disabled = was_disabled


def _require_imagecodecs() -> None:
    if not find_spec("imagecodecs"):
        raise DataError("a TIFF whose compression needs imagecodecs", install_hint("imagecodecs"))


def _check_codecs(page: Any) -> None:
    """Raise `DataError` if a page's compression or predictor is one of a missing imagecodecs."""
    from tifffile import TIFF

    try:
        _ = TIFF.DECOMPRESSORS[page.compression], TIFF.UNPREDICTORS[page.predictor]
    except KeyError as error:
        if isinstance(error.__cause__, AttributeError | ImportError):  # else no library has it
            _require_imagecodecs()


def decode(data: bytes, header: Header) -> Pixels:
    """Decode every band of a scientific TIFF's first page, upright as Pillow's TIFFs are."""
    with _open_tiff(data) as file:
        page = file.pages.first
        _check_codecs(page)
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # plane, row, column, sample
        pixels = np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], header.channels)
        if page.dtype.kind == "b":
            pixels = pixels * np.uint8(255)
        return apply_orientation(pixels.astype(header.dtype, copy=False), _orientation(page))


def decode_colour(data: bytes, header: Header) -> Pixels:
    """Decode without the extra bands. Pillow is tried first, as it reads more compressions."""
    channels = header.channels - header.extra_bands
    if header.dtype == "uint8":
        with suppress(DataError):
            return pillow.decode(data, header._replace(channels=channels))
    return decode(data, header)[..., :channels]


def encode(pixels: Pixels, extra_bands: int) -> bytes:
    """Encode any count of bands and any number type, without loss."""
    import tifffile

    stream, channels = io.BytesIO(), pixels.shape[2] - extra_bands
    alpha = [_STRAIGHT_ALPHA] if has_alpha(channels) else []
    tifffile.imwrite(
        stream,
        pixels if pixels.shape[2] > 1 else pixels[..., 0],
        photometric="rgb" if channels >= 3 else "minisblack",
        planarconfig="contig" if pixels.shape[2] > 1 else None,
        extrasamples=alpha + [_UNSPECIFIED] * extra_bands,
        compression="zlib",
        metadata=None,
        maxworkers=1,
    )
    return stream.getvalue()
