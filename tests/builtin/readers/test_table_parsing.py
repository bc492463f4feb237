"""Tables with a declared delimiter, a leading index, or rows that cannot be parsed."""

import pytest

from tfrecipes import DataError
from tfrecipes.builtin.readers.tables.parsing import read_table
from tfrecipes.storage.file import File


@pytest.fixture
def parse(tmp_path):
    def parse(text):
        (tmp_path / "table.csv").write_text(text)
        return read_table(File.at(str(tmp_path / "table.csv")))

    return parse


@pytest.mark.parametrize(
    "text",
    [
        "sep=|\nimage|label\n1.jpg|cat\n",
        ",image,label\n0,1.jpg,cat\n",
        'image,label\n="1.jpg",cat\n',
        "My photos,\nimage,label\n1.jpg,cat\n",
    ],
)
def test_what_spreadsheets_and_pandas_add_is_removed(parse, text):
    assert [row.cells for row in parse(text).rows] == [{"image": "1.jpg", "label": "cat"}]


def test_bad_json_lines_fail_only_their_own_rows(parse):
    rows = parse('{"image": "1.jpg"}\n{"image":\n[1]\n').rows
    assert [bool(row.error) for row in rows] == [False, True, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("PK\x03\x04", "it is a spreadsheet"),
        ("image,label,label\n1.jpg,a,b\n", "two columns are called label"),
        ('{\n"image": "1.jpg"\n}\n', "not a line of JSON"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused(parse, text, message):
    with pytest.raises(DataError, match=message):
        parse(text)
