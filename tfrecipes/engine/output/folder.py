"""The output folder: its shards, and the receipts and split states that say what is finished."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

import google_crc32c

from tfrecipes.base.errors import Error
from tfrecipes.engine.output.ledger import ERROR, LedgerRow, ShardStats, decode_ledger, known_fields
from tfrecipes.engine.planning.splits import is_in_draw
from tfrecipes.engine.settings import DRAW_SETTINGS
from tfrecipes.model.manifest import (
    MANIFEST,
    PRIVATE,
    TFRECORD,
    Manifest,
    implied_side_files,
    read_manifest,
)
from tfrecipes.storage import paths
from tfrecipes.storage.local import Stamp
from tfrecipes.storage.store import in_threads, store_for

# Of the files under `PRIVATE`. Release 0.2.0 refuses it, and would misread our ledgers otherwise.
FORMAT_VERSION = 3
_RECEIPTS, _SPLITS, _LEDGERS, _HISTORY = (
    f"{PRIVATE}/{name}" for name in ("receipts", "splits", "ledgers", "history")
)
# The key on disk of each field of a split's state that has another name.
_STATE_KEYS = {
    "job_fingerprint": "job",
    "record_fingerprint": "records",
    "input_paths": "places",
    "probe_files": "witnesses",
    "input_generation": "origin",
}


@dataclass(frozen=True)
class Receipt:
    """A shard's fingerprint, checksum and counts, stored just before the shard is committed."""

    id: str
    name: str
    split: str
    fingerprint: str
    bytes: int
    crc32c: str
    stats: ShardStats
    side_files: list[str] | None  # such as its index; None in a receipt of release 0.1.0
    summary: str = ""  # for the container
    stamp: Stamp | None = None  # of an uploaded shard, so that it need not be fetched to be checked

    @property
    def path(self) -> str:
        """The path of the receipt within the folder."""
        return f"{_RECEIPTS}/{self.id}.json"

    @property
    def ledger(self) -> str:
        """The path of the shard's ledger within the folder."""
        return f"{_LEDGERS}/{self.id}.jsonl"

    @property
    def files(self) -> list[str]:
        """The shard and its other files in a safe order for removal, with the receipt last."""
        return [self.name, *(self.side_files or ()), self.ledger, self.path]

    @property
    def skipped_keys(self) -> set[str]:
        """The keys of the bad samples that were skipped."""
        return {reject["key"] for reject in self.stats.rejects if reject["kind"] == ERROR}

    @property
    def temporary_failures(self) -> int:
        """The number of downloads that failed, and may succeed later."""
        return sum(reject.get("temporary", False) for reject in self.stats.rejects)


@dataclass(frozen=True)
class SplitState:
    """The stored state of one split: the job and input that made it, and its planned shards.

    Class numbers are strings here, as in JSON.
    """

    name: str
    job_fingerprint: str  # empty if the state was lost
    shards: dict[str, str]  # fingerprints by id
    recipe: str | None
    config: dict[str, Any]
    versions: dict[str, str]
    labels: dict[str, str]
    sidecars: dict[str, str]
    # Since release 0.2.0.
    record_fingerprint: str = ""
    input_paths: list[str] = field(default_factory=list)
    probe_files: list[str] = field(default_factory=list)  # to tell a moved input from a copy
    input_generation: str = ""  # changes when another input takes the place of the first
    input_labels: dict[str, str] = field(default_factory=dict)
    # Since format version 3.
    draw: dict[str, Any] | None = None  # the settings that drew it; None if the input gave it
    working_directory: str = ""  # where relative paths in `config` start
    pinned_labels: dict[str, str] | None = None  # the classes as the transforms saw them
    join_fingerprint: str | None = None  # of the renumbering that joined several inputs

    @property
    def path(self) -> str:
        """The path of the state within the folder."""
        return f"{_SPLITS}/{self.name}.json"

    @property
    def container(self) -> str:
        """The name of the shards' container."""
        return str(self.config.get("container", {}).get("plugin", TFRECORD))

    def has_same_plan(self, other: "SplitState | None") -> bool:
        """Return whether both states have the same shards and classes."""
        return other is not None and (self.shards, self.labels) == (other.shards, other.labels)

    def to_json(self) -> bytes:
        """Return the content of the state's file."""
        return encode_json({_STATE_KEYS.get(name, name): v for name, v in vars(self).items()})

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "SplitState":
        """Parse a split state, as stored by this release or an earlier one."""
        data = data | {name: data[key] for name, key in _STATE_KEYS.items() if key in data}
        data.setdefault("draw", infer_draw(data["name"], data["config"]))
        return cls(**known_fields(cls, data | {"config": upgraded_config(data["config"])}))


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return a stored config with the old default of `schema.channels_first` as unset.

    It was false until `coordinates` was added. False now says that the order needs no check.
    """
    upgraded = dict(config)
    for group in ("schema", "output_schema"):
        block = config.get(group) or {}
        if block.get("channels_first") is False and "coordinates" not in block:
            upgraded[group] = block | {"channels_first": None}
    return upgraded


def infer_draw(split: str, config: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the settings that drew a split, or None if a job's `config` does not draw it."""
    is_drawn = config.get("splits") and is_in_draw(split, config["splits"])
    return {name: config.get(name) for name in DRAW_SETTINGS} if is_drawn else None


