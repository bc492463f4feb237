"""The counts of a part, a shard or a whole job."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from tfrecipes.model.records import profile as profiles
from tfrecipes.model.records.profile import Column, Profile

_EXAMPLES = 3


def known_fields(kind: Any, data: dict[str, Any]) -> dict[str, Any]:
    """A later release may have added keys."""
    return {field.name: data[field.name] for field in fields(kind) if field.name in data}


@dataclass
class Tally:
    records: int = 0
    input_bytes: int = 0  # as stored, so compressed if the input was
    rejects: list[dict[str, str]] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)  # the first samples of each note
    unpacked: int = 0  # raw images that became encoded ones
    inflated: bool = False  # whether any input was compressed
    grew: Counter[str] = field(default_factory=Counter)
    profile: Profile = field(default_factory=dict)
    layout: dict[str, str] = field(default_factory=dict)  # the role of each feature

    def note(self, message: str, sources: Iterable[str], times: int = 1) -> None:
        self.notes[message] += times
        self.examples[message] = [*self.examples.get(message, []), *sources][:_EXAMPLES]

    @classmethod
    def sum(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            total.records += tally.records
            total.input_bytes += tally.input_bytes
            total.rejects += tally.rejects
            total.unpacked += tally.unpacked
            total.inflated |= tally.inflated
            total.grew += tally.grew
            total.layout = tally.layout | total.layout
            profiles.merge(total.profile, tally.profile)
            for message, times in tally.notes.items():
                total.note(message, tally.examples[message], times)
        return total

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "profile": {key: asdict(c) for key, c in self.profile.items()}}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Tally":
        counters = {name: Counter(data[name]) for name in ("notes", "grew")}
        profile = {
            key: Column(**known_fields(Column, column)) for key, column in data["profile"].items()
        }
        return cls(**known_fields(cls, {**data, **counters, "profile": profile}))
