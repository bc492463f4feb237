"""A shard's statistics, and its ledger, which lists each sample with its outcome."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

from tfrecipes.base.notes import Remark
from tfrecipes.engine.identity import SampleIdentity
from tfrecipes.model.records import profile as profiles
from tfrecipes.model.records.profile import Column, Profile

WRITTEN, DROPPED, ERROR = "written", "dropped", "error"  # what became of a sample
_COLUMNS = "key", "stamp", "fate", "name", "image", "content", "group"
_RECORDS = "records"  # a further column, in the ledgers where some sample has several
_EXAMPLES_PER_NOTE = 3


class LedgerRow(NamedTuple):
    """One sample of a shard. The rows that were written are in the order of its records."""

    key: str  # the item's; empty for a record of release 0.1.0, which kept no ledgers
    stamp: int
    outcome: str
    identity: SampleIdentity
    records: int = 1  # how many it became, if it was written


def encode_ledger(rows: Sequence[LedgerRow]) -> bytes:
    """Return a ledger file: one line of JSON for the column names, and one for all the rows."""
    has_counts = max(map(attrgetter("records"), rows), default=1) > 1
    columns = (*_COLUMNS, _RECORDS) if has_counts else _COLUMNS
    end = len(columns)
    lines = columns, [(key, stamp, to, *identity, n)[:end] for key, stamp, to, identity, n in rows]
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()


def decode_ledger(data: bytes) -> list[LedgerRow] | None:
    """Return a ledger's rows, or None if it is damaged. Columns of later releases are ignored."""
    try:
        columns, rows = map(json.loads, data.splitlines())
        end = 1 if _RECORDS in columns else 0
        return [
            LedgerRow(key, stamp, outcome, SampleIdentity(name, image, content, group), *rest[:end])
            for key, stamp, outcome, name, image, content, group, *rest in rows
        ]
    except (ValueError, TypeError):
        return None


@dataclass
class ShardStats:
    """The counts of a part, of a shard, or of all the shards of a job."""

    records: int = 0
    extra_records: int = 0  # those that follow the first of their input sample
    longest_run: int = 1  # the most records that one input sample became
    input_bytes: int = 0  # as stored, so compressed if the input was
    rejects: list[dict[str, Any]] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)  # the first samples of each note
    unpacked: int = 0  # raw images that became encoded ones
    unmoved: int = 0  # samples in which no image was resized, cropped or turned
    inflated: bool = False  # whether any input was compressed
    grew: Counter[str] = field(default_factory=Counter)  # images that became larger, by reason
    profile: Profile = field(default_factory=dict)
    layout: dict[str, str] = field(default_factory=dict)  # the role of each feature

    @property
    def samples(self) -> int:
        """The number of input samples, written or rejected."""
        return self.records - self.extra_records + len(self.rejects)

    def add_note(self, message: str, sources: Iterable[str], times: int = 1) -> None:
        """Count a warning, and remember the first samples that it applied to."""
        self.notes[message] += times
        self.examples[message] = [*self.examples.get(message, []), *sources][:_EXAMPLES_PER_NOTE]

    @classmethod
    def sum(cls, parts: Iterable["ShardStats"]) -> "ShardStats":
        """Return the counts of several parts or shards together."""
        total = cls()
        for stats in parts:
            total.records += stats.records
            total.extra_records += stats.extra_records
            total.longest_run = max(total.longest_run, stats.longest_run)
            total.input_bytes += stats.input_bytes
            total.rejects += stats.rejects
            total.unpacked += stats.unpacked
            total.unmoved += stats.unmoved
            total.inflated |= stats.inflated
            total.grew += stats.grew
            total.layout = stats.layout | total.layout
            profiles.merge(total.profile, stats.profile)
            for message, times in stats.notes.items():
                total.add_note(message, stats.examples[message], times)
        return total

    def to_json(self) -> dict[str, Any]:
        """Return the counts as a receipt stores them."""
        data = {**vars(self), "profile": {key: asdict(c) for key, c in self.profile.items()}}
        remarks = [message for message in self.notes if isinstance(message, Remark)]
        return {**data, "remarks": remarks} if remarks else data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "ShardStats":
        """Return the counts that `to_json` stored."""
        remarks = {message: Remark(message) for message in data.get("remarks", ())}
        notes = {remarks.get(message, message): times for message, times in data["notes"].items()}
        counters = {"notes": Counter(notes), "grew": Counter(data["grew"])}
        profile = {key: Column(**known_fields(Column, c)) for key, c in data["profile"].items()}
        return cls(**known_fields(cls, {**data, **counters, "profile": profile}))


def known_fields(kind: Any, data: dict[str, Any]) -> dict[str, Any]:
    """Return the items of `data` that are fields of a dataclass. A later release may add others."""
    return {field.name: data[field.name] for field in fields(kind) if field.name in data}
