"""The output folder: its shards, and the receipts that say which of them are finished."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import google_crc32c

from tfrecipes.base.errors import Error
from tfrecipes.engine.output import ledger
from tfrecipes.engine.output.tally import Tally, known_fields
from tfrecipes.model.manifest import PRIVATE, TFRECORD
from tfrecipes.storage import paths
from tfrecipes.storage.local import Stamp
from tfrecipes.storage.store import in_threads, store_for

FORMAT_VERSION, _NEWEST_VERSION = 1, 2
_RECEIPTS, _SPLITS, _LEDGERS = (f"{PRIVATE}/{name}" for name in ("receipts", "splits", "ledgers"))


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
    side_files: list[str]  # such as its index
    summary: str = ""  # for the container
    stamp: Stamp | None = None  # of an uploaded shard, so that it need not be fetched to be checked

    @property
    def path(self) -> str:
        return f"{_RECEIPTS}/{self.id}.json"

    @property
    def ledger(self) -> str:
        return f"{_LEDGERS}/{self.id}.jsonl"

    @property
    def files(self) -> list[str]:
        """The shard comes first: without its receipt, it would look like someone else's file."""
        return [self.name, *self.side_files, self.ledger, self.path]

    @property
    def errors(self) -> set[str]:
        """The keys of the bad samples that were skipped."""
        return {reject["key"] for reject in self.tally.rejects if reject["kind"] == ledger.ERROR}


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
    # Release 0.1.0 wrote none of the rest.
    records: str = ""  # the fingerprint of what decides each record
    places: list[str] = field(default_factory=list)  # where the input was
    witnesses: list[str] = field(default_factory=list)  # a few of its files
    origin: str = ""  # changes when another input takes the place of the first
    input_labels: dict[str, str] = field(default_factory=dict)
    working_directory: str = ""  # where relative paths in `config` start; since release 0.3.0

    @property
    def path(self) -> str:
        return split_path(self.name)

    @property
    def container(self) -> str:
        return str(self.config.get("container", {}).get("plugin", TFRECORD))

    def names_agree(self, labels: Mapping[int, str]) -> bool:
        """Whether the input's class numbers still mean what they did."""
        return all(labels.get(int(n), name) == name for n, name in self.input_labels.items())

    def to_json(self) -> bytes:
        return to_json(vars(self), self.container)


@dataclass(frozen=True)
class OutputFolder:
    path: str
    scratch: str  # on the same file system, if `path` is local

    def __str__(self) -> str:
        return paths.shown(self.path)

    @property
    def stage(self) -> "OutputFolder":
        """Where shards wait that are to change a dataset, until all of them are there."""
        return OutputFolder(self.at(f"{PRIVATE}/staged"), self.scratch)

    @property
    def threads(self) -> int:
        return 16 if paths.is_url(self.path) else 1

    def at(self, name: str) -> str:
        if ".." in name.split("/"):  # names come from manifests and receipts, which anyone can edit
            raise Error(f"{self} lists {name}, which lies outside it", "choose another output")
        return f"{self.path}/{name}"

    def exists(self, name: str) -> bool:
        return store_for(self.path).exists(self.at(name))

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
        if not (data := self.read_json(f"{_RECEIPTS}/{id}.json")):
            return None
        data.setdefault("side_files", [f"index/{data['name']}.idx"])  # as release 0.1.0 had it
        return Receipt(**known_fields(Receipt, data | {"tally": Tally.from_json(data["tally"])}))

    def receipts(self) -> dict[str, Receipt]:
        ids = [name.removesuffix(".json") for name in self.sizes(_RECEIPTS)]
        found = in_threads(self.receipt, ids, self.threads)
        return {receipt.id: receipt for receipt in found if receipt}

    def save_receipt(self, receipt: Receipt) -> None:
        self.write(receipt.path, to_json({**vars(receipt), "tally": receipt.tally.to_json()}))

    def entries(self, receipt: Receipt) -> list[ledger.Entry] | None:
        """None for a shard without a ledger."""
        return ledger.from_bytes(self.read(receipt.ledger) or b"")

    def discard(self, receipt: Receipt) -> None:
        for name in receipt.files:
            self.remove(name)

    def split(self, name: str) -> SplitRecord | None:
        data = self.read_json(split_path(name))
        return SplitRecord(**known_fields(SplitRecord, data)) if data else None

    def splits(self) -> dict[str, SplitRecord]:
        found = (self.split(name.removesuffix(".json")) for name in sorted(self.sizes(_SPLITS)))
        return {record.name: record for record in found if record}

    def read_json(self, name: str) -> dict[str, Any] | None:
        """One of our own files, without its version. None if it is absent or damaged."""
        try:
            data = json.loads(self.read(name) or b"")
            is_newer = data.pop("format_version") > _NEWEST_VERSION
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
        if is_newer:
            raise Error(f"{self}/{name} was written by a newer tfrecipes", "upgrade tfrecipes")
        return dict(data)


def split_path(name: str) -> str:
    return f"{_SPLITS}/{name}.json"


def to_json(data: dict[str, Any], container: str = TFRECORD) -> bytes:
    """Version 2 keeps release 0.1.0 from taking another container's shards for TFRecords."""
    version = FORMAT_VERSION if container == TFRECORD else _NEWEST_VERSION
    return json.dumps({"format_version": version, **data}, indent=1).encode() + b"\n"


def crc32c_of(stream: BinaryIO) -> str:
    crc = 0
    while block := stream.read(2**23):
        crc = google_crc32c.extend(crc, block)
    return f"{crc:08x}"
