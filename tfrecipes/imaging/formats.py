"""Identifies image formats, and defines the headers and encodings that all formats share."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextvars import ContextVar
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.errors import DataError, UnknownFormatError
from tfrecipes.base.file_names import IMAGE_EXTENSIONS
from tfrecipes.storage import paths
from tfrecipes.storage.file import File

# Always [height, width, channels]: grey, grey and alpha, RGB or RGBA.
Pixels: TypeAlias = NDArray[Any]
Size: TypeAlias = tuple[int, int]  # height, width
Box: TypeAlias = tuple[float, float, float, float]  # top, left, bottom, right, in pixels

LOSSY = ("jpeg", "webp", "avif")
JPEG_OPTIONS = ("jpeg_optimize", "jpeg_tables")
LARGEST_SIDE = {"jpeg": 65_500, "webp": 16_383, "avif": 32_768, "gif": 65_535, "png": 1_000_000}
TENSORFLOW_FORMATS = ("jpeg", "png", "gif", "bmp", "webp")
TENSORFLOW_MAX_BYTES = 2**29  # it refuses to decode an image of this many bytes
SPELLINGS = {"jpg": "jpeg", "tif": "tiff"}

_MAGIC = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n\x1a\n)|(?P<gif>GIF8[79]a)"
    rb"|(?P<webp>RIFF....WEBP)|(?P<avif>....ftyp(avi[fs]|mif1.{4,20}avif))"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<bmp>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0)"
    rb"|(?P<jpeg2000>\0\0\0\x0cjP  |\xff\x4f\xff\x51)|(?P<ppm>P[1-6]\s+(#|\d+\s+\d+\s))"
    rb"|(?P<heic>....ftyp(hei[cx]|mif1))|(?P<jxl>\0\0\0\x0cJXL )",
    re.DOTALL,
)


HEAD = 512  # bytes from the start of a file that identify its format

_UNSUPPORTED = {
    "a DICOM image": rb".{128}DICM",
    "a JPEG XL image": rb"\0\0\0\x0cJXL |\xff\x0a",
    "an OpenEXR image": rb"v/1\x01",
    "a Radiance HDR image": rb"#\?(RADIANCE|RGBE)",
    "a Photoshop document": rb"8BPS\0[\x01\x02]",
    "a FITS image": rb"SIMPLE  = ",
    "a NIfTI volume": rb".{344}n[+i]1\0|....n[+i]2\0",
    "a camera's raw file": rb"....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]\x08\0|IIU\0[\x08\x18]\0",
    "an SVG drawing": rb"\s*(<[?!][^>]*>\s*)*<svg",
    "a PDF document": rb"%PDF-",
}


_ORIENTATION_TAG, _LONG = 0x0112, 4
# By EXIF orientation: whether to transpose, then flip left-right, then top-bottom, to be upright.
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class Header(NamedTuple):
    """The properties of an image that can be read without decoding it.

    Attributes:
        format: One of jpeg, png, webp, avif, gif, bmp, tiff, heic, jpeg2000, ppm and raw, or a
            format that a codec adds.
        height: The number of rows, as stored.
        width: The number of columns, as stored.
        channels: The number once decoded. A palette counts as RGB or RGBA, and CMYK as RGB.
        dtype: NumPy's name for the type of the decoded values.
        orientation: The EXIF orientation, from 1 to 8.
        lossless: Whether the file's compression keeps every value.
        frames: The number of frames or pages.
        quirk: Why decoders disagree about the image, such as "CMYK" or "palette".
        extra_bands: How many of the last channels are neither colour nor alpha.
        profile: The embedded ICC colour profile.
    """

    format: str
    height: int
    width: int
    channels: int
    dtype: str = "uint8"
    orientation: int = 1
    lossless: bool = True
    frames: int = 1
    quirk: str = ""
    extra_bands: int = 0
    profile: bytes = b""

    @property
    def decoded_bytes(self) -> int:
        """The size of the decoded pixels, in bytes."""
        return self.height * self.width * self.channels * np.dtype(self.dtype).itemsize


class Encoding(NamedTuple):
    """The format and settings with which a codec is asked to encode pixels.

    Attributes:
        format: The format to write, such as `jpeg`.
        quality: The quality of a lossy format, from 1 to 100.
        chroma: The chroma subsampling, such as `420` or `444`.
        png_level: The compression level of a PNG, from 0 to 9.
        jpeg_optimize: Whether to fit the Huffman tables to the image. It is set only for a codec
            that lists it in `jpeg_options`.
        jpeg_tables: The luma and chroma quantisation tables, in place of `quality`: 64 steps each,
            row by row. They are set only for a codec that lists them in `jpeg_options`.
    """

    format: str
    quality: int = 95
    chroma: str = "420"
    png_level: int = 1
    jpeg_optimize: bool = False
    jpeg_tables: tuple[list[int], list[int]] | None = None


class AddedFormats(NamedTuple):
    """The formats that the running job's codec adds to the built-in ones."""

    signatures: Mapping[str, bytes] = {}  # by name, a pattern for the first `HEAD` bytes
    suffixes: tuple[str, ...] = ()
    read_header: Callable[[bytes], Header] | None = None