def history_path(split: str) -> str:
    """Return the path of the ledger of the samples that have left a split."""
    return f"{_HISTORY}/{split}.jsonl"


@dataclass(frozen=True)
class OutputFolder:
    """A local or remote folder that jobs write into. Its methods take paths within it."""

    path: str
    scratch: str  # on the same file system, if `path` is local

    def __str__(self) -> str:
        return paths.shown(self.path)

    @property
    def stage(self) -> "OutputFolder":
        """The subfolder where new shards wait until all are written and can be published."""
        return OutputFolder(self.at(f"{PRIVATE}/staged"), self.scratch)

    @property
    def threads(self) -> int:
        """The number of threads to use for operations on many of the folder's files."""
        return 16 if paths.is_url(self.path) else 1

    def at(self, name: str) -> str:
        """Return the full path of a file. Raises `Error` if it lies outside the folder."""
        if ".." in name.split("/"):  # names come from manifests and receipts, which anyone can edit
            raise Error(f"{self} lists {name}, which lies outside it", "choose another output")
        return f"{self.path}/{name}"

    def exists(self, name: str) -> bool:
        return store_for(self.path).exists(self.at(name))

    def sizes(self, subfolder: str = "") -> dict[str, int]:
        """Return the size of each file that is directly in the folder, or in a subfolder."""
        return store_for(self.path).sizes(self.at(subfolder).rstrip("/"))

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""
        try:
            return store_for(self.path).read(self.at(name))
        except FileNotFoundError:
            return None

    def write(self, name: str, data: bytes) -> None:
        """Write a small file atomically."""
        temporary = os.path.join(self.scratch, os.urandom(8).hex())
        with open(temporary, "wb") as file:
            file.write(data)
        store_for(self.path).publish(temporary, self.at(name))

    def remove(self, name: str) -> None:
        store_for(self.path).remove(self.at(name))

    def read_json(self, name: str) -> dict[str, Any] | None:
        """Return one of our JSON files, or None if it is absent or damaged.

        Raises `Error` if it has a newer format.
        """
        try:
            data = json.loads(self.read(name) or b"")
            is_newer = data.pop("format_version") > FORMAT_VERSION
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
        if is_newer:
            raise Error(f"{self}/{name} was written by a newer tfrecipes", "upgrade tfrecipes")
        return dict(data)

    def read_receipt(self, id: str) -> Receipt | None:
        if not (data := self.read_json(f"{_RECEIPTS}/{id}.json")):
            return None
        data = {"side_files": None, **data, "stats": ShardStats.from_json(data["tally"])}
        return Receipt(**known_fields(Receipt, data))

    def write_receipt(self, receipt: Receipt) -> None:
        data = {name: value for name, value in vars(receipt).items() if name != "stats"}
        self.write(receipt.path, encode_json({**data, "tally": receipt.stats.to_json()}))

    def read_state(self, split: str) -> SplitState | None:
        data = self.read_json(f"{_SPLITS}/{split}.json")
        return SplitState.from_json(data) if data else None

    def read_states(self) -> dict[str, SplitState]:
        """Return the state of every split, in the order of their files' names."""
        states = (self.read_state(n.removesuffix(".json")) for n in sorted(self.sizes(_SPLITS)))
        return {state.name: state for state in states if state}

    def read_ledger(self, name: str) -> list[LedgerRow] | None:
        """Return a ledger's rows, or None if it is absent or damaged."""
        return decode_ledger(self.read(name) or b"")

    def splits_with_history(self) -> set[str]:
        """Return the names of the splits that have a history, even if they are now empty."""
        return {name.removesuffix(".jsonl") for name in self.sizes(_HISTORY)}


