"""A row's values are stored exactly, or the user is told."""

import math
from datetime import date, datetime

import numpy as np
import pytest

from tfrecipes import Bytes, ClassMap, DataError, Floats, Ints
from tfrecipes.base.notes import collecting
from tfrecipes.builtin.rows.cells import parse_column
from tfrecipes.builtin.rows.samples import RowScanner
from tfrecipes.builtin.rows.text import parse_labels
from tfrecipes.builtin.rows.values import first_rounded, to_features, to_name_or_number


def convert(*values):
    """Return what a column of these values is stored as, and the warnings."""
    with collecting() as notes:
        scanner, rows = RowScanner(), [to_features({"v": value}) for value in values]
        for row in rows:
            scanner.add(None, row)
        converter = scanner.finish()
    return [converter.features(row)["v"] for row in rows], notes


@pytest.mark.parametrize(
    "number", [0.1, 4.37, 2**24, 2.0**60, 6.02e23, float(np.float32(0.1)), math.nan, -math.inf]
)
def test_float32_keeps_what_is_exact_or_prints_the_same(number):
    assert first_rounded([number]) is None


@pytest.mark.parametrize("number", [2**24 + 1, 1700000100.0, 1 / 3, 48.8583701, 1e-60, 1e300])
def test_float32_changes_ids_times_and_long_fractions(number):
    assert first_rounded([math.nan, 0.5, number]) == number


@pytest.mark.parametrize(
    ("values", "change"),
    [
        ([0.5, 1700000100.0], "1700000100.0 becomes 1700000128"),
        ([16777217, None, 0.5], "16777217 becomes 16777216"),
        ([np.array([0.25, 1 / 3])], "0.3333333333333333 becomes 0.33333334"),
    ],
)
def test_a_column_that_float32_rounds_is_reported_once(values, change):
    assert convert(*values)[1] == [f"the column v is stored as float32, so {change}"]


def test_large_integers_and_float32_arrays_need_no_warning():
    assert convert(2**60 + 1, None) == ([[2**60 + 1], []], [])
    assert convert(np.float32([1 / 3]))[1] == []


@pytest.mark.parametrize(
    ("value", "texts"),
    [
        (np.datetime64("2021-03-04"), ["2021-03-04"]),
        (np.datetime64("2021-03-04T05:06:07", "ns"), ["2021-03-04T05:06:07"]),
        (np.datetime64("2021-03-04T05:06:07.000000008"), ["2021-03-04T05:06:07.000000008"]),
        (
            np.array(["2021-03-04T05", "2022"], "M8[ns]"),
            ["2021-03-04T05:00:00", "2022-01-01T00:00:00"],
        ),
        ([date(2021, 3, 4), datetime(2021, 3, 4, 5)], ["2021-03-04", "2021-03-04T05:00:00"]),
        ([[b"a\0", b"b"]], ["a\0", "b"]),
    ],
)
def test_times_and_nested_bytes_are_stored_whole(value, texts):
    assert convert(value) == ([[text.encode() for text in texts]], [])


def test_every_missing_value_is_an_empty_list_or_no_label():
    pandas = pytest.importorskip("pandas")
    missing = [None, pandas.NA, pandas.NaT, np.datetime64("NaT", "ns"), np.ma.masked]
    assert convert(7, *missing) == ([[7], [], [], [], [], []], [])
    assert {to_name_or_number(value, "label") for value in missing} == {None}


@pytest.mark.parametrize("value", [np.zeros((4, 5, 3), np.uint8), [[1, 2], [3, 4]]])
def test_a_lost_shape_is_reported(value):
    (warning,) = convert(value)[1]
    assert warning.startswith("v is stored as a flat list, without its shape")


def test_a_refused_row_has_no_effect():
    scanner = RowScanner()
    scanner.add("cat", {"a": Ints([1]), "b": Ints([1])})
    with pytest.raises(DataError, match="b: it holds text"):
        scanner.add("ant", {"a": Floats([1 / 3]), "b": Bytes([b"x"])})
    converter = scanner.finish()
    assert converter.classes == {0: "cat"}
    assert converter.kinds == {"a": Ints, "b": Ints}


@pytest.mark.parametrize("earlier", [None, ClassMap({0: "ant"})])
def test_classes_that_contradict_earlier_rows_are_refused(earlier):
    scanner = RowScanner(earlier)
    scanner.add("ant", {})
    with pytest.raises(DataError, match="different lists of classes"):
        scanner.set_classes(ClassMap({0: "cat"}))


def test_rows_that_disagree_on_a_class_name_give_no_names():
    scanner = RowScanner()
    scanner.add(1, {}, [(1, "cat")])
    scanner.add(1, {}, [(1, "dog")])
    with collecting() as notes:
        assert scanner.finish().class_name(1) is None
    assert notes == ["label 1 is called both cat and dog, so the classes have no names"]


@pytest.mark.parametrize(
    ("cells", "kind", "features", "warning"),
    [
        (["20240101", "NA", "-3"], Ints, [[20240101], [], [-3]], ""),
        (["1,5", "", "2"], Floats, [[1.5], [], [2]], ""),
        (["007", ""], Bytes, [[b"007"], [b""]], ""),
        (["1,500", "2"], Bytes, [[b"1,500"], [b"2"]], "a decimal comma, or thousands"),
        (["1", "2", "1e400"], Bytes, [[b"1"], [b"2"], [b"1e400"]], "1e400 is not a plain number"),
        ([2**60 + 1, None, [True, 2]], Ints, [[2**60 + 1], [], [1, 2]], ""),
        ([2**64 - 1, 7], Bytes, [[b"18446744073709551615"], [b"7"]], ""),
        ([2**64, 0.5], Floats, [[2.0**64], [0.5]], ""),
        ([["a", "b"], "c"], Bytes, [[b"a", b"b"], [b"c"]], ""),
        ([{"a": 1}, "c"], Bytes, [[b'{"a": 1}'], [b"c"]], ""),
    ],
)
def test_all_the_cells_of_a_column_decide_its_kind(cells, kind, features, warning):
    with collecting() as notes:
        parsed = parse_column("v", cells)
    assert parsed == features
    assert set(map(type, parsed)) == {kind}
    assert [warning in note for note in notes] == ([True] if warning else [])


def test_nested_captions_are_stored_as_json():
    assert parse_column("caption", [[{"text": "a"}], "b"]) == [[b'[{"text": "a"}]'], [b"b"]]


@pytest.mark.parametrize(
    ("cells", "classes", "labels"),
    [
        (["dog", "", "none"], {0: "dog", 1: "none"}, [0, -1, 1]),
        (["10", "3.0", "NA"], {3: "3", 10: "10"}, [10, 3, -1]),
        ([None, ""], {}, [None, None]),
    ],
)
def test_numbers_stay_labels_and_names_are_numbered(cells, classes, labels):
    assert parse_labels(cells)[:3] == (classes, labels, False)


@pytest.mark.parametrize("cells", [["0.5", "1.5", "tall"], [{"a": 1}]])
def test_measurements_among_words_and_dicts_are_no_labels(cells):
    with pytest.raises(DataError, match=r"reader\.label=none"):
        parse_labels(cells)


@pytest.mark.parametrize(("names", "warnings"), [("1 2 10", 1), ("0 1", 0), ("007 008", 0)])
def test_digits_in_text_that_get_other_numbers_are_reported(names, warnings):
    scanner = RowScanner()
    for name in names.split():
        scanner.add(name, {})
    with collecting() as notes:
        assert list(scanner.finish().classes.values()) == sorted(names.split())
    assert len(notes) == warnings
