from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import ClassVar, Literal

from tfrecipes.base.errors import ConfigError
from tfrecipes.builtin.containers import sidecars
from tfrecipes.builtin.containers.tfrecord import files
from tfrecipes.builtin.containers.tfrecord.files import RecordFile
from tfrecipes.builtin.containers.tfrecord.sampling import sample_records
from tfrecipes.builtin.readers import demo
from tfrecipes.contracts.reader import Listing
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item


@dataclass(frozen=True)
class TFRecords:
    """TFRecord files of any schema, plain or compressed."""

    limit_per_file: int | None = None
    """Read only the first records of each file."""
    demo: Literal["imagenet_records", "raw_records"] = "imagenet_records"
    """The generated set to run on when there is no input."""

    recipe: ClassVar = None  # TFRecords are only changed as the settings ask

    def __post_init__(self) -> None:
        if self.limit_per_file is not None and self.limit_per_file < 1:
            raise ConfigError("limit_per_file must be at least 1")

    @staticmethod
    def detect(source: Input) -> bool:
        return any(files.is_record_file(f, search=len(source.files) == 1) for f in source.files)

    def shards(self, source: Input) -> list[RecordFile]:
        return files.find_record_files(source)

    def records(self, shard: RecordFile, *, download: bool = False) -> Iterable[Item]:
        download = download and self.limit_per_file is None
        return islice(files.list_records(shard, download=download), self.limit_per_file)

    def scan(self, source: Input) -> Listing:
        shards = self.shards(source)
        items = [item for shard in shards for item in self.records(shard)]
        return Listing(items, self.sidecars(shards)[0])

    def sample_records(self, shards: list[RecordFile], seed: int) -> tuple[list[Item], float]:
        items, total = sample_records(shards, seed)
        return items, min(total, len(shards) * (self.limit_per_file or total))

    def sidecars(self, shards: list[RecordFile]) -> tuple[Mapping[int, str], Mapping[str, str]]:
        return sidecars.read_sidecars(shards)

    def read(self, item: Item) -> bytes:
        return files.read_record(item)

    def locate(self, item: Item) -> str:
        return files.locate_record(item)

    def write_demo(self, folder: Path) -> None:
        demo.write(self.demo, folder)
