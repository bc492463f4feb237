"""The command that mends each finding. Each writes a new dataset beside the input."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import count

from tfrecipes.base.text import redact
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.tools.audit.result import Findings, Mend


def mends(
    found: Findings, source: Input, settings: Sequence[str], imageless: bool
) -> Iterator[Mend]:
    """`settings` say how the input is read, in the command line's words."""
    given = source.given[0] if len(source.given) == 1 else _list(source.given)
    skip = ["on_error=skip"] if found.unreadable else []

    def mend(finding: str, purpose: str, suffix: str, *words: str) -> Mend:
        output = _free_folder(source, suffix)
        parts = ["tfrecipes", f"input={redact(given)}", f"output={output}", *settings, *words]
        return Mend(finding, purpose, shlex.join([*parts, *skip]))

    if found.unreadable:
        # A job with no transform would copy the records that hold no image.
        looking = ["transforms=[filter]"] if imageless else []
        yield mend("unreadable", "leave out what cannot be read", "readable", *looking)
    if any(member.label for group in found.conflicts for member in group):
        purpose = "correct labels, once fixes.csv lists the wrong ones under the header name,class"
        words = "transforms=[relabel]", "relabel.table=fixes.csv"
        yield mend("conflicts", purpose, "relabelled", *words)
    if found.duplicates:
        purpose = "keep one copy of each picture" + ", which ends the leaks" * bool(found.leaks)
        yield mend("duplicates", purpose, "deduped", "transforms=[dedupe]", "dedupe.near=true")
    if found.blank:
        words = "transforms=[filter]", "filter.drop_blank=true"
        yield mend("blank", "drop the blank images", "no-blanks", *words)
    if found.tiny:
        words = "transforms=[filter]", f"filter.min_size={found.tiny_below}"
        yield mend("tiny", "drop the tiny images", "no-tiny", *words)
    if found.missing:
        labelled = [set(counts) for counts in found.classes.values() if counts]
        common = sorted(set.intersection(*labelled))
        if shares := _shares(found):
            purpose = "give each split every class, by moving samples between the splits"
            yield mend("missing", purpose, "resplit", f"splits={{{shares}}}")
        elif common:
            words = "transforms=[select]", f"select.classes={_list(common)}"
            yield mend("missing", "keep the classes that every split has", "common", *words)


def _shares(found: Findings) -> str | None:
    """Those that train and the lacking splits have now, if that gives each of them every class."""
    sizes = {s: n for s, n in found.samples.items() if s == "train" or s in found.missing}
    if any(sum(found.classes[split].values()) != size for split, size in sizes.items()):
        return None  # splits are divided by the labels of whole images
    names = set().union(*found.classes.values())
    rarest = min(sum(found.classes[split].get(name, 0) for split in sizes) for name in names)
    thousandths = {split: 1000 * size // sum(sizes.values()) for split, size in sizes.items()}
    thousandths[max(sizes, key=sizes.__getitem__)] += 1000 - sum(thousandths.values())
    if rarest * min(thousandths.values()) < 1000:
        return None
    return ",".join(f"{split}:{share / 1000:g}" for split, share in thousandths.items())


def _list(words: Sequence[str]) -> str:
    """In Hydra's grammar, where a bare word might be read as a number, null or a function."""

    def quoted(word: str) -> str:
        if re.fullmatch(r"(?!(null|true|false|inf|nan)$)[a-z][\w/.-]*", word, re.I | re.ASCII):
            return word
        escaped = re.sub(r'(\\*)("|$)', lambda m: m[1] * 2 + m[2].replace('"', '\\"'), word)
        return '"' + escaped.replace("${", "\\${") + '"'

    return f"[{','.join(map(quoted, words))}]"


def _free_folder(source: Input, suffix: str) -> str:
    root = source.root
    if paths.is_url(root):
        stem = paths.name(root)
    elif root not in source.folders and paths.is_within(os.getcwd(), root):
        stem = "records"  # beside the inputs, which lie in the working directory
    else:
        stem = paths.shown(root)
    names = (f"{stem}-{suffix}{number if number > 1 else ''}" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
