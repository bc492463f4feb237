"""A transform makes one sample from another, or drops it."""

from collections.abc import Callable, Sequence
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
    # A sample is dropped if an earlier one gave the same bytes.
    identity: Callable[[Sample], bytes] | None = None
