"""What is known about image formats without reading any pixels."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextvars import ContextVar
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.errors import DataError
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


class Header(NamedTuple):
    """What an image says about itself."""

    format: str  # jpeg, png, webp, avif, gif, bmp, tiff, heic, jpeg2000, ppm, raw or a codec's own
    height: int
    width: int
    channels: int  # once decoded: a palette counts as RGB or RGBA, and CMYK as RGB
    dtype: str = "uint8"
    orientation: int = 1  # as EXIF numbers them
    lossless: bool = True
    frames: int = 1
    quirk: str = ""  # why decoders disagree about it, such as "CMYK" or "palette"
    extra_bands: int = 0  # the last channels, which are neither colour nor alpha
    profile: bytes = b""  # its embedded ICC colour profile

    @property
    def decoded_bytes(self) -> int:
        return self.height * self.width * self.channels * np.dtype(self.dtype).itemsize


class Encoding(NamedTuple):
    """How a codec is asked to store pixels."""

    format: str
    quality: int = 95
    chroma: str = "420"
    png_level: int = 1
    # Only a codec that names these in its `jpeg_options` is given anything but their defaults.
    jpeg_optimize: bool = False
    jpeg_tables: tuple[list[int], list[int]] | None = None  # luma and chroma, in place of quality


class AddedFormats(NamedTuple):
    """The formats that the running job's codec brings with it."""

    signatures: Mapping[str, bytes] = {}  # by name, a pattern for the first `HEAD` bytes
    suffixes: tuple[str, ...] = ()
    read_header: Callable[[bytes], Header] | None = None


added_formats: ContextVar[AddedFormats] = ContextVar("added_formats", default=AddedFormats())  # noqa: B039 (immutable)


class _Suffixes(Set[str]):
    def __contains__(self, ending: object) -> bool:
        return ending in IMAGE_EXTENSIONS or ending in added_formats.get().suffixes

    def __iter__(self) -> Iterator[str]:
        return iter(IMAGE_EXTENSIONS.union(added_formats.get().suffixes))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @classmethod
    def _from_iterable(cls, endings: Any) -> frozenset[Any]:
        return frozenset(endings)


# How the names of image files end, those of the running job's added formats included.
SUFFIXES: Set[str] = _Suffixes()


def format_of(data: bytes) -> str | None:
    """The format that the first `HEAD` bytes announce."""
    for name, signature in added_formats.get().signatures.items():
        if re.match(signature, data[:HEAD], re.DOTALL):
            return name
    match = _MAGIC.match(data)
    return match.lastgroup if match else None


def canonical(spelling: str) -> str:
    """`jpeg` for `JPG`, and so on."""
    name = spelling.lower().lstrip(".").removeprefix("image/")
    return SPELLINGS.get(name, name)


HEAD = 512  # bytes from the start of a file that tell its format

_KINDS = {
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


def foreign_kind(head: bytes) -> str:
    """Such as "a DICOM image", from the first `HEAD` bytes. Empty if it is none that is known."""
    head = head[:HEAD]
    return next((kind for kind, magic in _KINDS.items() if re.match(magic, head, re.DOTALL)), "")


def unsupported_format_error(kind: str) -> DataError:
    hint = "export it as JPEG, PNG or TIFF, or choose a codec plugin that adds its format"
    return DataError(f"{kind}, which the codec cannot read", hint)


def refuse_foreign(files: Iterable[File]) -> None:
    """For an input in which no image was found: says so if its first files are of a known kind."""
    for file in islice(files, 20):
        if file.size and (kind := foreign_kind(file.read(0, HEAD))):
            error = unsupported_format_error(kind)
            raise DataError(f"{paths.shown(file.path)}: {error.message}", error.hint)


def not_an_image_error(data: bytes) -> DataError:
    """For bytes that are in no readable format."""
    if kind := foreign_kind(data):
        return unsupported_format_error(kind)
    if data.startswith(b"version https://git-lfs"):
        return DataError(
            "a Git LFS pointer, not an image", "fetch the real file with: git lfs pull"
        )
    return DataError(f"not an image: it starts with {data[:16]!r}" if data else "empty file")


_ORIENTATION_TAG = 0x0112
# What makes each orientation upright: transpose first, then flip left-right, then top-bottom.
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


def orientation_in(tiff: bytes) -> int:
    """Read by hand, since Pillow's EXIF parser costs more than copying a whole photo."""
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (start,) = struct.unpack_from(order + "I", tiff, 4)
        (entries,) = struct.unpack_from(order + "H", tiff, start)
        for position in range(start + 2, start + 2 + 12 * entries, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, position)
            if tag == _ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + "HI"[kind == 4], tiff, position + 8)
                return int(value) if value in TURNS else 1
    except struct.error:
        pass  # viewers ignore a broken EXIF block too
    return 1


def turn(pixels: Pixels, orientation: int) -> Pixels:
    transpose, mirror, flip = TURNS[orientation]
    if transpose:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if flip else 1, :: -1 if mirror else 1]
