"""The output folder: its shards, and the receipts that say which of them are finished."""

import json
import os
from dataclasses import dataclass
from typing import Any, BinaryIO

import google_crc32c

from tfrecipes.base.errors import Error
from tfrecipes.builtin.containers.tfrecord import index
from tfrecipes.engine.output.tally import Tally
from tfrecipes.storage import paths
from tfrecipes.storage.store import in_threads, store_for

FORMAT_VERSION = 1
PRIVATE = ".tfrecipes"
MANIFEST = "manifest.json"
_RECEIPTS, _SPLITS = f"{PRIVATE}/receipts", f"{PRIVATE}/splits"


@dataclass(frozen=True)
class Receipt:
    """Written just before its shard gets its name. Together, the two mean "finished"."""

    id: str
    name: str
    split: str
    fingerprint: str
    bytes: int
    crc32c: str
    tally: Tally
    limits: list[int]


@dataclass(frozen=True)
class SplitRecord:
    """The job that a split belongs to, and the shards that it will have."""

    name: str
    job: str
    shards: dict[str, str]  # fingerprints by id
    recipe: str | None
    config: dict[str, Any]
    versions: dict[str, str]
    labels: dict[str, str]
    sidecars: dict[str, str]


@dataclass(frozen=True)
class OutputFolder:
    path: str
    scratch: str  # on the same file system, if `path` is local

    def __str__(self) -> str:
        return paths.shown(self.path)

    def at(self, name: str) -> str:
        return f"{self.path}/{name}"

    def sizes(self, subfolder: str = "") -> dict[str, int]:
        return store_for(self.path).sizes(self.at(subfolder).rstrip("/"))

    def read(self, name: str) -> bytes | None:
        try:
            return store_for(self.path).read(self.at(name))
        except FileNotFoundError:
            return None

    def write(self, name: str, data: bytes) -> None:
        """A whole small file, or nothing."""
        temporary = os.path.join(self.scratch, os.urandom(8).hex())
        with open(temporary, "wb") as file:
            file.write(data)
        store_for(self.path).publish(temporary, self.at(name))

    def update(self, name: str, data: bytes) -> None:
        """Leave a file alone if it is right already, as when another rank has just written it."""
        if self.read(name) != data:
            self.write(name, data)

    def remove(self, name: str) -> None:
        store_for(self.path).remove(self.at(name))

    def receipt(self, id: str) -> Receipt | None:
        data = self.read_json(f"{_RECEIPTS}/{id}.json")
        return Receipt(**{**data, "tally": Tally.from_json(data["tally"])}) if data else None

    def receipts(self) -> dict[str, Receipt]:
        ids = [name.removesuffix(".json") for name in self.sizes(_RECEIPTS)]
        found = in_threads(self.receipt, ids, 16 if paths.is_url(self.path) else 1)
        return {receipt.id: receipt for receipt in found if receipt}

    def save_receipt(self, receipt: Receipt) -> None:
        data = {**vars(receipt), "tally": receipt.tally.to_json()}
        self.write(f"{_RECEIPTS}/{receipt.id}.json", to_json(data))

    def discard(self, receipt: Receipt) -> None:
        """The shard goes first: without its receipt, it would look like someone else's file."""
        for name in (receipt.name, index.path_for(receipt.name), f"{_RECEIPTS}/{receipt.id}.json"):
            self.remove(name)

    def split(self, name: str) -> SplitRecord | None:
        data = self.read_json(f"{_SPLITS}/{name}.json")
        return SplitRecord(**data) if data else None

    def splits(self) -> dict[str, SplitRecord]:
        found = (self.split(name.removesuffix(".json")) for name in sorted(self.sizes(_SPLITS)))
        return {record.name: record for record in found if record}

    def save_split(self, record: SplitRecord) -> None:
        self.write(f"{_SPLITS}/{record.name}.json", to_json(vars(record)))

    def read_json(self, name: str) -> dict[str, Any] | None:
        """One of our own files, without its version. None if it is absent or damaged."""
        try:
            data = json.loads(self.read(name) or b"")
            version = data.pop("format_version")
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
        if version > FORMAT_VERSION:
            raise Error(f"{self}/{name} was written by a newer tfrecipes", "upgrade tfrecipes")
        return dict(data)


def to_json(data: dict[str, Any]) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **data}, indent=1).encode() + b"\n"


def crc32c_of(stream: BinaryIO) -> str:
    crc = 0
    while block := stream.read(2**23):
        crc = google_crc32c.extend(crc, block)
    return f"{crc:08x}"
