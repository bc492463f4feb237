from xml.etree import ElementTree

from tfrecipes.tools import markup

HOSTILE = '"><script>&'


def test_values_stay_text_in_every_element():
    html = markup.element("p", HOSTILE) + markup.bullets([HOSTILE])
    html += markup.table([[HOSTILE, HOSTILE], [HOSTILE]])
    assert list(ElementTree.fromstring(f"<div>{html}</div>").itertext()) == [HOSTILE] * 5


def test_a_short_row_fills_the_table_and_rows_can_be_highlighted():
    html = markup.table([["a", "b", "c"], ["1", "2", "3"], ["4", "failed"]], [2], highlight=[1])
    _, full, short = ElementTree.fromstring(html).iter("tr")
    assert (full.get("class"), short.get("class")) == ("highlight", None)
    assert [cell.attrib for cell in full] == [{}, {}, {"class": "number"}]
    assert [cell.attrib for cell in short] == [{}, {"colspan": "2"}]


def test_a_figure_embeds_its_image_if_it_has_one():
    html = markup.figure(b"\xff\xd8\xff", [], alt=HOSTILE)
    assert '<img alt="&quot;&gt;&lt;script&gt;&amp;" src="data:image/jpeg;base64,/9j/">' in html
    assert "<img" not in markup.figure(b"", ["caption"])
