"""Parses the cells of a table that hold labels, splits and the names of images."""

import math
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note, warn_or_stop
from tfrecipes.base.text import first_few, to_bytes
from tfrecipes.builtin.rows.cells import is_decimal, is_float_column, is_missing_cell, unquote_list
from tfrecipes.builtin.rows.labels import (
    are_class_numbers,
    check_not_one_hot,
    label_features,
    regression_note,
    repeats_a_number,
)
from tfrecipes.builtin.rows.samples import classes_from_pairs
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.classes import UNLABELLED, ClassMap, note_similar_names, rarest_labels
from tfrecipes.model.labels import number_classes, read_labels
from tfrecipes.model.records.features import Bytes, Features, Floats
from tfrecipes.model.records.keys import LABEL_KEYS
from tfrecipes.storage import paths
from tfrecipes.storage.text import Verbatim

_TRUE, _FALSE = ("true", "yes", "1"), ("false", "no", "0")
FLAGS = _TRUE + _FALSE
_FRACTION = re.compile(r"[+-]?(\d*[.,]\d+([eE][+-]?\d+)?|\d+[eE]-\d+)")
_COMMA_PAIR = re.compile(r"\d+,\d+")
_WEB_URL = re.compile(r"https?://", re.IGNORECASE)
_RENAME_SPLITS = "to keep them apart, rename them in the table, as in test_1 and test_2"


def is_image_name(cell: str) -> bool:
    """Return whether a cell ends in the extension of an image format."""
    return cell[cell.rfind(".") :].lower() in SUFFIXES


def is_web_url(cell: object) -> bool:
    """Return whether a cell is an HTTP or HTTPS URL."""
    return isinstance(cell, str) and bool(_WEB_URL.match(cell))


def is_image_reference(cell: str) -> bool:
    """Return whether a cell may refer to an image, by a file name or a URL."""
    return is_image_name(cell) or is_web_url(cell)


def to_caption(cell: Any) -> Bytes:
    """Return a text, or a list of them, as captions."""
    texts = cell if isinstance(cell, list) else [cell]
    return Bytes(to_bytes(str(text)) for text in texts if text is not None)


def normalize_label(cell: Any) -> str:
    """Return a label cell as NFC text, with 3.0 as "3" and an empty cell as ""."""
    if isinstance(cell, list | dict):
        raise DataError(f"a label is {cell}", "add reader.label=none to keep the column as it is")
    if cell is None or cell == "" or type(cell) is Verbatim:
        return str(cell or "")
    text = unicodedata.normalize("NFC", str(int(cell) if isinstance(cell, bool) else cell))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)  # a spreadsheet's 3.0


class ParsedLabels(NamedTuple):
    """The classes of a column of labels, and what each of its cells means.

    If cells hold several classes or regression targets, add `features[i]` to a row's features, and
    give `make_sample` the `label_keys`. `labels[i]` is then only for its item.
    """

    classes: ClassMap
    labels: list[int | None]  # one for each cell; of several classes, the rarest
    uses_name_cells: bool
    label_keys: tuple[str, ...] = ()
    features: Sequence[Features] = ()  # one for each cell, if there are `label_keys`


def parse_labels(
    cells: Sequence[Any],
    labels_path: str | None = None,
    name_cells: Sequence[Any] = (),
    *,
    column: str = "label",
    separator: str | None = None,
    ambiguous_points: bool = False,
    repeats: Sequence[int] = (),
) -> ParsedLabels:
    """Return the classes of a column of images' labels, and each cell's class number.

    Whole numbers stay as they are, and names are numbered from 0. If any cell is a list, or there
    is a `separator`, every image has a list of classes. Numbers with fractions are regression
    targets, unless `labels_path` makes them the names of classes.

    Args:
        cells: The column of labels.
        labels_path: A file that numbers the classes.
        name_cells: A column that has the class name of each label that is a number.
        column: The column's name, under which regression targets are stored.
        separator: Splits a cell into several labels.
        ambiguous_points: As for `parse_column`.
        repeats: The number of rows that each cell stands for, if that is not one.
    """
    has_lists = bool(separator) or any(type(unquote_list(c)) is list for c in _distinct(cells))
    if has_lists:
        cells = [split_labels(unquote_list(cell), separator) for cell in cells]
    members = [member for cell in cells for member in cell] if has_lists else cells
    distinct = _distinct(members)
    is_regression = labels_path is None and _are_regression_targets(distinct, in_lists=has_lists)
    if not (has_lists or ambiguous_points):
        _check_decimal_commas(column, distinct, is_regression=is_regression)
    if is_regression:
        return _parse_targets(
            column, cells if has_lists else [[c] for c in cells], ambiguous_points
        )
    if not has_lists:
        parsed = _parse_classes(cells, labels_path, name_cells)
        _check_joined_labels(column, parsed.classes.values())
        return parsed
    names = [name for cell in name_cells for name in split_labels(unquote_list(cell), separator)]
    parsed = _parse_classes(members, labels_path, names if len(names) == len(members) else ())
    check_not_one_hot(column, {*parsed.classes.values()}, {*map(len, cells)} - {0})
    numbers, lists = iter(parsed.labels), []
    for cell in cells:
        in_cell = list(islice(numbers, len(cell)))
        if repeats_a_number(in_cell) and str(cell[0]).isdecimal():
            note(f"{column} repeats numbers, which are stored once (reader.label=none keeps them)")
        lists.append([n for n in dict.fromkeys(in_cell) if n is not None and n != UNLABELLED])
    features = [label_features(labels, parsed.classes) for labels in lists]
    rarest = rarest_labels(lists, repeats)
    return parsed._replace(labels=rarest, label_keys=LABEL_KEYS, features=features)


