"""The result of an audit, and how it shows itself as text, HTML and JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tfrecipes.base.text import count, first_few, printable, table
from tfrecipes.tools import markup
from tfrecipes.tools.audit.typos import Typo
from tfrecipes.tools.markup import text
from tfrecipes.tools.scan import Unreadable

# The most groups in a section, samples in a group and classes that are shown.
_TEXT_GROUPS, _TEXT_SAMPLES, _TEXT_CLASSES = 5, 4, 20
_PAGE_GROUPS, _PAGE_SAMPLES = 60, 8
_BOX_FINDINGS = "duplicate_boxes", "tiny_boxes", "empty"
# Boxes need more space than a comparison of whole images does.
_BOX_STYLE = ".tfr figure, .tfr figure img { width: 256px } .tfr figure img { height: 256px }"


@dataclass(frozen=True, slots=True)
class AuditedSample:
    """The name, split, label and size of a sample that an audit reports.

    Attributes:
        name: Its file name, or else its place in the input.
        split: The split that it lies in.
        label: The name of its class, or its number where classes have no names.
        size: The height and width of its image.
        position: Its number among the readable samples, which is unique where names are not.
        boxes: In a finding about boxes, the numbers of the faulty ones, from 0.
    """

    name: str
    split: str
    label: str | None
    size: tuple[int, int]
    position: int = field(repr=False)
    boxes: tuple[int, ...] = ()

    def as_json(self) -> dict[str, Any]:
        """Return its name, split and label, and any faulty boxes."""
        boxes = {"boxes": list(self.boxes)} if self.boxes else {}
        return {"name": self.name, "split": self.split, "label": self.label, **boxes}


# Copies of one image. The first is the one that dedupe.near keeps.
Group: TypeAlias = tuple[AuditedSample, ...]


class Fix(NamedTuple):
    """A shell command that writes a copy of the dataset without one kind of finding."""

    finding: str  # the attribute of the audit that it is for
    purpose: str
    command: str


@dataclass(frozen=True, repr=False)
class Audit:
    """The result of `tfrecipes.audit`. It prints as a report, with images in a notebook.

    Attributes:
        source: The input, as it was given.
        samples: The number of readable samples in each split.
        classes: By split and class name, the number of images, or else of objects.
        missing: By split, the classes that only other splits have.
        duplicates: Groups of copies of one image: leaks first, then conflicts, then the rest.
            The first sample of a group is the one that `dedupe.near=true` keeps.
        exact: The groups whose images all have the same bytes.
        leaks: The groups that lie in several splits.
        conflicts: The groups whose classes disagree.
        blank: The samples whose image shows nothing.
        tiny: The samples whose shorter side is under `tiny_below` pixels.
        tiny_below: That limit, which is lower in a dataset of small images.
        unreadable: The samples that could not be read.
        mends: A command that fixes each kind of finding.
        thumbnails: JPEGs of the samples on the page, by position.
        objects: The number of boxes in each split that has any.
        duplicate_boxes: The samples in which a box repeats an earlier one of its class.
        tiny_boxes: The samples with a box whose shorter side is under `tiny_boxes_below` pixels.
        tiny_boxes_below: That limit, which is lower in a dataset of small boxes.
        empty: The samples with no objects, in the splits where others have some.
        typos: Class names that resemble a more common one, as (name, resembles, is_likely).
        typo_samples: A few samples with each of those names.
    """

    source: str
    samples: Mapping[str, int]
    classes: Mapping[str, Mapping[str, int]]
    missing: Mapping[str, Sequence[str]]
    duplicates: Sequence[Group]
    exact: Sequence[Group]
    leaks: Sequence[Group]
    conflicts: Sequence[Group]
    blank: Sequence[AuditedSample]
    tiny: Sequence[AuditedSample]
    tiny_below: int
    unreadable: Sequence[Unreadable]
    mends: Sequence[Fix] = ()
    thumbnails: Mapping[int, bytes] = field(default_factory=dict)
    objects: Mapping[str, int] = field(default_factory=dict)
    duplicate_boxes: Sequence[AuditedSample] = ()
    tiny_boxes: Sequence[AuditedSample] = ()
    tiny_boxes_below: int = 0
    empty: Sequence[AuditedSample] = ()
    typos: Sequence[Typo] = ()
    typo_samples: Mapping[str, Group] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether every sample was read, and none has a copy in another split."""
        return not self.leaks and not self.unreadable

    def as_json(self) -> dict[str, Any]:
        """Return every finding, as `tfrecipes audit --json` prints them.

        `duplicates`, `leaks` and `conflicts` are lists of groups. A group is a list of
        `{name, split, label}`, with the copy to keep first. `label` is the class's name, its number
        as text, or null. A sample in `duplicate_boxes` or `tiny_boxes` also has `boxes`, the
        numbers of the faulty ones from 0. `typos` is a list of `{name, resembles, is_likely}`.
        """
        groups = {
            name: [[sample.as_json() for sample in group] for group in getattr(self, name)]
            for name in ("duplicates", "leaks", "conflicts")
        }
        samples = {
            name: [sample.as_json() for sample in getattr(self, name)]
            for name in ("blank", "tiny", *_BOX_FINDINGS)
        }
        return {
            "samples": self.samples,
            **groups,
            "classes": self.classes,
            "missing": self.missing,
            **samples,
            "typos": [typo._asdict() for typo in self.typos],
            "unreadable": [fault._asdict() for fault in self.unreadable],
            "mends": [fix._asdict() for fix in self.mends],
        }

    def as_page(self) -> str:
        """Return one HTML file that has no scripts, and loads nothing from elsewhere."""
        return markup.page(f"Audit of {self.source}", self._repr_html_())

    def __repr__(self) -> str:
        return "\n".join(map(printable, _text_lines(self)))

    def _repr_html_(self) -> str:
        return markup.fragment(list(_html_parts(self)), _BOX_STYLE if self.objects else "")


