"""Audits one dataset."""

from collections.abc import Sequence
from dataclasses import replace

from tfrecipes.base.text import printable, redact
from tfrecipes.engine.context import Context, Observer
from tfrecipes.engine.job import Job
from tfrecipes.storage.input import Input
from tfrecipes.tools import markup
from tfrecipes.tools.audit import page, text
from tfrecipes.tools.audit.gather import gather, judge
from tfrecipes.tools.audit.mends import mends
from tfrecipes.tools.audit.result import Findings
from tfrecipes.tools.survey import batches, opened


class Audit(Findings):
    """Findings that show themselves, in a terminal or a notebook."""

    def __repr__(self) -> str:
        return "\n".join(map(printable, text.lines(self)))

    def _repr_html_(self) -> str:
        return markup.fragment(list(page.parts(self)))

    def as_page(self) -> str:
        """One HTML file, with no scripts, that needs nothing from anywhere else."""
        return markup.page(f"Audit of {self.source}", self._repr_html_())


def audit(
    job: Job,
    source: Input,
    observer: Observer,
    settings: Sequence[str] = (),
    *,
    pictures: bool = True,
) -> Audit:
    """`settings` are the job's, as key=value, for the commands that mend to repeat."""
    with opened(job, source, observer) as context:
        gathered = gather(context)
        found = Audit(**vars(judge(gathered, redact(str(source)))))
        wanted = {gathered.key_hashes[p]: p for p in page.pictured(found)} if pictures else {}
        thumbnails = _thumbnails(context, wanted) if wanted else {}
    commands = list(mends(found, source, settings, gathered.imageless))
    return replace(found, mends=commands, thumbnails=thumbnails)


def _thumbnails(context: Context, positions: dict[int, int]) -> dict[int, bytes]:
    """The input is listed again, since its items would take more room than the signatures."""
    found = {}
    for items, _ in batches(context):
        chosen = [item for item in items if hash(item.key) in positions]
        for item, made in zip(chosen, context.map(page.thumbnail, chosen), strict=True):
            if isinstance(made, bytes):
                found[positions[hash(item.key)]] = made
    return found
