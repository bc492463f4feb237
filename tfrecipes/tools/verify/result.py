"""Runs `verify`, for the command and for the function."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfrecipes.base.text import count, printable
from tfrecipes.engine.context import Observer
from tfrecipes.engine.fitting import open_context
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.locks import work_folder
from tfrecipes.storage.input import Input
from tfrecipes.tools import markup
from tfrecipes.tools.verify.checks import verify

_SHOWN = 20


@dataclass(frozen=True, repr=False)
class Verification:
    files: int
    records: int
    images: int
    faults: Sequence[str]  # each says where, and what is wrong
    warnings: Sequence[str]

    @property
    def ok(self) -> bool:
        return not self.faults

    @property
    def summary(self) -> str:
        counts = (
            count(self.files, "file"),
            count(self.records, "record"),
            count(self.images, "image"),
        )
        return (
            f"{', '.join(counts)}: {'no faults' if self.ok else count(len(self.faults), 'fault')}"
        )

    def __repr__(self) -> str:
        return "\n".join(map(printable, [self.summary, *self._details()]))

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{markup.text(line)}</li>" for line in self._details())
        return markup.fragment([f"<p>{markup.text(self.summary)}</p>", f"<ul>{items}</ul>"])

    def _details(self) -> list[str]:
        more = [f"and {len(self.faults) - _SHOWN:,} more"] * (len(self.faults) > _SHOWN)
        return [*self.faults[:_SHOWN], *more, *(f"warning: {one}" for one in self.warnings)]


def verify_records(job: Job, source: Input, observer: Observer) -> Verification:
    with work_folder(None) as work, open_context(job, source, work, observer) as context:
        try:
            verdict = verify(context)
        finally:
            observer.stop()
    assert context.shards
    for gap in () if verdict.faults else context.shards.missing_shard_warnings():
        observer.warn(gap)
    if verdict.no_image and not verdict.images:
        observer.warn(f"only checksums were checked: {verdict.no_image[0][1]}")
    files, warnings = len(context.shards.files), tuple(observer.warnings)
    return Verification(files, verdict.records, verdict.images, tuple(verdict.faults), warnings)
