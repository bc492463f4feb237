"""Reads the header of an image in any format."""

from tfrecipes.base.errors import DataError
from tfrecipes.base.limits import limits
from tfrecipes.imaging import jpeg, png
from tfrecipes.imaging.formats import Header, format_of


def probe(data: bytes) -> Header:
    kind = format_of(data)
    if kind == "jpeg":
        header = jpeg.read_header(data)
    elif kind == "png":
        header = png.read_header(data)
    elif kind in ("heic", "jxl"):
        raise DataError(f"a {kind.upper()} image, which no codec reads", "export it as JPEG or PNG")
    elif kind:
        from tfrecipes.imaging import pillow

        header = pillow.read_header(data, kind)
    elif data.startswith(b"version https://git-lfs"):
        raise DataError("a Git LFS pointer, not an image", "fetch the real file with: git lfs pull")
    else:
        raise DataError(f"not an image: it starts with {data[:16]!r}" if data else "empty file")
    check_size(header.height, header.width)
    return header


def check_size(height: int, width: int) -> None:
    if height < 1 or width < 1:
        raise DataError(f"the image is {width}×{height} pixels")
    if height * width > limits.get().pixels:
        raise DataError(
            f"the image is {width:,}×{height:,}, over the limit of {limits.get().pixels:,} pixels",
            "if it is sound, raise max_pixels",
        )
