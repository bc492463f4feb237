"""Text in any usual encoding, and label maps."""

import pytest
from helpers import save

from tfrecipes import DataError
from tfrecipes.builtin.readers.common.listing import load_json
from tfrecipes.model import labels
from tfrecipes.model.labels import number_classes
from tfrecipes.storage.text import decode_text, is_binary, is_text


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_even_a_few_bytes_of_text_are_decoded_right(encoding):
    for text in ("", "café\nété\n", "0:€\n1:µm\n", "25°C\n", "“x”\n", "œuf\n", "0 .5 .5 .2 .2\n"):
        assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("data", "as_file", "as_value"),
    [
        ("café\n".encode(), True, True),
        ("café\n".encode("cp1252"), True, False),
        ("café\n".encode("utf-16"), True, False),
        (b"01\x1d17", True, False),
        (b"PK\x03\x04", False, False),
    ],
)
def test_a_file_may_be_text_in_any_encoding_but_a_feature_only_in_utf_8(data, as_file, as_value):
    assert is_binary(data) is not as_file
    assert is_text(data) is as_value


def test_any_name_comes_back_from_a_label_map():
    names = {0: "caf\udce9", 1: '"a\\\n', 2: "猫 é", 3: "\x1b[", 2**40: "it's # {"}
    assert labels.parse(labels.as_label_map(names)) == names


def test_a_label_map_may_hold_more_than_names():
    text = "# pets\nitem { name: 'a', id: 1, keypoints { id: 4 label: 'x' } frequency: RARE }"
    assert labels.parse(text) == {1: "a"}


def test_a_class_goes_by_the_name_that_the_annotations_use():
    path = str(save("map.pbtxt", "item { id: 3 name: 'cat' display_name: 'House cat' }"))
    assert number_classes(["cat"], path) == {3: "cat"}
    assert number_classes(["House cat"], path) == {3: "House cat"}


@pytest.mark.parametrize("text", ["item { id: one }", "item {" + " a {" * 5000], ids=len)
def test_a_bad_label_map_is_refused_by_name(text):
    with pytest.raises(DataError, match=r"map\.pbtxt: "):
        number_classes([], str(save("map.pbtxt", text)))


def test_deep_json_is_refused_by_name():
    with pytest.raises(DataError, match=r"a\.json: its JSON is nested too deeply"):
        load_json("[" * 10**5, "a.json")
