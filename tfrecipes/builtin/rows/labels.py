"""The rules for labels that tables, `write` and foreign rows (Parquet files and tars) share.

They agree that whole numbers stay, that names are numbered from 0 in sorted order, that an empty
label is no class, and that one-hot flags are no classes. Their released results differ in these
ways, which must stay:

- Two Unicode forms of a name are one class in a table and in Parquet, and two in `write`.
- Digits in text are class numbers in a table, whose cells have no types, and names elsewhere.
- A number that a list repeats is stored once from a table, refused by `write`, and kept in Parquet.
- Fractions are regression targets from a table or `write`, and a plain feature in Parquet. So is a
  list in Parquet, unless it is a `ClassLabel` or `reader.label` names it.
- A tar's only label is the whole number in its `.cls` member. Its JSON fields are features.
- A column `split` gives the split in a table and in `write`. Foreign rows have their file's.
- A table numbers the classes of boxes from 1. Foreign boxes keep their numbers or names, and are
  clipped as a table's only under a schema's keys. `write` takes no column for boxes.

`test_same_rows.py` in tfrecipes-datasets sends the same rows through all four.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.model.classes import UNLABELLED
from tfrecipes.model.records.features import Bytes, Features, Ints
from tfrecipes.model.records.keys import LABEL_KEYS

_CLASS_NUMBER = re.compile(r"0|[1-9]\d{0,17}|-1")


def are_class_numbers(texts: Iterable[str]) -> bool:
    """Return whether all texts are class numbers. An id such as 007 is a name."""
    return all(map(_CLASS_NUMBER.fullmatch, texts))


def number_of_name(name: str, names: Sequence[str]) -> int:
    """Return a name's position in a list of classes, or `UNLABELLED` if it is not among them."""
    position = bisect_left(names, name)  # quick where names were numbered in sorted order
    if name in names[position : position + 1]:
        return position
    return names.index(name) if name in names else UNLABELLED


def note_renumbered(name: str, number: int, names: Sequence[str]) -> None:
    """Warn if sorted `names` are numbers in text, and this one was given another `number`."""
    # Digits sort before letters, so the first and the last name speak for the rest.
    if (
        name.isdecimal()
        and name != str(number)
        and are_class_numbers([name, *names[:1], *names[-1:]])
    ):
        note(
            "the labels are digits in text, so they were numbered from 0 as names, "
            "with 10 before 2; give them as integers to keep their values"
        )


def repeats_a_number(labels: Sequence[object]) -> bool:
    """Return whether a list repeats a class number, as flags and sequences do, but no classes."""
    numbers = [label for label in labels if isinstance(label, int) and label >= 0]
    return len({*numbers}) < len(numbers)


def label_features(numbers: Collection[int], classes: Mapping[int, str]) -> Features:
    """Return the features of an image with several classes: their numbers and their names."""
    label_key, text_key = LABEL_KEYS
    texts = Bytes(to_bytes(classes.get(number, "")) for number in numbers)
    return {label_key: Ints(numbers), text_key: texts}


def are_one_hot(values: Collection[object], lengths: Collection[int]) -> bool:
    """Return whether lists of labels are all equally long, and hold only 0 and 1."""
    return len(lengths) == 1 and min(lengths) > 1 and {*map(str, values)} <= {"0", "1"}


def check_not_one_hot(
    column: str,
    values: Collection[object],
    lengths: Collection[int],
    how_to_keep: str = "give them as floats",
) -> None:
    """Raise `DataError` if lists of labels `are_one_hot`. `how_to_keep` is a part of the hint."""
    if are_one_hot(values, lengths):
        raise DataError(
            f"{column}: each row has {min(lengths)} flags, which are not numbers of classes",
            f"list the positions of the ones, or {how_to_keep} to store them as they are",
        )


def regression_note(column: str) -> str:
    """Return the warning that a column of labels was read as regression targets."""
    return f"{column} has fractions, so it is stored as a regression target, and not as classes"
