"""A schema takes a record apart into a sample, and makes a record of a sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from tfrecipes.contracts.members import Members
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample


class Schema(Protocol):
    def read(self, features: Features) -> Sample: ...

    def write(self, sample: Sample) -> Mapping[str, Any]: ...


@dataclass(frozen=True)
class SchemaMembers(Members):
    required: ClassVar = ("read", "write")

    # No alpha is stored, and re-encoded images have three channels.
    rgb: bool = False
    # What format=keep means for new records.
    default_format: str = "keep"
    # What `write` adds to each label.
    label_offset: int = 0
    # The schema, adapted to the text of the files beside the input's shards.
    with_sidecars: Callable[[Mapping[str, str]], Schema] | None = None
    # The schema, adapted to records from all over the input. It comes after `with_sidecars`.
    with_records: Callable[[Sequence[Features]], Schema] | None = None
    # What it has concluded from those two, where that is less than all that it holds. While it
    # stays the same, an update may copy records of an earlier output.
    conclusions: object = None
    # The role of each feature that `write` made of a sample. Asked once for each set of keys.
    feature_roles: Callable[[Sample, Features], Mapping[str, str]] | None = None


def adapted(
    schema: Schema, sidecars: Mapping[str, str], records: Callable[[], Sequence[Features]]
) -> Schema:
    """The schema, once it has seen what it asks to see of an input."""
    if with_sidecars := SchemaMembers.of(schema).with_sidecars:
        schema = with_sidecars(sidecars)
    if with_records := SchemaMembers.of(schema).with_records:
        schema = with_records(records())
    return schema
