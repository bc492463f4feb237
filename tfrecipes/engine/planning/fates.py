"""What a job will do to each feature, as a dry run finds it by doing it."""

from collections.abc import Sequence
from typing import NamedTuple

from tfrecipes.base.notes import collecting
from tfrecipes.engine.context import Context
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.source.shards import evenly
from tfrecipes.storage.item import Item

_SAMPLE = 64
# Where records differ, the first of these that befalls any of them is the one that is told.
_FATES = ("dropped", "rewritten", "added", "unchanged")


class Fate(NamedTuple):
    key: str
    role: str
    fate: str


def feature_fates(context: Context, items: Sequence[Item]) -> tuple[tuple[Fate, ...], list[str]]:
    """With the warnings that the real run would give."""
    fates: dict[str, Fate] = {}
    notes: dict[str, None] = {}
    for found in context.map(_fates_of, evenly(items, _SAMPLE)):
        if isinstance(found, tuple):
            notes |= dict.fromkeys(found[1])
            for fate in found[0]:
                rivals = fates.get(fate.key, fate), fate
                fates[fate.key] = min(rivals, key=lambda rival: _FATES.index(rival.fate))
    return tuple(sorted(fates.values())), list(notes)


def _fates_of(converter: Converter, item: Item) -> tuple[list[Fate], list[str]]:
    with collecting() as notes:
        conversion = converter.encode(converter.prepare(item))
        record = converter.finish(conversion).record
    loaded = conversion[0]
    if loaded.record and loaded.features is None:  # it is no Example
        return [], notes
    before, after = loaded.features or {}, record.features
    fates = [Fate(key, "", "dropped") for key in before if key not in after]
    for key, feature in after.items():
        same = repr(before.get(key)) == repr(feature)  # so that NaN equals NaN
        fate = "added" if key not in before else "unchanged" if same else "rewritten"
        fates.append(Fate(key, record.layout.get(key, ""), fate))
    return fates, notes