def _distinct(cells: Sequence[Any]) -> Sequence[Any]:
    """Return each cell once if all are plain text, since a million rows have few labels."""
    return [*{*cells}] if {*map(type, cells)} <= {str, type(None)} else cells


def _check_decimal_commas(column: str, cells: Sequence[Any], *, is_regression: bool) -> None:
    """Warn if a cell such as `1,0` is read as one number, since it may list two classes."""
    pairs = (cell for cell in cells if type(cell) is str and _COMMA_PAIR.fullmatch(cell))
    if numbers := [cell for cell in pairs if is_regression or normalize_label(cell) != cell]:
        note(f"{column}: {min(numbers)} is one number; {_separator_hint(',')}")


def _separator_hint(separator: str) -> str:
    setting = shlex.quote(f'reader.label_separator="{separator}"')
    return f"if it lists several, add {setting}"


def _check_joined_labels(column: str, names: Collection[str]) -> None:
    """Warn if class names may each list several labels, and stop detection if very likely."""
    for separator in "|;, ":  # the space is last, since joined labels may have spaces too
        if not any(separator in name for name in names):
            continue
        lists = {name: split_labels(name, separator) for name in names}
        joined = {name: parts for name, parts in lists.items() if len(parts) > 1}
        independent = _independent_parts(lists.values())
        combined = [name for name, parts in joined.items() if independent.issuperset(parts)]
        is_independent = [part in independent for parts in joined.values() for part in parts]
        vocabulary = {part for parts in lists.values() for part in parts}
        if not (2 * sum(is_independent) > len(is_independent) or 0 < len(vocabulary) < len(lists)):
            continue
        # Words also make compound names, such as `front left` beside `front` and `left`, but few.
        may_be_compounds = separator == " " and len(lists) <= 2 * len(vocabulary)
        is_likely = len(combined) > max(1, len(joined) / 2) and not may_be_compounds
        example = next(iter(combined or joined or lists))
        report = warn_or_stop if is_likely else note
        report(f"{column}: {example} is one class; {_separator_hint(separator)}")
        return


def _independent_parts(lists: Iterable[list[str]]) -> set[str]:
    """Return the parts that occur alone, or at no fixed distance from either end of their lists.

    The words of real names keep their place, as `retriever` comes last and a car's make first.
    """
    alone: set[str] = set()
    from_start: dict[str, set[int]] = defaultdict(set)
    from_end: dict[str, set[int]] = defaultdict(set)
    for parts in lists:
        if len(parts) == 1:
            alone.update(parts)
        for position, part in enumerate(parts):
            from_start[part].add(position)
            from_end[part].add(len(parts) - position)
    return alone | {p for p in from_start if len(from_start[p]) > 1 and len(from_end[p]) > 1}


def split_labels(cell: Any, separator: str | None) -> list[Any]:
    """Return the labels in a cell that holds any number of them."""
    if isinstance(cell, list):
        return [label for member in cell for label in split_labels(member, separator)]
    if separator is None or not isinstance(cell, str):
        return [] if cell is None or cell == "" else [cell]
    return list(filter(None, map(str.strip, cell.split(separator))))


def parse_class(label: str | int) -> str | int:
    """Return one of the labels in a text as a class number if it is one, and else as a name."""
    return int(label) if are_class_numbers([str(label)]) else label


def _are_regression_targets(cells: Sequence[Any], *, in_lists: bool) -> bool:
    """Return whether labels are numbers, some with fractions. Raises if a few are no numbers."""
    if in_lists and cells and all(type(cell) is float for cell in cells):
        return True  # a vector, such as [0.0, 1.0]
    if any(type(cell) is Verbatim for cell in cells):
        return False
    texts = {text for text in map(normalize_label, cells) if not is_missing_cell(text)}
    fractions = sorted(filter(_FRACTION.fullmatch, texts))
    if not fractions:
        return False
    others = sorted(text for text in texts if not is_decimal(text.replace(",", ".")))
    if others and 2 * len(fractions) > len(texts):
        raise DataError(
            f"labels such as {fractions[0]} are measurements, but {others[0]} is not a number",
            "correct it, or add reader.label=none to keep the column as it is",
        )
    return not others


