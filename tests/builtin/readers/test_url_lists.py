"""Listing tables of URLs, which makes no request. The package tfrecipes-urls tests downloads."""

import json

import pytest
from helpers import ROOT, cli, encode, picture, save

from tfrecipes import Bytes, ConfigError, DataError, Floats, Input, Ints, UrlList
from tfrecipes.base.notes import collecting
from tfrecipes.builtin.readers.tables.url_files import is_url_list
from tfrecipes.builtin.rows.cells import parse_column

URL = "http://127.0.0.1:9"


def previews(path, **settings):
    reader = UrlList(**settings)
    listing = reader.scan(Input(path))
    return [reader.preview(item) for item in listing.items], listing.labels


def test_a_column_has_one_kind_over_all_blocks_and_batches(monkeypatch):
    monkeypatch.setattr("tfrecipes.storage.text._BLOCK_BYTES", 50)
    monkeypatch.setattr("tfrecipes.builtin.readers.tables.parsing._HEAD_ROWS", 3)
    monkeypatch.setattr("tfrecipes.builtin.readers.tables.parsing._BATCH_ROWS", 2)
    rows = [f'{URL}/{n},{n},{n},,"line {n}\nand é"' for n in range(6)] + [f"{URL}/6,0.5,x,7,"]
    samples, _ = previews(save("a.csv", "\n".join(["url,score,code,late,text", *rows])))
    first, last = samples[0].features, samples[-1].features
    assert [type(first[key]) for key in ("score", "code", "late")] == [Floats, Bytes, Ints]
    assert [first[key] for key in ("score", "code", "late")] == [[0], [b"0"], []]
    assert [last[key] for key in ("score", "code", "late")] == [[0.5], [b"x"], [7]]
    texts = [sample.features["text"][0].decode() for sample in samples]
    assert texts == [*(f"line {n}\nand é" for n in range(6)), ""]


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("v", [1, None, [True, 2]], [Ints([1]), Ints(), Ints([1, 2])]),
        ("v", ["1,5", "NA", "2"], [Floats([1.5]), Floats(), Floats([2])]),
        ("v", ["a", None, ["b", "c"]], [Bytes([b"a"]), Bytes(), Bytes([b"b", b"c"])]),
        ("v", [7, 2**63], [Bytes([b"7"]), Bytes([b"9223372036854775808"])]),
        ("caption", ["1", "", "['b', 'c']"], [Bytes([b"1"]), Bytes(), Bytes([b"b", b"c"])]),
    ],
)
def test_a_column_gives_the_features_of_any_table(monkeypatch, column, cells, expected):
    monkeypatch.setattr("tfrecipes.builtin.readers.tables.parsing._HEAD_ROWS", 1)
    monkeypatch.setattr("tfrecipes.builtin.readers.tables.parsing._BATCH_ROWS", 1)
    rows = [json.dumps({"url": f"{URL}/{n}", column: cell}) for n, cell in enumerate(cells)]
    samples, _ = previews(save("a.jsonl", "\n".join(rows)))
    for features in [sample.features[column] for sample in samples], parse_column(column, cells):
        assert features == expected
        assert list(map(type, features)) == list(map(type, expected))


def test_targets_that_may_be_thousands_are_refused():
    with pytest.raises(DataError, match="decimals, or thousands"):
        previews(save("a.csv", f"url;label\n{URL}/0;1.024\n{URL}/1;2.500\n"))


def test_labels_and_splits_are_read_as_in_any_table():
    save("a.csv", f"link,label,split,sha256\n{URL}/0,dog cat,val,x\n{URL}/1,dog,train,y\n")
    samples, classes = previews("a.csv", label_separator=" ")
    assert classes == {0: "cat", 1: "dog"}
    assert [sample.labels for sample in samples] == [(1, 0), (1,)]
    assert [item.split for item in UrlList().scan(Input("a.csv")).items] == ["validation", "train"]
    assert samples[0].features["listed_sha256"] == [b"x"]


@pytest.mark.parametrize(("has_image", "expected"), [(False, True), (True, False)])
def test_a_table_whose_images_are_beside_it_is_no_list_of_urls(has_image, expected):
    save("in/a.csv", f"id,url\nabc,{URL}/abc\n")
    if has_image:
        save("in/abc.jpg", encode(picture()))
    assert is_url_list(Input("in")) is is_url_list(Input("in/a.csv")) is expected


@pytest.mark.parametrize("settings", [[], ["+recipe=urls"]])
def test_without_the_package_the_error_says_how_to_install_it(settings):
    save("a.txt", f"{URL}/0.jpg\n")
    done = cli("input=a.txt", *settings, status=2, env={"TFRECIPES_PLUGINS": ""})
    assert str(ROOT / "plugins/tfrecipes-urls") in done.stderr


def test_a_table_without_urls_in_a_folder_of_lists_is_reported():
    save("in/a.txt", f"url\n{URL}/w_1,h_2/a\n{URL}/w_1,h_2/b\n")
    save("in/stats.csv", "rows,bytes\n2,99\n")
    with collecting() as notes:
        samples, _ = previews("in")
    assert samples[1].features["url"] == [f"{URL}/w_1,h_2/b".encode()]
    assert "tables that list no URLs were ignored" in notes[0]


def test_an_empty_label_separator_is_refused():
    with pytest.raises(ConfigError, match="label_separator is empty"):
        UrlList(label_separator="")


def test_settings_keep_their_positions():
    names = [
        "image",
        "caption",
        "checksum",
        "label",
        "label_separator",
        "labels",
        "split",
        "encoding",
    ]
    assert UrlList(*names) == UrlList(**{name: name for name in names})
