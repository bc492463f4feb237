"""Reads the manifest of a finished output, and other JSON files beside its shards."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError, ForbiddenError
from tfrecipes.base.notes import note
from tfrecipes.storage import paths
from tfrecipes.storage.file import note_read
from tfrecipes.storage.store import store_for

MANIFEST = "manifest.json"
REJECTS = "rejects.jsonl"
PRIVATE = ".tfrecipes"  # the folder of receipts, ledgers and unfinished files
JOURNALS = f"{PRIVATE}/publishing"
TFRECORD = "tfrecord"


class ListedShard(NamedTuple):
    """A shard as the manifest lists it. The fields are its keys there."""

    name: str
    split: str
    records: int
    bytes: int
    checksum: str


@dataclass(frozen=True)
class Manifest:
    """The parts of `manifest.json` that readers of the output need."""

    shards: tuple[ListedShard, ...]
    labels: dict[int, str]
    layout: dict[str, str]  # the role of each feature; release 0.1.0 wrote none
    container: str
    files: tuple[str, ...]  # the other files that describe the folder
    config: dict[str, Any]


def read_manifest(folder: str) -> Manifest | None:
    """Return the manifest in `folder`, or None if it has none or has another program's."""
    data = read_json(folder, MANIFEST)
    if "format_version" not in data:
        return None
    try:
        fields = ListedShard._fields
        shards = tuple(ListedShard(*(shard[name] for name in fields)) for shard in data["shards"])
        labels = {int(number): name for number, name in data["labels"].items()}
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
    return Manifest(
        shards,
        labels,
        layout=data.get("layout", {}),
        container=data.get("container", TFRECORD),
        files=tuple(data.get("files", ())),
        config=data.get("config", {}),
    )


def read_json(folder: str, name: str) -> dict[str, Any]:
    """Return the JSON object in a file. Empty if the file is absent, or holds something else."""
    path = paths.join(folder, name)
    note_read(path)
    try:
        content = json.loads(store_for(folder).read(path))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return {}
    except ValueError as error:
        note(f"{name} beside the shards was not used, since it is not valid JSON: {error}")
        return {}
    except ForbiddenError:  # without the right to list, a store says this of absent files too
        note(f"{name} beside the shards could not be read, if there is one")
        return {}
    except RecursionError:
        raise DataError(f"{paths.shown(path)}: it is nested too deeply") from None
    return content if isinstance(content, dict) else {}


def implied_side_files(shard: str, config: Mapping[str, Any]) -> list[str]:
    """Return a shard's default index path, for when its receipt is lost or from release 0.1.0."""
    return [] if config.get("compression") == "zlib" else [f"index/{shard}.idx"]
