"""One number and one name for each class, whichever of the two the records have."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TypeAlias

from tfrecipes.base.notes import note
from tfrecipes.base.text import some

StoredClass: TypeAlias = tuple[int | None, str | None]  # a record's label and text
NO_CLASS: StoredClass = None, None


def number_classes(
    stored: Collection[StoredClass], label_map: Mapping[int, str]
) -> tuple[dict[StoredClass, int], dict[int, str]]:
    """Text outranks numbers, as it does in the Object Detection API."""
    texts: dict[int, set[str]] = defaultdict(set)
    for label, text in stored:
        if label is not None and text is not None:
            texts[label].add(text)
    contested = {label for label, names in texts.items() if len(names) > 1}
    if contested:
        label = min(contested)
        note(f"label {label} is {some(sorted(texts[label]))}, so classes were told by their names")
    labels = {label: str(label) for label, text in stored if label is not None and text is None}
    labels |= label_map
    labels |= {label: min(names) for label, names in texts.items() if label not in contested}
    by_name = {name: number for number, name in sorted(labels.items(), reverse=True)}
    loose = {
        (label, text) for label, text in stored if text and (label is None or label in contested)
    }
    new = sorted({text for _, text in loose} - by_name.keys())
    for number, text in enumerate(new, max(labels, default=0) + 1):
        labels[number], by_name[text] = text, number
    numbers: dict[StoredClass, int] = {pair: pair[0] for pair in stored if pair[0] is not None}
    numbers.update((pair, by_name[pair[1]]) for pair in loose)
    return numbers, dict(sorted(labels.items()))
