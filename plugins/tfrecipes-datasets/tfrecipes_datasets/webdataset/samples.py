"""Tells tars of samples from archives of folders, and parses the members of a foreign sample."""

import contextlib
import gzip
import json
import posixpath
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import islice, takewhile
from typing import Any, Literal

from tfrecipes import DataError, File
from tfrecipes.containers import ForeignRow, check_record_size
from tfrecipes_datasets.webdataset.tars import read_link, samples_in

_UNREADABLE = (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile)
_PROBED_SAMPLES, _PROBED_BYTES = 500, 2**24
_PADDED_NUMBER = re.compile(r"(^|[-_.])0\d\d+[-_.]")


@contextlib.contextmanager
def _until_damage(file: File) -> Iterator[tarfile.TarFile]:
    """Open a plain or gzipped tar, and end the block quietly at any damage."""
    with contextlib.suppress(*_UNREADABLE), file.open() as stream:
        try:
            archive = tarfile.open(fileobj=stream)  # noqa: SIM115
        except _UNREADABLE:
            archive = []  # type: ignore[assignment]
        yield archive


def classify_tars(files: Sequence[File]) -> Literal["samples", "files", "either"]:
    """Return whether tars hold samples or an archived folder. Class folders can be either.

    They hold samples if most of their first members share a name with another, or if they are
    numbered shards of images alone.
    """
    members = _first_members(files[0])
    if not members and files[0].read(0, 12) == b"version http":  # for the Git LFS hint
        return "samples"
    member_counts = Counter(key for key, _ in members)
    folders = {posixpath.dirname(key) for key in member_counts}
    is_grouped = 2 * sum(count > 1 for count in member_counts.values()) > len(member_counts)
    names = [re.split(r"(\d+)", file.name) for file in files[:2]]
    changes = [pair for pair in zip(names[0], names[-1], strict=False) if pair[0] != pair[1]]
    is_series = len(changes) == 1 and all(map(str.isdigit, changes[0]))
    is_counted = is_series and abs(int(changes[0][0]) - int(changes[0][1])) == 1
    is_shard = is_counted or bool(_PADDED_NUMBER.search(files[0].name))
    if not is_grouped:
        is_flat = len(folders) == 1 and (folders == {""} or len(files) > 1)
        return (
            "samples"
            if is_shard and (is_flat or not members or _has_folder_per_sample(members))
            else "files"
        )
    has_labels = label_key([extension for _, extension in members])
    return "samples" if has_labels or is_shard or len(folders) == 1 else "either"


def _has_folder_per_sample(members: list[tuple[str, str]]) -> bool:
    """Return whether the folders hold the same few words, as `1/image.jpg` and `1/mask.png` do."""
    names = Counter(posixpath.basename(key) for key, _ in set(members))
    folders = {posixpath.dirname(key) for key, _ in members}
    common = [name for name in names if 2 * names[name] > len(folders) > 1 and name[0].isalpha()]
    return len(common) > 1 and 2 * len(common) > len(names)


@lru_cache(16)
def _first_members(file: File) -> list[tuple[str, str]]:
    """Return the key and the extension of a tar's first members."""
    members: list[tuple[str, str]] = []
    with _until_damage(file) as archive:
        limit = _PROBED_BYTES // 16 if file.is_remote else _PROBED_BYTES
        first = takewhile(lambda info: info.offset < limit or len(members) < 8, archive)
        for key, run in islice(samples_in(first), _PROBED_SAMPLES):
            members += [(key, member.extension) for member in run]
    return members


def rows_in(file: File, most: int | None = None) -> Iterator[ForeignRow]:
    """Yield a tar's valid samples up to any damage. Errors are reported when they are converted."""
    _check_keys(file)
    with _until_damage(file) as archive:
        for key, members in islice(samples_in(archive), most):
            with contextlib.suppress(DataError):
                check_record_size(sum(member.size for member in members))
                parts = []
                for member in members:
                    if member.is_link:
                        data = read_link(file.inflated(), member)
                    else:
                        archive.fileobj.seek(member.offset)
                        data = archive.fileobj.read(member.size)
                    parts.append((member.extension, data))
                yield row_of(key, parts)


def _check_keys(file: File) -> None:
    """Raise if grouping the members by their names would split samples, or join unrelated ones."""
    members = _first_members(file)
    if len({key for key, _ in members}) == len(members) and _has_folder_per_sample(members):
        hint = "reader=pattern reads such folders, and `tfrecipes init` drafts its settings"
        raise DataError(f"{file.path}: each sample is a folder, which is no WebDataset", hint)
    counts = Counter(extension for _, extension in members)
    rare = [extension for extension, count in counts.items() if count == 1 and "." in extension]
    if len({key for key, _ in members}) > 1 and 2 * len(rare) > len(members):
        raise DataError(
            f"{file.path}: a sample's name ends at its first dot, so {rare[0]} is an extension",
            "unpack the tars and convert the folder, or take the dots out of the names",
        )


def label_key(extensions: Collection[str]) -> Any:
    """Return the extension of the label: `cls`, or else the first such as `output.cls`, or None."""
    return (
        "cls" if "cls" in extensions else next((e for e in extensions if e.endswith(".cls")), None)
    )


def row_of(key: str, members: list[tuple[str, bytes]]) -> ForeignRow:
    """Return a sample's members by extension, with its label and its `.json` parsed."""
    values: dict[str, Any] = dict(members)
    if len(values) < len(members):
        raise DataError("two of its members have the same name")
    if label := label_key(values):
        values[label] = parse_label(values[label])
    if "json" in values:
        try:
            values["json"] = json.loads(values["json"])
        except (ValueError, RecursionError) as error:
            raise DataError(f"its .json member is not JSON: {error}") from None
    return ForeignRow(key, values)


def with_all_json(row: ForeignRow) -> ForeignRow:
    """Return the row with members such as `.camera.json` parsed too, if they are valid."""
    for extension in (name for name in row.values if name.endswith(".json")):
        with contextlib.suppress(ValueError, RecursionError):
            row.values[extension] = json.loads(row.values[extension])
    return row


def parse_label(data: bytes) -> int:
    try:
        return int(data)
    except ValueError:
        raise DataError(f"its .cls member holds {data[:20]!r}, not a class number") from None
