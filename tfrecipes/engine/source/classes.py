"""Makes the class numbers of several inputs, or of an input and a previous output, agree."""

from collections import Counter
from collections.abc import Iterable, Mapping

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import to_text
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.storage.item import Item

Labels = Mapping[int, str]


def joined(known: Labels, labels: Labels) -> tuple[dict[int, str], dict[int, int]]:
    """The classes of both, and the new number of each of `labels` that needs one.

    Those that are `known` keep their numbers. The others come after them, unless every number can
    stay as it is: numbers with gaps are ids, which mean something.
    """
    numbers = {name: number for number, name in _distinct(known)}
    own = {name: number for number, name in _distinct(labels)}
    if all(numbers[name] == n if name in numbers else n not in known for name, n in own.items()):
        return dict(sorted({**known, **labels}.items())), {}
    together, changes = dict(known), {}
    for name, number in own.items():
        new = numbers[name] if name in numbers else max(together) + 1
        together[new] = name[0]
        if new != number:
            changes[number] = new
    return dict(sorted(together.items())), changes


def _distinct(labels: Labels) -> Iterable[tuple[int, tuple[str, int]]]:
    """Two classes may share a name, as ImageNet's cranes do. They are told apart by their order."""
    seen: Counter[str] = Counter()
    for number, name in sorted(labels.items()):
        seen[name] += 1
        yield number, (name, seen[name])


def classes_in(converter: Converter, item: Item) -> set[tuple[int, str]]:
    """The labels of one sample, each with its text if it has one."""
    sample = converter.load(item).sample
    if sample is None:
        return set()
    found = set() if sample.label is None else {(int(sample.label), sample.text or "")}
    for objects in filter(None, (sample.objects, *sample.more_objects.values())):
        numbers = objects.columns.get("label", ())
        texts = objects.columns.get("text", [""] * len(numbers))
        texts = [to_text(text) if isinstance(text, bytes) else str(text) for text in texts]
        found |= set(zip(map(int, numbers), texts, strict=False))
    return found


def learnt(found: Iterable[object]) -> dict[int, str]:
    """Class names from what `classes_in` gave. A bad sample is named when its turn comes."""
    labels: dict[int, str] = {}
    pairs = {pair for pairs in found if isinstance(pairs, set) for pair in pairs if pair[0] >= 0}
    for number, text in sorted(pairs, key=lambda pair: (pair[0], not pair[1], pair[1])):
        if labels.setdefault(number, text or str(number)) != text and text:
            hint = "put a labels.txt of NUMBER:NAME lines beside the shards"
            raise DataError(f"label {number} is called both {labels[number]} and {text}", hint)
    return labels
