"""What the manifest of a finished output says, for those who read the output."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError, ForbiddenError
from tfrecipes.base.notes import note
from tfrecipes.storage import paths
from tfrecipes.storage.file import note_read
from tfrecipes.storage.store import store_for

MANIFEST = "manifest.json"
PRIVATE = ".tfrecipes"  # the folder of receipts, ledgers and unfinished files
JOURNALS = f"{PRIVATE}/publishing"
TFRECORD = "tfrecord"


class ListedShard(NamedTuple):
    name: str
    split: str
    records: int
    bytes: int
    checksum: str


@dataclass(frozen=True)
class Manifest:
    shards: tuple[ListedShard, ...]
    labels: dict[int, str]
    layout: dict[str, str]  # the role of each feature; release 0.1.0 wrote none
    container: str
    files: tuple[str, ...]  # the others that describe the folder
    config: dict[str, Any]


def read_manifest(folder: str) -> Manifest | None:
    """None if the folder has none, or has another program's."""
    data = read_json(folder, MANIFEST)
    try:
        fields = ListedShard._fields
        shards = tuple(ListedShard(*(shard[name] for name in fields)) for shard in data["shards"])
        labels = {int(number): name for number, name in data["labels"].items()}
        is_ours = "format_version" in data
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
    if not is_ours:
        return None
    container, files = data.get("container", TFRECORD), tuple(data.get("files", ()))
    layout, config = data.get("layout", {}), data.get("config", {})
    return Manifest(shards, labels, layout, container, files, config)


def read_json(folder: str, name: str) -> dict[str, Any]:
    """A JSON object beside some shards. Empty if the file is absent, or holds something else."""
    path = paths.join(folder, name)
    note_read(path)
    try:
        content = json.loads(store_for(folder).read(path))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return {}
    except ValueError as error:
        note(f"{name} beside the shards was not used, since it is not sound JSON: {error}")
        return {}
    except ForbiddenError:  # without the right to list, a store says this of absent files too
        note(f"{name} beside the shards could not be read, if there is one")
        return {}
    except RecursionError:
        raise DataError(f"{paths.shown(path)}: it is nested too deeply") from None
    return content if isinstance(content, dict) else {}
