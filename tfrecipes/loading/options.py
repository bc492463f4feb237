"""The arguments of `Dataset.to_tf` and `Dataset.stream`, which document them."""

from dataclasses import dataclass
from typing import Literal

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import parse_size
from tfrecipes.imaging.formats import Size
from tfrecipes.imaging.geometry import as_pair
from tfrecipes.storage import paths


@dataclass(frozen=True)
class Options:
    """The arguments that `to_tf` and `stream` share."""

    size: int | tuple[int, int] | None = None
    batch_size: int | None = None
    shuffle: bool | int = False
    seed: int | None = None
    as_supervised: bool = False
    shard: tuple[int, int] | None = None
    drop_remainder: bool = False

    def __post_init__(self) -> None:
        if self.sides and min(self.sides) < 1:
            raise ConfigError(f"size must be at least 1, not {self.size}")
        if self.batch_size is not None and self.batch_size < 1:
            raise ConfigError(f"batch_size must be at least 1, not {self.batch_size}")
        if self.shuffle < 0:
            raise ConfigError("shuffle is True, False, or how many records to shuffle among")
        if self.shard and not 0 <= self.shard[0] < self.shard[1]:
            raise ConfigError(f"shard is (rank, world_size), with ranks from 0, not {self.shard}")

    @property
    def sides(self) -> Size | None:
        """The height and width that `size` stands for."""
        return None if self.size is None else as_pair(self.size)

    @property
    def shuffle_seed(self) -> int | None:
        """The shuffle seed: by default 0, so that workers agree, or None (random) with `shard`."""
        return 0 if self.seed is None and self.shard is None else self.seed

    def positions(self, total: int) -> range:
        """Return the positions of this rank's records. Ranks' counts differ by one at most.

        `share_of` gives a stream's extra records to other ranks. Both are released, so both stay.
        """
        rank, ranks = self.shard or (0, 1)
        return range(total * rank // ranks, total * (rank + 1) // ranks)

    def check_has_batch(self, total: int) -> None:
        """Raise `ConfigError` if `drop_remainder` would drop all of `total` records."""
        if self.drop_remainder and total < self.step_size:
            hint = "lower batch_size, or leave out drop_remainder"
            raise ConfigError(f"{total:,} records are too few for a whole batch on each rank", hint)

    def records_in_epoch(self, total: int) -> int:
        """Return how many records this rank gives in each epoch."""
        self.check_has_batch(total)
        if not self.drop_remainder:
            return len(self.positions(total))
        return total // self.step_size * (self.batch_size or 1)

    @property
    def step_size(self) -> int:
        """The number of records in one batch of every rank."""
        ranks = self.shard[1] if self.shard else 1
        return (self.batch_size or 1) * ranks


@dataclass(frozen=True)
class StreamOptions(Options):
    """The arguments of `stream`."""

    crop: Literal["center", "random"] | None = None
    flip: bool = False
    tensors: bool = False
    ragged: tuple[str, ...] = ()
    workers: int = 0
    cache: str | None = None
    cache_size: int | str | None = None
    on_error: Literal["fail", "skip"] = "fail"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.crop and self.size is None:
            raise ConfigError("crop needs a size", "add size=224")
        if self.workers < 0:
            raise ConfigError(f"workers must be at least 0, not {self.workers}")
        if self.cache is not None and (not self.cache or paths.is_url(self.cache)):
            raise ConfigError(f"cache must be a local folder, not {self.cache!r}")
        if self.cache_bytes is not None and self.cache is None:
            raise ConfigError("cache_size needs a cache", "add cache=FOLDER")

    @property
    def cache_bytes(self) -> int | None:
        """The number of bytes that `cache_size` stands for."""
        try:
            return None if self.cache_size is None else parse_size(self.cache_size)
        except ValueError as error:
            raise ConfigError(f"cache_size: {error}") from None