added_formats: ContextVar[AddedFormats] = ContextVar("added_formats", default=AddedFormats())  # noqa: B039 (immutable)


class _Suffixes(Set[str]):
    """A live view of the built-in file extensions and those of `added_formats`."""

    def __contains__(self, suffix: object) -> bool:
        return suffix in IMAGE_EXTENSIONS or suffix in added_formats.get().suffixes

    def __iter__(self) -> Iterator[str]:
        return iter(IMAGE_EXTENSIONS.union(added_formats.get().suffixes))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @classmethod
    def _from_iterable(cls, suffixes: Any) -> frozenset[Any]:
        return frozenset(suffixes)


# The file extensions of images, including those that the running job's codec adds.
SUFFIXES: Set[str] = _Suffixes()


def without_image_extension(name: str) -> str:
    """Return `a` for `a.jpg`. Any other extension, as in `scan.v2`, is part of the name."""
    return name.rpartition(".")[0] if paths.suffix(name) in SUFFIXES else name


def format_of(data: bytes) -> str | None:
    """Return the name of the format that the first `HEAD` bytes identify, or None."""
    for name in (signatures := added_formats.get().signatures):
        if re.match(signatures[name], data[:HEAD], re.DOTALL):
            return name
    match = _MAGIC.match(data)
    return match.lastgroup if match else None


@lru_cache(256)
def canonical_format(spelling: str) -> str:
    """Return the standard name of a format, such as `jpeg` for `.JPG` or `image/jpg`."""
    name = spelling.lower().lstrip(".").removeprefix("image/")
    return SPELLINGS.get(name, name)


def _describe_unsupported_format(head: bytes) -> str:
    """Return a phrase such as "a DICOM image" for a known but unreadable format, or else ""."""
    head = head[:HEAD]
    return next(
        (kind for kind, magic in _UNSUPPORTED.items() if re.match(magic, head, re.DOTALL)), ""
    )


def unsupported_format_error(kind: str) -> DataError:
    """Return the error for a format that no codec reads, given a phrase that describes it."""
    hint = "export it as JPEG, PNG or TIFF, or choose a codec plugin that adds its format"
    return DataError(f"{kind}, which the codec cannot read", hint)


def check_supported_formats(files: Iterable[File]) -> None:
    """Raise `DataError` if one of the first files is in a known but unreadable format.

    This explains an input in which no image was found.
    """
    for file in islice(files, 20):
        if file.size and (kind := _describe_unsupported_format(file.read(0, HEAD))):
            raise unsupported_format_error(kind).at(paths.shown(file.path))


def not_an_image_error(data: bytes) -> DataError:
    """Return the error for bytes that are not a readable image, naming their type if known."""
    if kind := _describe_unsupported_format(data):
        return unsupported_format_error(kind)
    if data.startswith(b"version https://git-lfs"):
        return DataError(
            "a Git LFS pointer, not an image", "fetch the real file with: git lfs pull"
        )
    if not data:
        return DataError("empty file")
    return UnknownFormatError(f"not an image: it starts with {data[:16]!r}")


def read_orientation(tiff: bytes) -> int:
    """Return the orientation in an EXIF block, or 1 if it has none.

    Pillow's EXIF parser would cost more than copying a whole photo.
    """
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (start,) = struct.unpack_from(order + "I", tiff, 4)
        (entries,) = struct.unpack_from(order + "H", tiff, start)
        for position in range(start + 2, start + 2 + 12 * entries, 12):
            tag, field_type = struct.unpack_from(order + "HH", tiff, position)
            if tag == _ORIENTATION_TAG:
                code = "I" if field_type == _LONG else "H"
                (value,) = struct.unpack_from(order + code, tiff, position + 8)
                return int(value) if value in TURNS else 1
    except struct.error:
        pass  # viewers ignore a broken EXIF block too
    return 1


def apply_orientation(pixels: Pixels, orientation: int) -> Pixels:
    """Return an upright view of pixels that have this EXIF orientation."""
    transpose, mirror, flip = TURNS[orientation]
    if transpose:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if flip else 1, :: -1 if mirror else 1]
