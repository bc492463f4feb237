"""Tables with a declared delimiter, a leading index, or rows that cannot be parsed."""

import pytest
from helpers import save

from tfrecipes import DataError
from tfrecipes.base.notes import collecting
from tfrecipes.builtin.readers.tables.parsing import read_table
from tfrecipes.model import labels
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


def parsed(text):
    with collecting() as notes:
        return read_table(File.at(str(save("t.csv", text)))).rows, "".join(notes)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (r'"\"SALE\""', '"SALE"'),
        (r'"5\""', '5"'),
        (r'"a \"b\", c"', 'a "b", c'),
        (r'"C:\x\"', "C:\\x\\"),
        (r'"a\""b"', r"a\"b"),
    ],
)
def test_a_backslash_escapes_a_quote_only_where_csv_has_no_other_reading(cell, text):
    rows, _ = parsed(f"a.png, {cell}\nb.png, x\n")
    assert [row.cells["label"] for row in rows] == [text, "x"]


def test_quotation_marks_that_get_lost_are_reported():
    assert "line 2, lose its marks" in parsed('image,caption\na.png,"Stop" it says\n')[1]


def test_a_short_row_is_reported_and_is_an_error_if_its_cells_ran_together():
    rows, notes = parsed(
        "image|n|caption\na.jpg|0|An ant\nb.jpg|1 A bee\nc.jpg|2\nd.jpg|3|A\ne.jpg|4|B"
    )
    assert [row.line for row in rows if "delimiter seems to be missing" in row.error] == [3]
    assert "line 4 lack cells" in notes


@pytest.mark.parametrize(
    ("text", "names"),
    [("ant 0\nbee 1", ["ant", "bee"]), ("grade 0\ngrade 1", ["grade 0", "grade 1"])],
)
def test_a_class_list_may_end_each_line_with_its_number(text, names):
    assert list(labels.parse(text).values()) == names
