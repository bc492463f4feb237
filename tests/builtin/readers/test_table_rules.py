"""Tables, `pattern` and lists of URLs read the same cells in the same way."""

import pytest
from helpers import save
from scanning import images

from tfrecipes import Input, UrlList
from tfrecipes.base.notes import collecting
from tfrecipes.builtin.readers.pattern.reader import Pattern
from tfrecipes.builtin.readers.pattern.tables import JoinedTable
from tfrecipes.builtin.readers.tables.reader import Csv

READERS = ["csv", "pattern", "urls"]


def listed(kind, header, rows, delimiter=",", **settings):
    """Return the items of a table with a row for each image, its classes, and the warnings."""
    names = [f"{n}.jpg" for n in range(len(rows))]
    images(" ".join(names))
    prefix = "http://127.0.0.1:9/" if kind == "urls" else ""
    body = (f"{prefix}{name}{delimiter}{row}" for name, row in zip(names, rows, strict=True))
    path = save("in/t.csv", "\n".join([f"image{delimiter}{header}", *body]))
    if kind == "pattern":
        reader, path = Pattern(("{image:.+jpg}",), tables=(JoinedTable("t.csv"),), **settings), "in"
    else:
        reader = (UrlList if kind == "urls" else Csv)(**settings)
    with collecting() as notes:
        listing = reader.scan(Input(path))
        return list(listing.items), listing.labels, "\n".join(notes)


def splits(kind, cells, **settings):
    items, _, notes = listed(kind, "split", cells, **settings)
    return [item.split for item in items], notes


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize(
    "cells", [["test", "not_test"], ["train", "train_extra", "test_seen", "test_unseen"]]
)
def test_splits_that_share_a_word_stay_apart(kind, cells):
    assert splits(kind, cells) == (cells, "")


@pytest.mark.parametrize("kind", READERS)
def test_synonyms_are_one_split(kind):
    cells = ["Training", "train", "val", "Validation"]
    assert splits(kind, cells) == (["train", "train", "validation", "validation"], "")


@pytest.mark.parametrize("kind", READERS)
def test_numbered_splits_are_merged_with_a_warning(kind):
    names, notes = splits(kind, ["test1", "test2"])
    assert names == ["test", "test"]
    assert "test1, test2 were merged into test" in notes
    assert splits(kind, ["test_1", "test_2"]) == (["test_1", "test_2"], "")


def test_pattern_shortens_splits_that_stay_apart_and_says_so():
    names, notes = splits("pattern", ["train_set", "not_test"])
    assert names == ["train", "test"]
    assert "not_test became test" in notes
    values = {"split": {"train_set": "train", "not_test": "rest"}}
    assert splits("pattern", ["train_set", "not_test"], values=values) == (["train", "rest"], "")


def test_cells_match_the_splits_of_paths_whose_merging_is_reported():
    images("test_seen/0.jpg test_unseen/1.jpg")
    save("in/t.csv", "id,split,label\n0,test_seen,a\n1,test_unseen,b\n")

    def scan(**settings):
        reader = Pattern(("{split}/{id}.jpg",), tables=(JoinedTable("t.csv"),), **settings)
        with collecting() as notes:
            return [(item.split, item.label) for item in reader.scan(Input("in")).items], notes

    items, (warning,) = scan()
    assert items == [("test", 0), ("test", 1)]
    assert "test_seen, test_unseen were merged into test" in warning
    values = {"split": {"test_seen": "seen", "test_unseen": "unseen"}}
    assert scan(values=values) == ([("seen", 0), ("unseen", 1)], [])


@pytest.mark.parametrize("kind", READERS)
def test_the_rarest_class_is_that_of_the_fewest_rows(kind):
    lists = [["common", "rare"], *[["common"]] * 4, ["rare", "x"], ["rare", "y"]]
    items, classes, _ = listed(kind, "label", [f'"{names}"' for names in lists])
    assert classes[items[0].label] == "rare"


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("step", [1, -1])
def test_rounding_is_reported_in_any_batch(monkeypatch, kind, step):
    monkeypatch.setattr("tfrecipes.builtin.readers.tables.parsing._HEAD_ROWS", 2)
    monkeypatch.setattr("tfrecipes.builtin.readers.tables.parsing._BATCH_ROWS", 2)
    cells = ["0.5", "1", "2", "3", "4", "1700000001"][::step]
    assert "becomes 1700000000" in listed(kind, "time", cells)[2]
    assert "float32" not in listed(kind, "time", ["1", "1700000001"])[2]


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("cell", ["2,0", "2,1"])
def test_a_decimal_comma_that_may_separate_labels_is_reported(kind, cell):
    rows = [f'"{cell}"', "1"]
    assert 'reader.label_separator=","' in listed(kind, "label", rows)[2]
    _, classes, notes = listed(kind, "label", rows, label_separator=",")
    assert (set(classes), notes) == ({1, *map(int, cell.split(","))}, "")
    assert "separator" not in listed(kind, "label", rows, ";")[2]


@pytest.mark.parametrize("kind", ["csv", "pattern"])
def test_one_clear_decimal_shows_that_points_mark_no_thousands(kind):
    corners = ("xmin", "ymin", "xmax", "ymax")

    def failures(*rows):
        items = listed(kind, ";".join([*corners, "label"]), rows, ";", boxes=corners)[0]
        return [str(item.data) for item in items if isinstance(item.data, Exception)]

    assert failures("10.5;1;20.125;20;a", "1;1;20;20;b") == []
    (error,) = failures("10;1;20.125;20;a", "1;1;20;20;b")
    assert "decimal or thousands" in error


@pytest.mark.parametrize("kind", ["csv", "pattern"])
def test_a_box_class_of_minus_one_is_reported(kind):
    corners = ("xmin", "ymin", "xmax", "ymax")
    table = ",".join([*corners, "label"]), [f"1,1,20,20,{n}" for n in (-1, 2, 10)]
    _, classes, notes = listed(kind, *table, boxes=corners)
    assert classes == {1: "-1", 2: "10", 3: "2"}
    assert "reader.labels" in notes
    labels = str(save("labels.txt", "2:2\n10:10\n11:-1\n"))
    assert listed(kind, *table, boxes=corners, labels=labels)[1:] == (
        {2: "2", 10: "10", 11: "-1"},
        "",
    )


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("names", [["a  b", "a b"], ["cat", "cat."], ["Cat", "cat"]])
def test_similar_classes_are_kept_apart_and_reported(kind, names):
    _, classes, notes = listed(kind, "label", names)
    assert classes == dict(enumerate(names))
    assert f"kept apart: {names[0]!r} and {names[1]!r}" in notes
