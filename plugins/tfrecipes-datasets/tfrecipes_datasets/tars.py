"""The samples of a WebDataset tar: runs of members that share a name up to its first dot."""

import tarfile
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

_IMAGES = {"jpg", "jpeg", "png", "webp", "avif", "gif", "bmp", "tif", "tiff", "jp2", "ppm", "pgm"}


class Member(NamedTuple):
    ending: str  # all that follows the first dot, such as "jpg" or "seg.png"
    offset: int
    size: int


def is_image(ending: str) -> bool:
    return ending.rpartition(".")[2] in _IMAGES


def samples_in(archive: Iterable[tarfile.TarInfo]) -> Iterator[tuple[str, list[Member]]]:
    for key, run in groupby(_members(archive), lambda pair: pair[0]):
        yield key, [member for _, member in run]


def _members(archive: Iterable[tarfile.TarInfo]) -> Iterator[tuple[str, Member]]:
    for info in archive:
        path = info.name.removeprefix("./")
        folder, slash, name = path.rpartition("/")
        stem, _, ending = name.partition(".")
        top = path.partition("/")[0]
        is_metadata = top.startswith("__") and top.endswith("__")  # the format reserves these
        if (info.isfile() or info.islnk() or info.issym()) and stem and ending and not is_metadata:
            yield folder + slash + stem, Member(ending.lower(), info.offset_data, info.size)
