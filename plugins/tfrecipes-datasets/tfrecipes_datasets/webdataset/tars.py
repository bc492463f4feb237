"""Finds the samples of a WebDataset tar: runs of members that share a name up to its first dot."""

import os
import tarfile
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import BinaryIO, NamedTuple

from tfrecipes import DataError, File, Input
from tfrecipes.containers import check_record_size, resolve_tar_links

BLOCK = tarfile.BLOCKSIZE
# The first member of our own tars. The format reserves such names, so its readers skip it.
FIELDS_MEMBER = "__tfrecipes__"

_MAX_PADDING = 2**21  # more zeros than any blocking factor leaves: a download that stopped


class Member(NamedTuple):
    """One file of a sample."""

    extension: str  # all that follows the first dot, such as "jpg" or "seg.png"
    offset: int
    size: int
    start: int  # of its header
    link: str  # the header's link name, which holds a checksum in our own tars
    is_link: bool

    @property
    def end(self) -> int:
        return self.offset + padded(self.size)


class TarSpan(NamedTuple):
    """A byte range of a tar: one sample's members or, if `fault` is set, a damaged region."""

    key: str
    members: list[Member]
    start: int
    end: int
    fault: str = ""


def padded(size: int) -> int:
    """Return a size rounded up to whole tar blocks."""
    return size + -size % BLOCK


def tars_in(source: Input) -> list[File]:
    """Return the input's tars, plain or gzipped."""
    if source.suffixes.keys().isdisjoint((".tar", ".gz", ".tgz")):  # spares a pass over the files
        return []
    return [f for f in source.files if f.name.lower().endswith((".tar", ".tar.gz", ".tgz"))]


def is_tfrecipes_shard(file: File) -> bool:
    """Return whether tfrecipes wrote a tar."""
    return file.read(0, len(FIELDS_MEMBER) + 1) == f"{FIELDS_MEMBER}\0".encode()


def samples_in(archive: Iterable[tarfile.TarInfo]) -> Iterator[tuple[str, list[Member]]]:
    """Yield the key and the members of each sample."""
    for key, run in groupby(_members(archive), lambda pair: pair[0]):
        yield key, [member for _, member in run]


def _members(archive: Iterable[tarfile.TarInfo]) -> Iterator[tuple[str, Member]]:
    """Yield each member that belongs to a sample, with the sample's key."""
    for info in archive:
        path = info.name.removeprefix("./")
        folder, slash, name = path.rpartition("/")
        stem, _, extension = name.partition(".")
        top = path.partition("/")[0]
        is_metadata = top.startswith("__") and top.endswith("__")  # the format reserves these
        if (
            (info.isfile() or info.islnk() or info.issym())
            and stem
            and extension
            and not is_metadata
        ):
            place = info.offset_data, info.size, info.offset
            member = Member(extension.lower(), *place, info.linkname, is_link=not info.isfile())
            yield folder + slash + stem, member


def data_span(file: File, member: Member, base: int = 0) -> tuple[int, int] | None:
    """Return the offset and the size of a member's data, or of its target's if it is a link.

    Returns None if that is no file in the tar. `base` is where the member's offsets count from.
    """
    if member.is_link:
        return _link_spans(file).get(base + member.start)
    return base + member.offset, member.size


def read_link(file: File, member: Member, base: int = 0) -> bytes:
    """Return the data of a link's target, or raise `DataError`. `base` is as for `data_span`."""
    if (span := data_span(file, member, base)) is None:
        raise broken_link_error(member.extension)
    check_record_size(span[1])
    return file.read(*span)


def broken_link_error(extension: str) -> DataError:
    """Return the error for a member that is a link without a target."""
    hint = "pack it again with `tar --dereference`, which stores the files that links lead to"
    return DataError(f"its .{extension} member links to no file in the tar", hint)


@lru_cache(1024)
def _link_spans(file: File) -> dict[int, tuple[int, int]]:
    """Return the offset and the size of each link's target, by the offset of the link's header."""
    with file.open() as stream:
        targets = resolve_tar_links(_headers(stream, []))
    return {start: (one.offset_data, one.size) for start, one in targets.items() if one.isfile()}


def scan(stream: BinaryIO) -> list[TarSpan]:
    """Return a tar's samples and damaged regions. A sample next to damage counts as damaged."""
    gaps: list[TarSpan] = []
    samples = samples_in(_headers(stream, gaps))
    spans = [TarSpan(key, members, members[0].start, members[-1].end) for key, members in samples]
    if not gaps:
        return spans
    joined: list[TarSpan] = []
    for span in sorted(spans + gaps, key=lambda span: span.start):
        last = joined[-1] if joined else None
        # Damage absorbs only its direct neighbours: the sample after an absorbed one is intact.
        if last and last.end >= span.start and (span.fault or (last.fault and not last.members)):
            members = span.members if span.end > last.end else []
            joined[-1] = TarSpan(
                "", members, last.start, max(last.end, span.end), last.fault or span.fault
            )
        else:
            joined.append(span)
    return joined


def _headers(stream: BinaryIO, gaps: list[TarSpan]) -> Iterator[tarfile.TarInfo]:
    """Yield each member's header, skipping damaged regions and appending them to `gaps`."""
    size, start, end = stream.seek(0, os.SEEK_END), 0, 0
    while stream.seek(start) < size:
        try:
            with tarfile.open(fileobj=stream, mode="r:", ignore_zeros=True) as archive:
                for info in archive:
                    # A global header, as `git archive` writes, is no member.
                    if info.offset > end and not (end == 0 and archive.pax_headers):
                        gaps.append(TarSpan("", [], end, info.offset, f"no header at byte {end:,}"))
                    end = archive.offset
                    yield info
            break
        except tarfile.TarError:  # tarfile stops at damage that follows an extended header
            start = max(start + BLOCK, padded(stream.tell()))
    stream.seek(end)
    rest = stream.read(_MAX_PADDING + 1)
    if len(rest) > _MAX_PADDING or rest[:BLOCK] != bytes(BLOCK):
        offset = min(end, size)
        gaps.append(TarSpan("", [], offset, size, f"it breaks off at byte {offset:,}"))
