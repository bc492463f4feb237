"""The arguments of `to_tf`, checked."""

from dataclasses import dataclass

from tfrecipes.base.errors import ConfigError
from tfrecipes.imaging.formats import Size


@dataclass(frozen=True)
class Options:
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
        return (self.size, self.size) if isinstance(self.size, int) else self.size

    def positions(self, total: int) -> range:
        """This rank's. Ranks differ by one record at most, however the files are cut."""
        rank, ranks = self.shard or (0, 1)
        return range(total * rank // ranks, total * (rank + 1) // ranks)

    def records_in_epoch(self, total: int) -> int:
        if not self.drop_remainder:
            return len(self.positions(total))
        batch, ranks = self.batch_size or 1, self.shard[1] if self.shard else 1
        if total < batch * ranks:
            hint = "lower batch_size, or leave out drop_remainder"
            raise ConfigError(f"{total:,} records are too few for a whole batch on each rank", hint)
        return total // ranks // batch * batch
