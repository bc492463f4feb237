"""Finds, for each sample of the input, the one of a previous output that it is."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from tfrecipes.engine.context import Context
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.convert.traits import Traits, image_hash
from tfrecipes.engine.output.ledger import ERROR, WRITTEN, file_of
from tfrecipes.engine.source.table import Items
from tfrecipes.engine.update.previous import OldSample
from tfrecipes.storage.item import Item

# What makes two samples one, given a key and traits, from the surest sign to the weakest. A file
# that has moved to another class folder has only its image in common with what it was.
_SIGNS: tuple[Callable[[str, Traits], tuple[Hashable, ...]], ...] = (
    lambda key, traits: (key, traits.content),
    lambda key, traits: (traits.content,),
    lambda key, traits: (traits.name, traits.image),
    lambda key, traits: (traits.image,),
    lambda key, traits: (key, traits.name),
    lambda key, traits: (traits.name,),
    lambda key, traits: (key, key == file_of(key)),  # a mere position says nothing
)


class Changes(NamedTuple):
    added: int = 0
    changed: int = 0
    removed: int = 0
    kept: int = 0


class Matches(NamedTuple):
    old: Mapping[int, OldSample]  # by the position of the new sample
    unchanged: set[int]
    changes: Changes


def match(context: Context, items: Items, old: Sequence[OldSample], *, by_stamp: bool) -> Matches:
    """`by_stamp` spares reading the samples whose files have the size and time that they had."""
    free = dict(enumerate(old))
    found: dict[int, OldSample] = {}
    stamps = {s.entry.stamp: n for n, s in free.items() if s.entry.key} if by_stamp else {}
    for position, stamp in enumerate(items.stamps.tolist()):
        if stamp in stamps:
            found[position] = free.pop(stamps.pop(stamp))
    unchanged = set(found)

    positions = [position for position in range(len(items)) if position not in found]
    unknown = items.only(positions)
    # Of a record with no ledger and no name, only the image as it was stored is known.
    nameless = any(not (s.entry.key or s.entry.name) for s in free.values())
    read = context.map(_converted_traits if nameless else Converter.read_traits, unknown)
    new = {
        position: (item.key, traits if isinstance(traits, Traits) else Traits())
        for position, item, traits in zip(positions, unknown, read, strict=True)
    }
    for sign in _SIGNS:
        waiting = defaultdict(list)
        for number, sample in reversed(free.items()):
            if all(signs := sign(sample.entry.key, sample.entry.traits)):
                waiting[signs].append(number)
        for position, (key, traits) in list(new.items()):
            if numbers := waiting.get(sign(key, traits)):
                found[position] = free.pop(numbers.pop())
                if traits.content == found[position].entry.content != 0:
                    unchanged.add(position)
                del new[position]

    fates = [(s.entry.fate, position in unchanged) for position, s in found.items()]
    changes = Changes(
        added=len(new) + fates.count((ERROR, False)),
        changed=sum(fate != ERROR and not same for fate, same in fates),
        removed=sum(sample.entry.fate == WRITTEN for sample in free.values()),
        kept=fates.count((WRITTEN, True)),
    )
    return Matches(found, unchanged, changes)


def _converted_traits(converter: Converter, item: Item) -> Traits:
    loaded, stored = converter.encode(converter.prepare(item))
    return loaded.traits._replace(image=image_hash(stored.image) if stored else 0)