class FolderContents:
    """A snapshot of an output folder's file sizes, receipts, split states and manifest."""

    def __init__(self, folder: OutputFolder) -> None:
        self.folder = folder
        self.sizes = folder.sizes()  # listed first, so that every shard of ours has a receipt
        ids = [name.removesuffix(".json") for name in folder.sizes(_RECEIPTS)]
        receipts = in_threads(folder.read_receipt, ids, folder.threads)
        self.receipts = {receipt.id: receipt for receipt in receipts if receipt}
        self.splits = folder.read_states()
        self.manifest = read_manifest(folder.path) if MANIFEST in self.sizes else None
        self.manifest_json = (self.manifest and folder.read_json(MANIFEST)) or {}
        if self.manifest:
            self._add_receipts_from_manifest(self.manifest)
        for id, receipt in self.receipts.items():
            if receipt.side_files is None:
                state = self.splits.get(receipt.split)
                side_files = implied_side_files(receipt.name, state.config if state else {})
                self.receipts[id] = replace(receipt, side_files=side_files)

    def _add_receipts_from_manifest(self, manifest: Manifest) -> None:
        """Rebuild missing receipts and split states from the manifest, as after `cp out/*`."""
        with_receipt = {receipt.name for receipt in self.receipts.values()}
        lost = {shard.split for shard in manifest.shards} - self.splits.keys()
        labels = labels_to_json(manifest.labels)
        for split in sorted(lost):
            config = self.manifest_json.get("splits", {}).get(split, {}).get("config")
            config = config or manifest.config
            draw = infer_draw(split, config)
            self.splits[split] = SplitState(split, "", {}, None, config, {}, labels, {}, draw=draw)
        for name, split, records, size, checksum in manifest.shards:
            if name not in with_receipt:
                crc, stats = checksum.partition(":")[2], ShardStats(records)
                self.receipts[name] = Receipt(name, name, split, "", size, crc, stats, None)
            if split in lost:
                self.splits[split].shards[name] = ""

    def finished_receipt(self, id: str, fingerprint: str) -> Receipt | None:
        """Return the receipt of a shard that has this fingerprint and its full size, or None."""
        receipt = self.receipts.get(id)
        if receipt is None or receipt.fingerprint != fingerprint:
            return None
        return receipt if self.sizes.get(receipt.name) == receipt.bytes else None

    def progress(self, splits: Iterable[str]) -> tuple[list[Receipt], list[str]]:
        """Return the receipts of these splits' finished shards, and the ids of the others."""
        planned = [pair for split in splits for pair in self.splits[split].shards.items()]
        receipts = {id: self.finished_receipt(id, fingerprint) for id, fingerprint in planned}
        return [r for r in receipts.values() if r], [id for id, r in receipts.items() if not r]

    def has_finished(self, splits: Iterable[str]) -> bool:
        """Return whether any split is published or, with no manifest, all are complete."""
        existing = self.splits.keys() & set(splits)
        if self.manifest:
            return any(shard.split in existing for shard in self.manifest.shards)
        _, unfinished = self.progress(existing)
        return bool(existing) and not unfinished


def merged_labels(states: Iterable[SplitState]) -> dict[int, str]:
    """Return the merged class names of several splits. On a conflict, the first split wins."""
    labels: dict[int, str] = {}
    for state in states:
        labels = labels_from_json(state.labels) | labels
    return dict(sorted(labels.items()))


def labels_from_json(labels: Mapping[str, str]) -> dict[int, str]:
    """Return stored class names with integer keys."""
    return {int(number): name for number, name in labels.items()}


def labels_to_json(labels: Mapping[int, str]) -> dict[str, str]:
    """Return class names as JSON stores them: in order, with string keys."""
    return {str(number): name for number, name in sorted(labels.items())}


def encode_json(data: dict[str, Any], version: int = FORMAT_VERSION) -> bytes:
    """Return the content of one of our JSON files, which starts with its format version."""
    return json.dumps({"format_version": version, **data}, indent=1).encode() + b"\n"


def crc32c_of(stream: BinaryIO) -> str:
    """Return the CRC32C of the rest of a stream, in hex."""
    crc = 0
    while block := stream.read(2**19):  # small enough to stay in the processor's cache
        crc = google_crc32c.extend(crc, block)
    return f"{crc:08x}"
