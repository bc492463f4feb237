"""Every file of an input is used, or is clutter, or is named."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.hash_set import HashSet
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, some
from tfrecipes.engine.job import Job
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input

_PROSE = re.compile(r"(readme|licen[cs]e|copying|notice|changelog)([._-].*)?|.*\.md", re.IGNORECASE)


def account_for(job: Job, source: Input, used: HashSet, also: Iterable[str]) -> None:
    """`used` has the path of each file that holds samples. `also` has further paths."""
    used.update(also)
    is_used = used.contains_hashes(source.files.hashes)
    # A plugin may open a file in ways that are not seen here, so its inputs get a warning at most.
    if len(source.given) > 1 and job.reader.is_built_in:
        _refuse_unread(job, source, (file.path for file in compress(source.files, is_used)))
    files = (source.files[position] for position in np.flatnonzero(~is_used).tolist())
    unused = [f.path for f in files if not _PROSE.fullmatch(f.name) and [f.path] != source.paths]
    if job.settings.on_error == "fail":
        _refuse_broken_links(source, unused)
    if unused:
        names = [path.removeprefix(source.root).lstrip("/") for path in unused]
        note(
            f"{count(len(unused), 'file')} passed over by {job.reader.name}: {some(_kinds(names))}"
        )


def _refuse_unread(job: Job, source: Input, used: Iterable[str]) -> None:
    reached: set[str] = set()
    named = set(source.paths)
    for path in used:
        reached |= {path} & named
        while (path := paths.parent(path)) not in reached and path.startswith(source.root):
            reached.add(path)
    for given, found in source.matches.items():
        if reached.isdisjoint(found):
            raise DataError(
                f"{given}: reader={job.reader.name} reads the other inputs, but nothing of this",
                "convert each kind of input by itself, then join them with +recipe=merge",
            )


def _refuse_broken_links(source: Input, unused: Sequence[str]) -> None:
    """One that has no ending may have been a folder of any size."""
    for path in sorted(set(source.files.broken).intersection(unused)):
        if not paths.suffix(path):
            hint = "mend or remove the link; or add on_error=skip to go on without it"
            raise DataError(f"{paths.shown(path)}: the link is broken", hint)


def _kinds(names: Sequence[str]) -> Iterator[str]:
    """One name for each folder and ending, so that a heap of one kind hides no other."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name in names:
        top = name.partition("/")[0] if "/" in name else ""
        groups.setdefault((top, paths.suffix(name)), []).append(name)
    for first, *rest in groups.values():
        yield from [first, *rest] if len(rest) < 2 else [f"{first} and {len(rest):,} like it"]
