"""Changes a dataset in many steps, of which any later run can take those that are left.

All that is to be done is written down first, in one file. Each step may be taken twice, and by
several ranks at once.
"""

import hashlib
from typing import NamedTuple

from tfrecipes.base.text import to_bytes
from tfrecipes.engine.output.folder import OutputFolder, to_json
from tfrecipes.engine.output.locks import publishing
from tfrecipes.model.manifest import JOURNALS, MANIFEST
from tfrecipes.storage.store import in_threads, store_for


class Journal(NamedTuple):
    removes: list[str]
    moves: list[str]  # from the stage
    writes: dict[str, str]


def carry_out(folder: OutputFolder, journal: Journal) -> None:
    data = to_json(journal._asdict())
    name = f"{JOURNALS}/{hashlib.sha256(data).hexdigest()[:16]}.json"
    folder.write(name, data)
    _take_steps(folder, journal)
    folder.remove(name)


def finish_journals(folder: OutputFolder) -> bool:
    """Returns whether there were any."""
    if not folder.sizes(JOURNALS):
        return False
    with publishing(folder.path):
        for name in sorted(folder.sizes(JOURNALS)):
            if data := folder.read_json(f"{JOURNALS}/{name}"):
                _take_steps(folder, Journal(data["removes"], data["moves"], data["writes"]))
                folder.remove(f"{JOURNALS}/{name}")
    return True


def _take_steps(folder: OutputFolder, journal: Journal) -> None:
    """The manifest goes first and comes last, so that it is never seen beside other shards."""
    store = store_for(folder.path)
    folder.remove(MANIFEST)
    in_threads(folder.remove, journal.removes, folder.threads)
    in_threads(
        lambda n: store.move(folder.stage.at(n), folder.at(n)), journal.moves, folder.threads
    )
    for name in sorted(journal.writes, key=lambda name: name == MANIFEST):
        folder.update(name, to_bytes(journal.writes[name]))
