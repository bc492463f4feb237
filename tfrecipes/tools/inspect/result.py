"""What `tfrecipes.inspect` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from tfrecipes.base.text import printable
from tfrecipes.tools import markup
from tfrecipes.tools.inspect.findings import Finding
from tfrecipes.tools.inspect.overview import overview


class Feature(NamedTuple):
    kind: str
    values: tuple[int, int]  # the fewest and the most in one record
    present: float  # the share of the records that have it
    share: float  # of the bytes
    role: str
    evidence: str


class Span(NamedTuple):
    min: int
    median: int
    max: int


class Images(NamedTuple):
    role: str
    formats: Mapping[str, int]
    stored_as: str
    height: Span
    width: Span
    channels: Sequence[int]
    dtypes: Sequence[str]


class ClassCount(NamedTuple):
    label: int | str
    name: str | None
    samples: int  # among the records that were read


T = TypeVar("T", Feature, Images, Finding)


@dataclass(frozen=True, repr=False)
class Inspection:
    path: str
    container: str
    records: int
    records_exact: bool
    records_read: int  # what follows `splits` is of these
    shards: int
    bytes: int
    compression: str
    splits: Mapping[str, int]  # the shards of each
    features: Mapping[str, Feature]
    layout: Mapping[str, str]
    images: Mapping[str, Images]
    classes: Sequence[ClassCount]
    objects: Sequence[ClassCount]
    findings: Sequence[Finding]
    code: str
    _facts: dict[str, Any] = field(compare=False)

    @classmethod
    def of(cls, facts: dict[str, Any]) -> "Inspection":
        def spans(image: dict[str, Any]) -> dict[str, Span]:
            return {side: Span(**image[side]) for side in ("height", "width")}

        typed: dict[str, Any] = {
            "features": {
                key: _picked(Feature, one | {"values": tuple(one["values"])})
                for key, one in facts["features"].items()
            },
            "images": {k: _picked(Images, one | spans(one)) for k, one in facts["images"].items()},
            "findings": [_picked(Finding, one) for one in facts["findings"]],
            "_facts": facts,
        }
        for key in ("classes", "objects"):
            typed[key] = [ClassCount(c["label"], c["name"], c["count"]) for c in facts[key]]
        return cls(**{name: (facts | typed)[name] for name in cls.__annotations__})

    def as_json(self) -> dict[str, Any]:
        """As `tfrecipes inspect --json` prints it."""
        return self._facts

    def __repr__(self) -> str:
        return "\n".join(map(printable, overview(self._facts)))

    def _repr_html_(self) -> str:
        # The text is laid out in columns already, so it must not wrap.
        lines = "\n".join(map(markup.text, overview(self._facts)))
        style = "white-space: pre; overflow-x: auto; font-size: 13px"
        return markup.fragment([f'<pre style="{style}">{lines}</pre>'])


def _picked(kind: type[T], values: Mapping[str, Any]) -> T:
    return kind(*(values[name] for name in kind._fields))
