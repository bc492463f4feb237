"""What an audit found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tfrecipes.tools.survey import Unreadable


@dataclass(frozen=True, slots=True)
class Member:
    """One sample. `label` is the name of its class, or its number where classes have no names."""

    name: str
    split: str
    label: str | None
    size: tuple[int, int]  # height, width
    position: int = field(repr=False)  # in the input, since names may repeat

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "split": self.split, "label": self.label}


# Copies of one picture. The first is the one that dedupe.near keeps.
Group: TypeAlias = tuple[Member, ...]


class Mend(NamedTuple):
    finding: str  # the field of the audit that it is for
    purpose: str
    command: str


@dataclass(frozen=True, repr=False)
class Findings:
    source: str
    samples: Mapping[str, int]  # by split
    classes: Mapping[str, Mapping[str, int]]  # by split, then name: images, or else objects
    missing: Mapping[str, Sequence[str]]  # by split: classes that only other splits have
    duplicates: Sequence[Group]  # leaks first, then conflicts
    exact: Sequence[Group]  # those of `duplicates` whose images are all the same bytes
    leaks: Sequence[Group]  # those that lie in several splits
    conflicts: Sequence[Group]  # those whose classes disagree
    blank: Sequence[Member]
    tiny: Sequence[Member]
    tiny_below: int  # pixels of the shorter side
    unreadable: Sequence[Unreadable]
    mends: Sequence[Mend] = ()
    thumbnails: Mapping[int, bytes] = field(default_factory=dict)  # JPEGs, by position

    @property
    def ok(self) -> bool:
        """Whether every sample was read, and none has a copy in another split."""
        return not self.leaks and not self.unreadable

    def as_json(self) -> dict[str, Any]:
        groups = {
            name: [[member.as_json() for member in group] for group in getattr(self, name)]
            for name in ("duplicates", "leaks", "conflicts")
        }
        return {
            "samples": self.samples,
            **groups,
            "classes": self.classes,
            "missing": self.missing,
            "blank": [member.as_json() for member in self.blank],
            "tiny": [member.as_json() for member in self.tiny],
            "unreadable": [fault._asdict() for fault in self.unreadable],
            "mends": [mend._asdict() for mend in self.mends],
        }