def _headline(audit: Audit) -> str:
    splits = ", ".join(f"{split} {samples:,}" for split, samples in audit.samples.items())
    return f"{count(sum(audit.samples.values()), 'sample')} ({splits})"


def _summary(audit: Audit) -> dict[str, str]:
    """Return a line for each kind of finding, by the name of its attribute."""
    redundant = sum(len(group) - 1 for group in audit.duplicates)
    leaked = sum(sample.split != group[0].split for group in audit.leaks for sample in group)
    exact, near = len(audit.exact), len(audit.duplicates) - len(audit.exact)
    likely = sum(typo.is_likely for typo in audit.typos)
    lines = {
        "duplicates": f"{count(len(audit.duplicates), 'group')} ({exact:,} exact, {near:,} near), "
        f"with {count(redundant, 'redundant sample')}",
        "leaks": f"{count(len(audit.leaks), 'group')} in several splits, "
        f"with {count(leaked, 'sample')} to drop",
        "conflicts": f"{count(len(audit.conflicts), 'group')} with differing labels",
        "blank": count(len(audit.blank), "image"),
        "tiny": f"{count(len(audit.tiny), 'image')} with a side under {audit.tiny_below} pixels",
        "duplicate_boxes": _count_boxes(audit.duplicate_boxes),
        "tiny_boxes": f"{_count_boxes(audit.tiny_boxes)}, "
        f"with a side under {count(audit.tiny_boxes_below, 'pixel')}",
        "empty": f"{count(len(audit.empty), 'image')} with no objects",
        "typos": f"{likely:,} likely, {len(audit.typos) - likely:,} to check",
        "missing": "; ".join(
            f"{s} has no {first_few(names)}" for s, names in audit.missing.items()
        ),
        "unreadable": count(len(audit.unreadable), "sample"),
    }
    return {
        name: line if getattr(audit, name) else "none"
        for name, line in lines.items()
        if audit.objects or name not in _BOX_FINDINGS
    }


