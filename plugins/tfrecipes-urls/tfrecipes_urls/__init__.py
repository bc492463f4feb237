"""A reader that downloads the images of a list of URLs."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tfrecipes import ConfigError, DataError, Drop, Item, Registry, Sample, UrlList
from tfrecipes_urls.addresses import parse_networks

tfrecipes_revision = "0.3.0"  # the last version that changed the bytes


@dataclass(frozen=True)
class Urls(UrlList):
    """A table or a plain list of URLs, which are downloaded. Other columns become features."""

    timeout: float = 20
    """Seconds for one attempt, from the look-up of the host to the last byte."""
    retries: int = 2
    """Further attempts after a temporary failure."""
    connections: int = 256
    """Open requests in all, over the workers of one rank."""
    per_host: int = 16
    """Open requests to one host, over the workers of one rank."""
    max_bytes: int = 50_000_000
    """The largest download to accept."""
    allow: tuple[str, ...] = ()
    """Networks that may be contacted although they are not public, such as [10.0.0.0/8]."""
    min_success: float = 0.05
    """Stop the job if a smaller share of a shard's downloads succeeds; 0 never stops."""

    tuning: ClassVar = ("timeout", "retries", "connections", "per_host", "allow", "min_success")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("timeout", "connections", "per_host", "max_bytes"):
            if not 0 < getattr(self, name) < float("inf"):
                raise ConfigError(f"{name} must be above 0, not {getattr(self, name)}")
        if self.retries < 0:
            raise ConfigError(f"retries must be at least 0, not {self.retries}")
        if not 0 <= self.min_success <= 1:
            raise ConfigError(f"min_success runs from 0 to 1, not {self.min_success}")
        parse_networks(self.allow)

    def read(self, item: Item) -> Sample:
        (result,) = self.read_batch([item])
        if not isinstance(result, Sample):
            raise result
        return result

    def read_batch(self, items: Sequence[Item]) -> Generator[Sample | DataError | Drop, None, None]:
        """Yield each item's sample or failure in order, while a thread downloads later ones."""
        from tfrecipes_urls.batch import Batch, Request  # only workers pay for importing aiohttp

        requests = [Request(url, self.is_repeated(i)) for i in items if (url := self.url(i))]
        with closing(Batch(self, requests)) as batch:
            for item in items:
                try:
                    yield self.sample(item, batch.take()) if self.url(item) else item.data
                except (DataError, Drop) as failure:
                    yield failure


def tfrecipes_register(registry: Registry) -> None:
    registry.add_reader("urls", Urls)
    registry.add_recipes(Path(__file__).parent / "recipes")
