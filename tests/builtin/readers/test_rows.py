"""No row of a table vanishes, and each gets its own image."""

import csv
import io
import random

import pytest
from helpers import encode, picture, save
from scanning import JPEG, images, scan

from tfrecipes import ConfigError, DataError
from tfrecipes.storage.text import escape, unescape


def table(text, names="0.jpg 1.jpg 2.jpg 3.jpg #4.jpg", ending="csv", **settings):
    images(names)
    return scan(save(f"in/t.{ending}", text), **settings)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("0.jpg,\n1.jpg,a\n2.jpg,b\n3.jpg,b\n", ["", "a", "b", "b"]),
        ("0.jpg\n1.jpg,a\n2.jpg,b\n3.jpg,b\n", ["", "a", "b", "b"]),
        ("My photos\nfile,label\n0.jpg,\n1.jpg,\n2.jpg,\n3.jpg,a\n", ["", "", "", "a"]),
        ("file,label,,age\n0.jpg,a,x,1\n1.jpg,b,x,2\n", ["a", "b"]),
        ("id,label,,age\n0,a,x,1\n1,b,x,2\n", ["a", "b"]),
        ("file,label\n# checked\n0.jpg,a\n#4.jpg,\n", ["a", ""]),
        ('file,label,note\n0.jpg,a,5" wide\n1.jpg,b,"two\nlines" \n', ["a", "b"]),
        ("image_name,label_name\n0.jpg,a\n", ["a"]),
    ],
)
def test_every_row_is_a_sample(text, labels):
    assert [sample.text for sample in table(text).samples] == labels


@pytest.mark.parametrize("rows", ['0.jpg,"a\n1.jpg,b', '0,"a\n1,"b\n2,c', '0.jpg,"a\n1.jpg,b"'])
def test_a_stray_quotation_mark_swallows_no_rows(rows):
    with pytest.raises(DataError, match="quotation mark on line 2"):
        table(f"file,label\n{rows}\n")


@pytest.mark.parametrize("between", [" ", "\t", "   "])
def test_lists_of_names_and_labels_are_tables(between):
    images("images/1.jpg images/2.jpg images/3.jpg")
    save("in/train.txt", f"1.jpg{between}0\r\n2.jpg{between}5\r\n")
    save("in/val.txt", f"images/3.jpg{between}5")
    found = [(item.key, item.split, item.label) for item in scan().items]
    assert found == [
        ("images/1.jpg", "train", 0),
        ("images/2.jpg", "train", 5),
        ("images/3.jpg", "validation", 5),
    ]


def test_a_table_is_found_however_late_it_names_an_image():
    images("z.jpg")
    for number in range(6):
        save(f"in/a{number}.csv", "colour,code\nred,1\n")
    save("in/z.csv", "file,label\n" + "".join(f"{n}.jpg,a\n" for n in range(300)) + "z.jpg,b")
    found = scan()
    assert found.classes == {"z.jpg": "b"} and len(found.errors) == 300
    assert "no known image column were ignored: in/a0.csv" in found.notes


def test_a_folder_may_hold_only_the_table():
    images("a.jpg", "pictures"), save("in/train.csv", "filename,label\na.jpg,cat\n")
    assert scan(images="pictures").classes == {"a.jpg": "cat"}


@pytest.mark.parametrize(
    ("files", "rows", "found"),
    [
        ("images/a.jpg masks/a.png masks/b.png", "a.jpg b.jpg", "images/a.jpg"),
        ("a.png masks/a.png masks/b.png", "a b", "a.png"),
        ("a.jpg thumbs/a.jpg thumbs/b.jpg", "a.jpg b.jpg", "a.jpg"),
        ("img/a.jpg b.jpg", "img/a.jpg img/b.jpg", "img/a.jpg"),
        ("cat/a.jpg dog/b.jpg", "/far/cat/a.jpg /far/cat/b.jpg", "cat/a.jpg"),
        ("1.jpg 2.jpg", "north/1.jpg south/1.jpg north/2.jpg", "2.jpg"),
        ("a/1.jpg b/1.jpg", "b/1.jpg c/1.jpg", "b/1.jpg"),
        ("a.jpeg b.JPG", "a.jpg b.jpg", "a.jpeg b.JPG"),
        ("a.png b.png", "a.jpg b.jpg", "a.png b.png"),
        ("cat/a.jpg dog/b.jpg", "C:\\far\\a.jpg b", "cat/a.jpg dog/b.jpg"),
    ],
)
def test_no_look_alike_stands_in_for_a_missing_image(files, rows, found):
    result = table("image,label\n" + "".join(f"{row},x\n" for row in rows.split()), files)
    assert list(result.classes) == found.split()
    assert len(result.errors) == len(rows.split()) - len(found.split())


