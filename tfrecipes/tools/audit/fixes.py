"""Suggests a command for each finding of an audit. Each writes a new dataset beside the input."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from tfrecipes.base.text import as_override, is_plain_text, job_command
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.tools.audit.boxes import DUPLICATE_IOU
from tfrecipes.tools.audit.report import Audit, Fix


def suggest_fixes(
    audit: Audit,
    source: Input,
    settings: Sequence[str],
    *,
    class_numbers: Mapping[str, int],
    has_imageless: bool,
    is_incomplete: bool,
) -> Iterator[Fix]:
    """Yield a command for each kind of finding. Each repeats the key=value `settings`."""
    skip = ["on_error=skip"] if audit.unreadable or is_incomplete else []

    def fix(finding: str, purpose: str, suffix: str, *words: str) -> Fix:
        output = _unused_folder(source, suffix)
        return Fix(finding, purpose, job_command(source.given, output, [*settings, *words, *skip]))

    if audit.unreadable:
        # A job with no transform would copy the records that hold no image.
        reading = ["transforms=[filter]"] if has_imageless else []
        yield fix("unreadable", "leave out what cannot be read", "readable", *reading)
    has_classes = any(audit.classes.values())  # regression targets may conflict too
    if has_classes and any(sample.label for group in audit.conflicts for sample in group):
        purpose = "correct labels, once fixes.csv lists the wrong ones under the header name,class"
        words = "transforms=[relabel]", "relabel.table=fixes.csv"
        yield fix("conflicts", purpose, "relabelled", *words)
    if audit.duplicates:
        purpose = "keep one copy of each image" + (", which ends the leaks" if audit.leaks else "")
        yield fix("duplicates", purpose, "deduped", "transforms=[dedupe]", "dedupe.near=true")
    if audit.blank:
        words = "transforms=[filter]", "filter.drop_blank=true"
        yield fix("blank", "drop the blank images", "no-blanks", *words)
    if audit.tiny:
        words = "transforms=[filter]", f"filter.min_size={audit.tiny_below}"
        yield fix("tiny", "drop the tiny images", "no-tiny", *words)
    if audit.duplicate_boxes:
        words = "transforms=[filter]", f"filter.max_box_iou={DUPLICATE_IOU}"
        yield fix("duplicate_boxes", "keep one of each duplicated box", "single-boxes", *words)
    if audit.tiny_boxes:
        words = "transforms=[filter]", f"filter.min_box_size={audit.tiny_boxes_below}"
        yield fix("tiny_boxes", "remove the tiny boxes", "no-tiny-boxes", *words)
    if audit.empty:
        purpose = "drop the images with no objects, unless they are meant as background"
        if unannotated := [split for split in audit.samples if split not in audit.objects]:
            purpose += f" (this also drops all of {', '.join(unannotated)})"
        yield fix("empty", purpose, "no-empty", "transforms=[filter]", "filter.drop_empty=true")
    if merges := _merges(audit, class_numbers):
        words = "transforms=[relabel]", f"relabel.classes={as_override(merges)}"
        yield fix("typos", "merge each likely typo into its class", "merged", *words)
    # A split may lack a class only because it is spelt otherwise there. Such a class is kept.
    suspects = {name for typo in audit.typos for name in (typo.name, typo.resembles)}
    if set().union(*audit.missing.values()) - suspects:
        labelled = [set(counts) for counts in audit.classes.values() if counts]
        common = sorted(set.intersection(*labelled) | suspects)
        if shares := _split_shares(audit):
            purpose = "give each split every class, by moving samples between the splits"
            yield fix("missing", purpose, "resplit", f"splits={{{shares}}}")
        elif common:
            words = "transforms=[select]", f"select.classes={as_override(common)}"
            yield fix("missing", "keep the classes that every split has", "common", *words)


def _merges(audit: Audit, class_numbers: Mapping[str, int]) -> dict[str | int, str]:
    """Return `relabel.classes` for the likely typos. A name that is no key goes by its number."""
    merges: dict[str | int, str] = {}
    names = set().union(*audit.classes.values())
    for typo in (typo for typo in audit.typos if typo.is_likely):
        number = class_numbers.get(typo.name)
        if is_plain_text(typo.name):  # Hydra takes no quotes around a key
            merges[typo.name] = typo.resembles
        elif number is not None and str(number) not in names:
            merges[number] = typo.resembles
    return merges


def _split_shares(audit: Audit) -> str | None:
    """Return a `splits=` value that keeps today's proportions, or None if a class is too rare."""
    sizes = {s: n for s, n in audit.samples.items() if s == "train" or s in audit.missing}
    if any(sum(audit.classes[split].values()) != size for split, size in sizes.items()):
        return None  # only one class for each image lets the splits be divided exactly
    names = set().union(*audit.classes.values())
    rarest = min(sum(audit.classes[split].get(name, 0) for split in sizes) for name in names)
    thousandths = {split: 1000 * size // sum(sizes.values()) for split, size in sizes.items()}
    thousandths[max(sizes, key=sizes.__getitem__)] += 1000 - sum(thousandths.values())
    if rarest * min(thousandths.values()) < 1000:
        return None
    return ",".join(f"{split}:{share / 1000:g}" for split, share in thousandths.items())


def _unused_folder(source: Input, suffix: str) -> str:
    """Return a name for a new folder beside the input."""
    root = source.root
    if paths.is_url(root):
        stem = paths.name(root)
    elif root not in source.folders and paths.is_within(os.getcwd(), root):
        stem = "records"  # beside the inputs, which lie in the working directory
    else:
        stem = paths.shown(root)
    names = (f"{stem}-{suffix}{number if number > 1 else ''}" for number in count(1))
    return next(name for name in names if not os.path.lexists(name))
