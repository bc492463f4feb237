from dataclasses import dataclass, field

from tfrecipes.engine.output.tally import Tally


@dataclass(frozen=True)
class Result:
    """What a job did. In a dry run, the figures are projections."""

    output: str
    records: int
    rejected: int  # bad samples that were skipped, and samples that a transform dropped
    bytes: int
    input_bytes: int
    seconds: float
    quality: int | None  # the one that `budget` or `min_score` chose, if one was set
    shards: tuple[str, ...] = ()  # paths
    reused: int = 0  # shards that an earlier run, or another rank, had finished
    # Shards that are still to come. Until then the folder has its old manifest, or none.
    remaining: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    dry_run: bool = False
    bytes_error: int = 0  # of a projection
    # Samples, against the previous output, where there is one.
    added: int = 0
    changed: int = 0
    removed: int = 0
    kept: int = 0
    _fates: tuple[tuple[str, str, str], ...] = field(default=(), repr=False)  # of a dry run
    _tally: Tally = field(default_factory=Tally, repr=False)
    _sampled: int = field(default=0, repr=False)
    _padding: str = field(default="", repr=False)  # why the container takes more room
    _converted: int = field(default=0, repr=False)  # samples that this very run read
