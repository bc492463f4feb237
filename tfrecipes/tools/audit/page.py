"""An audit as HTML, with the copies side by side."""

import base64
from collections.abc import Iterator, Sequence

from tfrecipes.engine.converter import Converter
from tfrecipes.imaging import pillow
from tfrecipes.imaging.color import viewable
from tfrecipes.imaging.formats import Encoding
from tfrecipes.imaging.geometry import Scale
from tfrecipes.storage.item import Item
from tfrecipes.tools import markup
from tfrecipes.tools.audit.result import Findings, Group, Member
from tfrecipes.tools.audit.text import class_rows, headline, sections, verdicts
from tfrecipes.tools.markup import text

_GROUPS, _MEMBERS = 60, 8  # the most in a section, and in a group
_SIDE = 160


def thumbnail(converter: Converter, item: Item) -> bytes:
    sample = converter.load(item).sample
    assert sample
    scale = min(1, _SIDE / max(sample.image.size))
    height, width = (max(1, round(side * scale)) for side in sample.image.size)
    pixels = sample.image.moved(Scale((height, width), "bilinear")).pixels()
    return pillow.encode(viewable(pixels), Encoding("jpeg", 80))


def pictured(found: Findings) -> set[int]:
    """The positions of the samples that the page shows."""
    return {
        member.position
        for groups in _sections(found).values()
        for group in groups[:_GROUPS]
        for member in _chosen(group)
    }


def parts(found: Findings) -> Iterator[str]:
    yield f"<h1>Audit of {text(found.source)}</h1><p>{text(headline(found))}</p><ul>"
    yield from (f"<li><b>{name}</b>: {text(line)}</li>" for name, line in verdicts(found).items())
    yield "</ul>"
    for heading, groups in _sections(found).items():
        if groups:
            yield f'<h2>{heading}</h2><div class="groups">'
            yield from (_group(found, group) for group in groups[:_GROUPS])
            yield "</div>" + _more(len(groups) - _GROUPS)
    if found.unreadable:
        yield "<h2>Unreadable</h2>"
        yield markup.table([("where", "why"), *found.unreadable[:_GROUPS]])
        yield _more(len(found.unreadable) - _GROUPS)
    if rows := class_rows(found):
        yield "<h2>Classes</h2>" + markup.table(rows, range(1, len(rows[0])))
    if found.mends:
        yield "<h2>What to do</h2>"
    yield from (f"<p>To {text(m.purpose)}:</p><pre>{text(m.command)}</pre>" for m in found.mends)


def _sections(found: Findings) -> dict[str, Sequence[Group]]:
    return sections(found) | {
        "Blank images": [(member,) for member in found.blank],
        "Tiny images": [(member,) for member in found.tiny],
    }


def _chosen(group: Group) -> list[Member]:
    """Of a large group, one of each split and label before any repeats."""
    firsts = {(member.split, member.label): member for member in reversed(group)}
    varied = sorted(firsts.values(), key=lambda member: member is not group[0])
    return list(dict.fromkeys([*varied, *group[:_MEMBERS]]))[:_MEMBERS]


def _group(found: Findings, group: Group) -> str:
    figures = []
    for member in _chosen(group):
        data = base64.b64encode(found.thumbnails.get(member.position, b"")).decode()
        kept = " · to keep" * (member is group[0] and len(group) > 1)
        label = "" if member.label is None else f" · {text(member.label)}"
        figures.append(
            "<figure>"
            + f'<img alt="" src="data:image/jpeg;base64,{data}">' * bool(data)
            + f"<figcaption><span><b>{text(member.split)}</b>{label}</span>"
            f'<span>{text(member.name)}</span><span class="faint">'
            f"{member.size[1]}×{member.size[0]}{kept}</span></figcaption></figure>"
        )
    differ = "<p><b>Labels differ</b></p>" * (len({m.label for m in group} - {None}) > 1)
    return f'<div class="group">{"".join(figures)}{differ}{_more(len(group) - _MEMBERS)}</div>'


def _more(number: int) -> str:
    return f'<p class="faint">and {number:,} more, which --json lists</p>' * (number > 0)
