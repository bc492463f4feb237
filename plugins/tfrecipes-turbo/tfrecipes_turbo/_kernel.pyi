def transcode(
    data: bytes,
    reduce: int,
    box: tuple[float, float, float, float],
    size: tuple[int, int],
    filter: int,
    quality: int,
    subsample: bool,
    optimize: bool,
    tables: bytes,
    /,
) -> bytes | None:
    """See kernel/transcode.h."""

def decode_crop(
    data: bytes, corner: tuple[int, int], size: tuple[int, int], channels: int, /
) -> bytearray | None:
    """See kernel/crop.h."""

def resize(
    plane: bytes, old: tuple[int, int], new: tuple[int, int], filter: int, portable: bool, /
) -> bytes:
    """The resampler by itself, so that it can be compared with others."""
