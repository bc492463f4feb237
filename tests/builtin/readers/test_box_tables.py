"""Tables with a row for each box. Every image is 60 wide and 40 high."""

import pytest
from helpers import boxes, by_name, save
from scanning import images, scan

import tfrecipes
from tfrecipes import ConfigError

CAT, DOG = ("cat", [0.1, 0.25, 0.5, 0.75]), ("dog", [0.5, 0, 1, 0.5])
CORNERS = "a.jpg,6,10,30,30,cat\nb.jpg,30,0,60,20,dog\na.jpg,30,0,60,20,dog\n"
HEADER = "image,xmin,ymin,xmax,ymax,label\n"
XML_TO_CSV = (
    "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    "a.jpg,60,40,cat,6,10,30,30\nb.jpg,120,80,dog,60,0,120,40\na.jpg,60,40,dog,30,0,60,20\n"
)
BBOX = 'image_id,label,bbox\na,cat,"[6, 10, 24, 20]"\nb,dog,30 0 30 20\na,dog,"[30.0,0,30,20]"\n'
EXPORTS = {
    "xml_to_csv": (XML_TO_CSV, {}),
    "RetinaNet": (CORNERS, {}),
    "VoTT": ('"image","xmin","ymin","xmax","ymax","label"\r\n' + CORNERS, {}),
    "Open Images": (
        "ImageID,LabelName,XMin,XMax,YMin,YMax\na,cat,.1,.5,.25,.75\nb,dog,.5,1,0,.5\na,dog,.5,1,0,.5",
        {},
    ),
    "Kaggle": (BBOX, {"box_order": "xywh"}),
    "decimal commas": ((HEADER + CORNERS).replace(",", ";").replace("30", "30,0"), {}),
    "named": ("image,a,b,c,d,label\n" + CORNERS, {"boxes": ("a", "b", "c", "d")}),
    "centres": (
        "image,x,y,w,h,label\na.jpg,18,20,24,20,cat\nb.jpg,45,10,30,20,dog\na.jpg,45,10,30,20,dog",
        {"box_order": "cxcywh"},
    ),
    "rows first": (
        "a.jpg 10 6 30 30 1\nb.jpg 0 30 20 60 2\na.jpg 0 30 20 60 2",
        {"box_order": "yxyx", "labels": "names.txt"},
    ),
}


def table(text, **settings):
    images("a.jpg b.jpg")
    save("names.txt", "1:cat\n2:dog\n")
    return scan(save("in/boxes.csv", text), **settings)


def objects(found):
    return {
        sample.name: [
            (text.decode(), box.round(6).tolist())
            for text, box in zip(sample.objects.columns["text"], sample.objects.boxes, strict=True)
        ]
        for sample in found.samples
    }


@pytest.mark.parametrize("export", EXPORTS)
def test_each_export_gives_one_sample_an_image(export):
    text, settings = EXPORTS[export]
    found = table(text, **settings)
    assert objects(found) == {"a.jpg": [CAT, DOG], "b.jpg": [DOG]}
    assert found.labels == {1: "cat", 2: "dog"}


def test_a_folder_with_a_box_table_gives_the_detection_apis_records():
    images("images/a.jpg images/b.jpg"), save("in/train_labels.csv", XML_TO_CSV)
    tfrecipes.run(input="in", output="out")
    record = by_name("out")["images/a.jpg"]
    assert boxes(record).round(6).tolist() == [CAT[1], DOG[1]]
    assert record["image/object/class/label"] == [1, 2] and "image/key/sha256" in record


def test_an_image_with_an_empty_row_has_no_boxes():
    found = table("b.jpg,,,,,\na.jpg,6,10,30,30,cat\na.jpg,30,0,60,20,dog\n")
    assert objects(found) == {"b.jpg": [], "a.jpg": [CAT, DOG]}


@pytest.mark.parametrize(
    ("row", "error"),
    [
        ("a.jpg,6,,30,30,cat", "ymin is empty"),
        ("a.jpg,6,10,inf,30,cat", "xmax is inf"),
        ('a.jpg,6,10,"1,030",30,cat', "a decimal or thousands"),
        ("a.jpg,6,10,30,30,", "has no class"),
        ("a.jpg,6,10,30,30,cat,x", "more cells"),
    ],
)
def test_a_bad_row_costs_its_whole_image_and_is_reported(row, error):
    found = table(HEADER + CORNERS + row)
    assert objects(found) == {"b.jpg": [DOG]}
    assert "boxes.csv: row 5" in found.errors[0] and error in found.errors[0]


def test_pixels_among_fractions_are_an_error():
    found = table(HEADER + "a.jpg,.1,.25,.5,.75,cat\n" * 2 + "b.jpg,30,0,60,20,dog")
    assert objects(found) == {"a.jpg": [CAT, CAT]} and "in pixels" in found.errors[0]


@pytest.mark.parametrize("text", [BBOX, HEADER + "a.jpg,30,10,5,5,cat\n" * 2])
def test_an_order_that_is_unknown_or_wrong_is_asked_for(text):
    with pytest.raises(ConfigError, match=r"reader\.box_order="):
        table(text)


def test_numbered_classes_leave_0_to_the_background():
    found = table(HEADER + CORNERS.replace("cat", "0").replace("dog", "4"))
    assert found.labels == {1: "0", 5: "4"} and "plus 1" in found.notes
    assert found.samples[0].objects.columns["label"] == [1, 5]


def test_other_columns_go_with_the_image_or_with_each_box():
    rows = "a.jpg,0,0,5,5,x,p1,.5,1\na.jpg,9,9,9,9,x,p1,.75,\na.jpg,6,6,9,9,x,p1,.25,3\n"
    (sample,) = table(HEADER.strip() + ",patient,score,n\n" + rows).samples
    assert sample.features == {"patient": [b"p1"]}
    assert [sample.objects.columns[key] for key in ("score", "n")] == [[0.5, 0.25], [b"1", b"3"]]


def test_boxes_may_be_kept_as_plain_numbers():
    found = table(HEADER + CORNERS, boxes=("none",))
    assert [(s.text, s.features["xmin"]) for s in found.samples][:2] == [
        ("cat", [6]),
        ("dog", [30]),
    ]
    found = table("image,bbox_x1,bbox_y1,bbox_x2,bbox_y2,label\n" + CORNERS)
    assert "reader.boxes=[bbox_x1,bbox_y1,bbox_x2,bbox_y2]" in found.notes


@pytest.mark.parametrize("typed", ["Dog", "dog.", "\uff44og"])
def test_a_class_that_is_typed_in_two_ways_is_reported(typed):
    found = table(f"{CORNERS}b.jpg,1,1,5,5,{typed}")
    assert len(found.labels) == 3 and "were kept apart" in found.notes and typed in found.notes


def test_the_rows_of_an_image_must_name_one_further_image():
    images("x.jpg y.jpg")
    rows = (f"{a}.jpg,0,0,5,5,cat,{b}.jpg\n" for a, b in ("ax", "ax", "bx", "by"))
    found = table(HEADER.strip() + ",depth\n" + "".join(rows), others=("depth",))
    assert [(s.name, len(s.objects), [*s.others]) for s in found.samples] == [
        ("a.jpg", 2, ["depth"])
    ]
    assert "row 5: it names other further images than row 4" in found.errors[0]