def _parse_targets(
    column: str, cells: Sequence[Sequence[Any]], ambiguous_points: bool
) -> ParsedLabels:
    """Return regression targets, given the numbers in each cell. A missing one is an empty list."""
    texts = [[normalize_label(number) for number in cell] for cell in cells]
    present = [text for cell in texts for text in cell if not is_missing_cell(text)]
    if not is_float_column(column, present, ambiguous_points):
        hint = "write them with a decimal point, or add reader.label=none to keep them as text"
        raise DataError(f"the numbers in {column} could be decimals, or thousands", hint)
    note(regression_note(column))

    def target(cell: list[str]) -> Floats:
        if all(map(is_missing_cell, cell)):
            return Floats()
        return Floats(math.nan if is_missing_cell(t) else float(t.replace(",", ".")) for t in cell)

    features: list[Features] = [{column: target(cell)} for cell in texts]
    return ParsedLabels(ClassMap(), [None] * len(cells), False, (column,), features)


def _parse_classes(
    cells: Sequence[Any], labels_path: str | None, name_cells: Sequence[Any]
) -> ParsedLabels:
    """Return the classes of cells that hold one label each, and each cell's class number."""
    texts = list(map(normalize_label, cells))
    distinct = set(filter(None, texts))
    missing = set(filter(is_missing_cell, distinct))
    if not (distinct - missing and all(text.isdecimal() for text in distinct - missing)):
        missing = set()  # among names, `none` may be a class
    distinct -= missing
    stated = ClassMap()
    if are_class_numbers(distinct):
        rows = zip(texts, name_cells, strict=False)
        pairs = {(int(text), str(name)) for text, name in rows if name and text in distinct}
        stated = classes_from_pairs(pair for pair in pairs if pair[0] != UNLABELLED)
        names = {int(text): text for text in distinct - {"-1"}} | stated
        names |= read_labels(labels_path) if labels_path else {}
        classes = ClassMap(sorted(names.items()))
    else:
        classes = _number_names(distinct, labels_path, first=0)
    numbers = dict.fromkeys(("-1", *missing), UNLABELLED) | {str(n): n for n in classes}
    if not stated:
        numbers |= classes.numbers_by_name()
    unlabelled = UNLABELLED if classes else None
    labels = [numbers[text] if text else unlabelled for text in texts]
    return ParsedLabels(classes, labels, bool(stated))


def number_box_classes(texts: set[str], labels_path: str | None) -> tuple[ClassMap, dict[str, int]]:
    """Return the box classes and `{label text: number}`. 0 is reserved for the background."""
    if not are_class_numbers(texts) or "-1" in texts:
        if are_class_numbers(texts) and len(texts) > 1 and not labels_path:
            note(
                "a box has the class -1, so all classes were numbered from 1 as names, with 10 "
                "before 2; to choose the numbers, give reader.labels a file of NUMBER:NAME lines"
            )
        classes = _number_names(texts, labels_path, first=1)
        return classes, classes.numbers_by_name()
    classes = read_labels(labels_path) if labels_path else ClassMap()
    if texts <= set(classes.values()):
        return classes, classes.numbers_by_name()
    names = {int(text): text for text in texts} | classes
    shift = 1 if 0 in names else 0
    if shift:
        note("the classes count from 0, which is the background, so each label is its class plus 1")
    classes = ClassMap((number + shift, name) for number, name in sorted(names.items()))
    return classes, {text: int(text) + shift for text in texts}


def _number_names(names: Collection[str], labels_path: str | None, first: int) -> ClassMap:
    """Number class names from `first`, and warn if two are nearly the same."""
    note_similar_names(names)
    return number_classes(names, labels_path, first)


@lru_cache(256)
def parse_split(text: str, column: str) -> str:
    """Return the split that a cell names, or that a flag in a column such as `is_valid` means."""
    name = _split_word(text)
    if name in FLAGS and (flagged := paths.split_in(column)):
        unflagged = "test" if flagged == "train" else "train"
        return flagged if name in _TRUE else unflagged
    return paths.split_named(name) or name


def _split_word(text: str) -> str:
    return re.sub(r"\W+", "_", unicodedata.normalize("NFKC", text).lower()).strip("_")


def note_merged_splits(names: Mapping[str, str], hint: str = _RENAME_SPLITS) -> None:
    """Warn if texts such as `test1` and `test2` are one split, given `{text: split}`.

    Synonyms and spellings, such as `val` and `Validation`, are not reported.
    """
    by_split: dict[str, dict[str, str]] = defaultdict(dict)
    for text, split in sorted(names.items()):
        word = _split_word(text)
        by_split[split].setdefault(paths.SPLIT_SYNONYMS.get(word, word), text)
    for split, texts in by_split.items():
        if len(texts) > 1:
            note(f"the splits {first_few(texts.values())} were merged into {split}; {hint}")
