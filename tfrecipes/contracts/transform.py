"""A transform makes one sample from another, or drops it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

from tfrecipes.contracts.members import Members
from tfrecipes.model.sample import Sample

if TYPE_CHECKING:
    from numpy.random import Generator


class Transform(Protocol):
    def __call__(self, sample: Sample, rng: "Generator") -> Sample: ...


@dataclass(frozen=True)
class TransformMembers(Members):
    required: ClassVar = ("__call__",)

    # Groups of settings that exclude each other.
    alternatives: Sequence[Sequence[str]] = ()
    # It is given None for `rng`, which is quicker than seeding one.
    ignores_rng: bool = False
    # A sample is dropped if an earlier one gave the same bytes.
    identity: Callable[[Sample], bytes] | None = None
    # In place of that rule. Given every sample's identity and split, the position of each sample
    # to drop, with the position of the one that is kept for it.
    duplicates: Callable[[Sequence[bytes], Sequence[str]], Mapping[int, int]] | None = None
    # Given the name of every sample that was read, dropped ones too: warnings, when a job ends.
    review_names: Callable[[Iterable[str]], Iterable[str]] | None = None
    # It is called for a record's main image alone, since the others have no name or label.
    whole_record: bool = False
    # Where the input states no class names, they are first learnt by reading all of it.
    needs_labels: bool = False
    # The transform, adapted to the input's first sample. It comes before `map_labels`.
    with_sample: Callable[[Sample], Transform] | None = None
    # Given the class names so far, by number: the transform that is fitted to them, and the class
    # names after it. Called once, before any sample.
    map_labels: Callable[[Mapping[int, str]], tuple[Transform, Mapping[int, str]]] | None = None
