"""An audit in words."""

from collections.abc import Iterator, Sequence

from tfrecipes.base.text import count, some, table
from tfrecipes.tools.audit.result import Findings, Group, Member

_GROUPS, _MEMBERS, _CLASSES = 5, 4, 20  # the most of each that are spelt out


def headline(found: Findings) -> str:
    splits = ", ".join(f"{split} {samples:,}" for split, samples in found.samples.items())
    return f"{count(sum(found.samples.values()), 'sample')} ({splits})"


def verdicts(found: Findings) -> dict[str, str]:
    """A line for each kind of finding, by its field."""
    spare = sum(len(group) - 1 for group in found.duplicates)
    leaked = sum(member.split != group[0].split for group in found.leaks for member in group)
    exact, near = len(found.exact), len(found.duplicates) - len(found.exact)
    lines = {
        "duplicates": f"{count(len(found.duplicates), 'group')} ({exact:,} exact, {near:,} near), "
        f"with {count(spare, 'sample')} to spare",
        "leaks": f"{count(len(found.leaks), 'group')} in several splits, "
        f"with {count(leaked, 'sample')} to drop",
        "conflicts": f"{count(len(found.conflicts), 'group')} with differing labels",
        "blank": count(len(found.blank), "image"),
        "tiny": f"{count(len(found.tiny), 'image')} with a side under {found.tiny_below} pixels",
        "missing": "; ".join(f"{s} has no {some(names)}" for s, names in found.missing.items()),
        "unreadable": count(len(found.unreadable), "sample"),
    }
    return {name: line if getattr(found, name) else "none" for name, line in lines.items()}


def class_rows(found: Findings) -> list[list[str]]:
    """With headings. The commonest class comes first."""
    counts = list(found.classes.values())
    names = sorted(set().union(*counts), key=lambda n: (-sum(c.get(n, 0) for c in counts), n))
    rows = [[name, *(f"{own.get(name, 0):,}" for own in counts)] for name in names]
    return [["class", *found.classes], *rows] if rows else []


def sections(found: Findings) -> dict[str, Sequence[Group]]:
    """Each group once, under its gravest finding."""
    leaks = len(found.leaks)
    grave = len({group[0].position for group in (*found.leaks, *found.conflicts)})
    return {
        "Leaks between splits": found.duplicates[:leaks],
        "Conflicting labels within a split": found.duplicates[leaks:grave],
        "Other duplicates": found.duplicates[grave:],
    }


def lines(found: Findings) -> Iterator[str]:
    yield f"{found.source}: {headline(found)}"
    if rows := class_rows(found):
        if (more := len(rows) - 1 - _CLASSES) > 1:
            gap = [f"({more:,} more)", *[""] * len(found.classes)]
            rows[1 + _CLASSES // 2 : -_CLASSES // 2] = [gap]
        yield from ("", *table(rows, range(1, len(rows[0]))))
    yield from ("", *table(list(verdicts(found).items())))
    for heading, groups in sections(found).items():
        yield from _listed(heading, [_members(g) for g in groups[:_GROUPS]], len(groups))
    for heading, members in ("Blank images", found.blank), ("Tiny images", found.tiny):
        yield from _listed(heading, [_members([m]) for m in members[:_GROUPS]], len(members))
    faults = [": ".join(fault) for fault in found.unreadable[:_GROUPS]]
    yield from _listed("Unreadable", faults, len(found.unreadable))
    for mend in found.mends:
        yield from ("", f"To {mend.purpose}:", f"  {mend.command}")


def _listed(heading: str, shown: Sequence[str], total: int) -> Iterator[str]:
    if shown:
        yield from ("", f"{heading}:", *(f"  {line}" for line in shown))
    if total > len(shown):
        yield f"  and {total - len(shown):,} more, which --json lists"


def _members(members: Sequence[Member]) -> str:
    shown = [f"{member.name} ({whereabouts(member)})" for member in members[:_MEMBERS]]
    more = len(members) - len(shown)
    return " = ".join(shown + [f"{more:,} more"] * bool(more))


def whereabouts(member: Member) -> str:
    return member.split if member.label is None else f"{member.split}, {member.label}"
