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

def resize(
    plane: bytes, old: tuple[int, int], new: tuple[int, int], filter: int, portable: bool, /
) -> bytes:
    """The resampler by itself, so that it can be compared with others."""
