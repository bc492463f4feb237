"""Makes a sample of each row of a table of images and classes."""

import re
from collections.abc import Sequence

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count
from tfrecipes.builtin.readers.common.listing import with_distinct_keys
from tfrecipes.builtin.readers.tables.columns import (
    Roles,
    are_numbers,
    class_name,
    note_look_alikes,
)
from tfrecipes.builtin.readers.tables.kinds import is_missing, typer
from tfrecipes.builtin.readers.tables.parsing import Table
from tfrecipes.builtin.readers.tables.rows import Located, place_of, rejected
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.classes import UNLABELLED, ClassMap
from tfrecipes.model.labels import number_classes, read_labels

# A table that was extracted from records holds these, and they mean what they meant there.
_LABEL, _TEXT, _FILENAME = "image/class/label", "image/class/text", "image/filename"


def list_classified(
    tables: Sequence[Table], roles: Sequence[Roles], rows: Sequence[Located], supplied: str | None
) -> Listing:
    cells = [class_name(found.row.cells.get(roles[found.table].label or "")) for found in rows]
    names = set(filter(None, cells))
    gaps = set(filter(is_missing, names))
    if not (names - gaps and all(name.isdecimal() for name in names - gaps)):
        gaps = set()  # among names, `none` may be a class
    extracted = all(role.label == _LABEL for role in roles)
    stated = _stated_names(rows, cells) if extracted and are_numbers(names - gaps) else {}
    labels = _numbered(names - gaps, stated, supplied)
    numbers = dict.fromkeys(("-1", *gaps), UNLABELLED) | {str(number): number for number in labels}
    numbers |= {} if stated else ClassMap(labels).numbers_by_name()
    used = (_FILENAME, _TEXT) if stated else (_FILENAME,)
    others = dict.fromkeys(
        c for t, role in zip(tables, roles, strict=True) for c in t.columns if c not in role + used
    )
    european = any(table.delimiter == ";" for table in tables)
    typers = {c: typer(c, [found.row.cells.get(c) for found in rows], european) for c in others}

    items, places = [], []
    for found, cell in zip(rows, cells, strict=True):
        image = DataError(found.row.fault) if found.row.fault else found.image
        if isinstance(image, DataError):
            items.append(rejected(tables[found.table], found, image))
            continue
        label = numbers[cell] if cell else UNLABELLED if labels else None
        features = {column: kind(found.row.cells.get(column)) for column, kind in typers.items()}
        text = None if label is None else labels.get(label, "")
        own = roles[found.table].image != _FILENAME and found.row.cells.get(_FILENAME)
        items.append(image.item(found.split, label, (str(own or image.name), text, features)))
        places.append(place_of(image))
    if unlabelled := sum(item.label == UNLABELLED for item in items):
        note(f"{count(unlabelled, 'row')} with no label got the label {UNLABELLED}")
    if repeats := len(places) - len(set(places)):
        note(f"{count(repeats, 'row')} named an image again, and each is a record of its own")
    return Listing(with_distinct_keys(items), labels)


def _stated_names(rows: Sequence[Located], cells: Sequence[str]) -> dict[int, str]:
    """Empty if rows disagree, as when a number was mended and its name was not."""
    texts = (found.row.cells.get(_TEXT) for found in rows)
    pairs = {(cell, str(text)) for cell, text in zip(cells, texts, strict=True) if cell and text}
    names = dict(pairs)
    if len(names) < len(pairs):
        note(f"rows of one {_LABEL} differ in {_TEXT}, so the classes have no names")
    if len(names) < len(pairs) or not are_numbers(names):
        return {}
    return {int(cell): text for cell, text in names.items() if cell != "-1"}


def _numbered(names: set[str], stated: dict[int, str], supplied: str | None) -> dict[int, str]:
    """Whole numbers are labels already. Names are numbered from 0."""
    if are_numbers(names):
        numbered = {int(name): name for name in names if name != "-1"} | stated
        return dict(sorted((numbered | (read_labels(supplied) if supplied else {})).items()))
    measured = sorted(name for name in names if re.fullmatch(r"-?\d*[.,]\d+", name))
    if 2 * len(measured) > len(names):
        hint = "add reader.label=none to keep the column as numbers"
        raise DataError(f"labels such as {measured[0]} are measurements, not classes", hint)
    note_look_alikes(names)
    return number_classes(names, supplied)