def _count_boxes(samples: Sequence[AuditedSample]) -> str:
    return f"{count(sum(len(s.boxes) for s in samples), 'box')} in {count(len(samples), 'image')}"


def _describe_boxes(sample: AuditedSample) -> str:
    return f"{'box' if len(sample.boxes) == 1 else 'boxes'} {first_few(sample.boxes)}"


def _describe_typo(typo: Typo, audit: Audit) -> str:
    name, usual = (
        f'"{name}" ({sum(counts.get(name, 0) for counts in audit.classes.values()):,})'
        for name in (typo.name, typo.resembles)
    )
    if typo.is_likely:
        return f"{name} looks like a typo of {usual}"
    return f"{name} resembles {usual}, but may be a class of its own"


def _class_rows(audit: Audit) -> list[list[str]]:
    """Return the table of classes by split, with headings. The commonest class comes first."""
    splits = list(audit.classes.values())
    names = sorted(set().union(*splits), key=lambda n: (-sum(s.get(n, 0) for s in splits), n))
    rows = [[name, *(f"{counts.get(name, 0):,}" for counts in splits)] for name in names]
    return [["class", *audit.classes], *rows] if rows else []


def _sections(audit: Audit) -> dict[str, Sequence[Group]]:
    """Return the groups by heading. Each appears once, under its most serious finding."""
    leaks = len(audit.leaks)
    serious = len({group[0].position for group in (*audit.leaks, *audit.conflicts)})
    return {
        "Leaks between splits": audit.duplicates[:leaks],
        "Conflicting labels within a split": audit.duplicates[leaks:serious],
        "Other duplicates": audit.duplicates[serious:],
        "Blank images": [(sample,) for sample in audit.blank],
        "Tiny images": [(sample,) for sample in audit.tiny],
        "Duplicated boxes": [(sample,) for sample in audit.duplicate_boxes],
        "Tiny boxes": [(sample,) for sample in audit.tiny_boxes],
        "Images with no objects": [(sample,) for sample in audit.empty],
    }


