"""EXIF orientation: reading the tag, and applying it."""

import struct

from tfrecipes.imaging.formats import Pixels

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