def test_a_decimal_that_float32_rounds_is_reported():
    notes = table("file,label,at,fine\n0.jpg,a,1700000001.25,0.1234567\n").notes
    assert "the column at is stored as float32" in notes and "fine" not in notes


def test_a_line_of_json_that_is_nested_too_deeply_is_reported():
    text = '{"file": "0.jpg"}\n{"file": ' + "[" * 10**5 + "]" * 10**5 + "}"
    assert table(text, ending="jsonl").errors == [
        "in/t.jsonl: row 2: its JSON is nested too deeply"
    ]


def test_any_text_comes_back_from_a_table_and_none_of_it_runs():
    rng = random.Random(0)
    pieces = [*"=+-@'\" \t\r\n\x1b\x9b,;\\#a1é\u202e\u200b\udce9\U000e0001", "e\u0301", "'\""]
    texts = {"".join(rng.choices(pieces, k=rng.randint(1, 5))) for _ in range(2000)}
    for text in texts:
        cell = escape(text)
        assert unescape(cell) == text and cell.replace("\n", "").isprintable()
        assert cell[0] not in "=+@" and (cell[0] != "-" or cell[1:].isdigit())
    names, stream = sorted(texts)[::10], io.StringIO()
    header = ["image", "image/class/label", "image/class/text", "note"]
    rows = [["0.jpg", number, escape(name), escape(name)] for number, name in enumerate(names)]
    csv.writer(stream).writerows([header, *rows])
    found = table(stream.getvalue())
    assert found.labels == dict(enumerate(names))
    assert [s.features["note"][0].decode(errors="surrogateescape") for s in found.samples] == names


@pytest.mark.parametrize("cell", ["'=1", '\'"quoted"', "'tis", "-1.5", "a\\nb"])
def test_ordinary_cells_keep_their_meaning(cell):
    assert unescape(cell) == cell


def test_a_file_name_may_hold_a_newline():
    save("in/a\nb.jpg", JPEG)
    found = table('file,label,was\n"a\nb.jpg",x,"c\nd.jpg"\n0.jpg,y,\n')
    assert found.classes == {"a\nb.jpg": "x", "0.jpg": "y"}


def test_an_id_with_gaps_that_was_saved_as_a_float_is_reported():
    notes = table("file,label,id\n0.jpg,a,1700000100.0\n1.jpg,a,\n").notes
    assert "the column id is stored as float32, so 1700000100.0 becomes 1700000128" in notes


@pytest.mark.parametrize("text", ["", "file,label\n"])
def test_an_empty_table_beside_another_stops_the_job(text):
    images("0.jpg"), save("in/train.csv", "file,label\n0.jpg,a\n"), save("in/val.csv", text)
    with pytest.raises(DataError, match=r"val\.csv: the table has no rows"):
        scan()


def test_a_column_of_further_images_gives_each_row_its_own():
    save("in/old/0.png", png := encode(picture(8, 8), "PNG"))
    rows = "before,after\nold/0.png,0.jpg\n,1.jpg\nold/2.png,2.jpg\n"
    found = table(rows, "0.jpg 1.jpg 2.jpg", others=("Before",))
    others = {s.name: {k: o.image.data for k, o in s.others.items()} for s in found.samples}
    assert others == {"0.jpg": {"before": png}, "1.jpg": {}}
    assert found.errors == ["in/t.csv: row 4: no image old/2.png under in, only 2.jpg"]
    assert found.notes == ""


@pytest.mark.parametrize(("column", "message"), [("label", "another role"), ("x", "no column x")])
def test_further_images_need_a_column_of_their_own(column, message):
    with pytest.raises(ConfigError, match=message):
        table("file,label\n0.jpg,a\n", label="label", others=(column,))