def _text_lines(audit: Audit) -> Iterator[str]:
    yield f"{audit.source}: {_headline(audit)}"
    if rows := _class_rows(audit):
        if (omitted := len(rows) - 1 - _TEXT_CLASSES) > 1:
            ellipsis = [f"({omitted:,} more)", *("" for _ in audit.classes)]
            rows[1 + _TEXT_CLASSES // 2 : -_TEXT_CLASSES // 2] = [ellipsis]
        yield from ("", *table(rows, range(1, len(rows[0]))))
    yield from ("", *table(list(_summary(audit).items())))
    for heading, groups in _sections(audit).items():
        yield from _text_section(
            heading, list(map(_text_group, groups[:_TEXT_GROUPS])), len(groups)
        )
    # A command merges every likely typo, so none of them is cut from the list.
    shown = max(_TEXT_CLASSES, sum(typo.is_likely for typo in audit.typos))
    typos = [_describe_typo(typo, audit) for typo in audit.typos[:shown]]
    yield from _text_section("Similar class names", typos, len(audit.typos))
    faults = [": ".join(fault) for fault in audit.unreadable[:_TEXT_GROUPS]]
    yield from _text_section("Unreadable", faults, len(audit.unreadable))
    for fix in audit.mends:
        yield from ("", f"To {fix.purpose}:", f"  {fix.command}")


def _text_section(heading: str, lines: Sequence[str], total: int) -> Iterator[str]:
    if lines:
        yield from ("", f"{heading}:", *(f"  {line}" for line in lines))
    if total > len(lines):
        yield f"  and {total - len(lines):,} more, which --json lists"


def _text_group(group: Group) -> str:
    names = [
        f"{s.name} ({s.split})" if s.label is None else f"{s.name} ({s.split}, {s.label})"
        for s in group[:_TEXT_SAMPLES]
    ]
    if len(group) > len(names):
        names.append(f"{len(group) - len(names):,} more")
    return " = ".join(names) + (f": {_describe_boxes(group[0])}" if group[0].boxes else "")


def positions_on_page(audit: Audit) -> set[int]:
    """Return the positions of the samples that the HTML page shows."""
    typos = audit.typos[:_PAGE_GROUPS]
    examples = [[audit.typo_samples[t.name], audit.typo_samples[t.resembles]] for t in typos]
    return {
        sample.position
        for groups in (*_sections(audit).values(), *examples)
        for group in groups[:_PAGE_GROUPS]
        for sample in _samples_on_page(group)
    }


def _samples_on_page(group: Group) -> list[AuditedSample]:
    """Return the samples of a group to show, with each split and label covered first."""
    firsts = {(sample.split, sample.label): sample for sample in reversed(group)}
    return list(dict.fromkeys([group[0], *firsts.values(), *group[:_PAGE_SAMPLES]]))[:_PAGE_SAMPLES]


def _html_parts(audit: Audit) -> Iterator[str]:
    yield f"<h1>Audit of {text(audit.source)}</h1><p>{text(_headline(audit))}</p><ul>"
    yield from (f"<li><b>{name}</b>: {text(line)}</li>" for name, line in _summary(audit).items())
    yield "</ul>"
    for heading, groups in _sections(audit).items():
        if groups:
            yield f'<h2>{heading}</h2><div class="groups">'
            yield from (_html_group(group, audit.thumbnails) for group in groups[:_PAGE_GROUPS])
            yield "</div>" + _html_omitted(len(groups) - _PAGE_GROUPS)
    if audit.typos:
        yield "<h2>Similar class names</h2>"
        yield from (_html_typo(typo, audit) for typo in audit.typos[:_PAGE_GROUPS])
        yield _html_omitted(len(audit.typos) - _PAGE_GROUPS)
    if audit.unreadable:
        yield "<h2>Unreadable</h2>"
        yield markup.table([("where", "why"), *audit.unreadable[:_PAGE_GROUPS]])
        yield _html_omitted(len(audit.unreadable) - _PAGE_GROUPS)
    if rows := _class_rows(audit):
        yield "<h2>Classes</h2>" + markup.table(rows, range(1, len(rows[0])))
    if audit.mends:
        yield "<h2>What to do</h2>"
    yield from (f"<p>To {text(f.purpose)}:</p><pre>{text(f.command)}</pre>" for f in audit.mends)


def _html_figure(sample: AuditedSample, thumbnails: Mapping[int, bytes], remark: str) -> str:
    label = "" if sample.label is None else f" · {text(sample.label)}"
    height, width = sample.size
    details = filter(None, [f"{width}×{height}", sample.boxes and _describe_boxes(sample), remark])
    caption = [
        markup.element("b", sample.split) + label,
        text(sample.name),
        markup.element("span", " · ".join(map(str, details)), "faint"),
    ]
    return markup.figure(thumbnails.get(sample.position, b""), caption)


def _html_typo(typo: Typo, audit: Audit) -> str:
    groups = (
        "".join(_html_figure(sample, audit.thumbnails, name) for sample in audit.typo_samples[name])
        for name in (typo.name, typo.resembles)
    )
    figures = "".join(f'<div class="group">{group}</div>' for group in groups)
    return f'<p>{text(_describe_typo(typo, audit))}</p><div class="groups">{figures}</div>'


def _html_group(group: Group, thumbnails: Mapping[int, bytes]) -> str:
    kept = group[0] if len(group) > 1 else None
    parts = [
        _html_figure(sample, thumbnails, "to keep" if sample is kept else "")
        for sample in _samples_on_page(group)
    ]
    if len({sample.label for sample in group} - {None}) > 1:
        parts.append("<p><b>Labels differ</b></p>")
    return f'<div class="group">{"".join(parts)}{_html_omitted(len(group) - _PAGE_SAMPLES)}</div>'


def _html_omitted(number: int) -> str:
    return f'<p class="faint">and {number:,} more, which --json lists</p>' if number > 0 else ""
