"""A metric scores what encoding has left of an image. Higher is better."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

from tfrecipes.contracts.members import Members
from tfrecipes.imaging.formats import Pixels


class Metric(Protocol):
    def score(self, reference: Pixels, pixels: Pixels) -> float: ...


@dataclass(frozen=True)
class MetricMembers(Members):
    required: ClassVar = ("score",)
