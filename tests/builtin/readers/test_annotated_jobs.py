"""COCO, VOC, YOLO and segmentation, against an independent reading."""

import hashlib
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import (
    SHARED,
    boxes,
    by_name,
    decode,
    encode,
    exif,
    needs_shared,
    picture,
    records,
    rejects,
    save,
)
from PIL import Image
from pycocotools.coco import COCO

import tfrecipes
from tfrecipes.model import labels as label_files

JPEG = encode(picture(40, 80))
NASTY = '<script>"quoted" \\ é\n'


def coco(images, annotations):
    rows = [
        {"id": n, "image_id": 1, "category_id": 90, "area": 9, "iscrowd": 0, **a}
        for n, a in enumerate(annotations)
    ]
    categories = [{"id": 90, "name": NASTY}, {"id": 3, "name": "car"}]
    return save(
        "in/annotations/instances_train.json",
        json.dumps({"images": images, "annotations": rows, "categories": categories}),
    )


def image(id, name="a.jpg", width=80, height=40, data=JPEG):
    save(f"in/train/{name}", data)
    return {"id": id, "file_name": name, "width": width, "height": height}


def check_against_pycocotools(path):
    oracle, scanned = COCO(path), by_name("out")
    assert len(scanned) == len(oracle.imgs)
    for id, known in oracle.imgs.items():
        record, objects = scanned[known["file_name"]], oracle.imgToAnns[id]
        assert record["image/source_id"] == [str(id).encode()]
        assert record["image/object/class/label"] == [o["category_id"] for o in objects]
        assert record["image/object/is_crowd"] == [o["iscrowd"] for o in objects]
        assert record["image/object/id"] == [o["id"] for o in objects]
        assert record["image/object/area"] == pytest.approx([o["area"] for o in objects])
        expected = np.array([o["bbox"] for o in objects], float).reshape(-1, 4)
        expected[:, 2:] += expected[:, :2]
        np.testing.assert_allclose(
            boxes(record),
            (expected / ([known["width"], known["height"]] * 2)).clip(0, 1),
            atol=1e-6,
        )
        for mask, o in zip(record["image/object/mask"], objects, strict=True):
            assert np.array_equal(decode(mask)[..., 0], oracle.annToMask(o))


def test_coco_ids_crowds_and_masks_agree_with_pycocotools():
    crowd = {"size": [40, 80], "counts": [100, 30, 3070]}
    path = coco(
        [image(1), image(2**40, "empty.jpg")],
        [
            {"bbox": [8, 4, 32, 16], "segmentation": [[8, 4, 40, 4, 20, 20]]},
            {
                "id": 2**33,
                "bbox": [2, 0, 2, 40],
                "iscrowd": 1,
                "category_id": 3,
                "segmentation": crowd,
            },
        ],
    )
    tfrecipes.run(input=path, output="out", reader={"masks": True})
    check_against_pycocotools(path)
    record = by_name("out")["a.jpg"]
    assert record["image/format"] == [b"jpeg"] and record["image/object/class/text"] == [
        NASTY.encode(),
        b"car",
    ]
    assert record["image/key/sha256"] == [hashlib.sha256(JPEG).hexdigest().encode()]
    text = Path("out/label_map.pbtxt").read_text()
    assert r'name: "<script>\"quoted\" \\ é\012"' in text
    assert (
        label_files.parse(text)
        == label_files.parse(Path("out/labels.txt").read_text())
        == {3: "car", 90: NASTY}
    )


def test_a_label_offset_moves_the_boxes_labels_with_their_map():
    tfrecipes.run(
        input=coco([image(1)], [{"bbox": [1, 1, 9, 9], "category_id": 3}]),
        output="first",
        schema={"label_offset": 1},
    )
    tfrecipes.run("reshard", input="first", output="out", schema={"label_offset": 10})
    assert records("out")[0]["image/object/class/label"] == [14]
    assert label_files.parse(Path("out/label_map.pbtxt").read_text())[14] == "car"


def test_two_masks_for_one_image_are_not_chosen_between():
    for name in (
        "images/a.png",
        "masks/a.png",
        "masks_instance/a.png",
        "SegmentationClassRaw/a.png",
    ):
        save(f"in/{name}", encode(picture(channels=1), "PNG"))
    with pytest.raises(tfrecipes.DataError, match=r"masks/a\.png, masks_instance/a\.png"):
        tfrecipes.run(input="in", output="out")
    assert tfrecipes.run(input="in", output="out", reader={"masks": "in/masks"}).records == 1


def test_bad_boxes_are_reported_and_their_image_kept():
    path = coco(
        [image(1)], [{"bbox": [40, 20, 41, 20]}, {"bbox": [9, 9, -3, 4]}, {"bbox": [9, 9, 0, 4]}]
    )
    warnings = "\n".join(tfrecipes.run(input=path, output="out").warnings)
    assert boxes(records("out")[0]).tolist() == [[0.5, 0.5, 1, 1]]
    assert (
        "was clipped: 1 sample" in warnings
        and "inverted, empty" in warnings
        and "a.jpg" in warnings
    )


def test_the_stated_size_tells_which_frame_the_boxes_use():
    pixels = np.zeros((40, 80, 3), np.uint8)
    pixels[0:16, 0:32] = 255
    turned = encode(pixels, exif=exif(6))
    images = [
        image(1, "stored.jpg", data=turned),
        image(2, "upright.jpg", 40, 80, turned),
        image(3, "swapped.jpg", 40, 80),
    ]
    path = coco(images, [{"bbox": [0, 0, 32, 16]}, {"image_id": 2, "bbox": [24, 0, 16, 32]}])
    tfrecipes.run(input=path, output="out", on_error="skip")
    for record in records("out"):
        assert decode(record["image/encoded"][0])[:32, 24:].min() > 200
        np.testing.assert_allclose(boxes(record), [[0.6, 0, 1, 0.4]], atol=1e-6)
    assert len(records("out")) == 2 and "look swapped" in rejects("out")[0]["reason"]


def test_voc_reads_objects_by_name_and_ignores_parts():
    save("in/JPEGImages/a.jpg", JPEG), save("in/JPEGImages/b.jpg", JPEG)
    save("in/ImageSets/Main/train.txt", "a\r\n"), save("in/ImageSets/Main/val.txt", "b\n")
    part = "<part><name>head</name><bndbox>"
    part += "<xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    box = "<bndbox><ymax>30.0</ymax><xmin>20.0</xmin><xmax>40</xmax><ymin>10</ymin></bndbox>"
    save(
        "in/Annotations/a.xml",
        f"<annotation><object>{part}{box}<difficult>1</difficult><name>person</name></object></annotation>",
    )
    tfrecipes.run(input="in", output="out")
    (first,), (second,) = records("out", "train"), records("out", "validation")
    assert boxes(first).tolist() == [[0.25, 0.25, 0.5, 0.75]] and first[
        "image/object/difficult"
    ] == [1]
    assert (first["image/object/class/text"], first["image/object/class/label"]) == (
        [b"person"],
        [1],
    )
    assert second["image/object/class/label"] == second["image/object/bbox/xmin"] == []


def test_yolo_counts_from_one_and_keeps_images_without_labels():
    for name in ("a", "b", "bad"):
        save(f"in/train/images/{name}.jpg", JPEG)
    save("in/train/labels/a.txt", "1 0.75 0.5 0.500001 0.5\n0 0.1 0.2 0.5 0.2 0.3 0.6\n")
    save("in/train/labels/bad.txt", "7 0.5 0.5 0.1 0.1\n")
    save("in/data.yaml", "path: /somewhere/else\ntrain: ../train/images\nnames: [no, 007]\n")
    tfrecipes.run(input="in/data.yaml", output="out", on_error="skip")
    scanned = by_name("out")
    np.testing.assert_allclose(
        boxes(scanned["a.jpg"]), [[0.5, 0.25, 1, 0.75], [0.1, 0.2, 0.5, 0.6]], atol=1e-6
    )
    assert scanned["a.jpg"]["image/object/class/label"] == [2, 1]
    assert scanned["a.jpg"]["image/object/class/text"] == [b"007", b"no"]
    assert (
        scanned["b.jpg"]["image/object/bbox/xmin"] == []
        and "bad.txt: line 1" in rejects("out")[0]["reason"]
    )


@pytest.mark.parametrize("size", [40, 20])
def test_palette_masks_are_stored_as_grey_indices(size):
    indices = np.random.default_rng(0).choice([0, 15, 255], (40, 80)).astype(np.uint8)
    mask = Image.fromarray(indices)
    mask.putpalette(np.random.default_rng(1).bytes(768))
    save("in/images/val/a.jpg", JPEG), save("in/masks/val/a_mask.png", encode(mask, "PNG"))
    save("in/images/val/alone.jpg", JPEG)
    tfrecipes.run(
        input="in", output="out", transforms=["resize"], resize={"size": size}, on_error="skip"
    )
    (record,) = records("out", "validation")
    expected = indices if size == 40 else indices[1::2, 1::2]
    assert np.array_equal(
        decode(record["image/segmentation/class/encoded"][0]), expected[..., None]
    )
    assert (record["image/filename"], record["image/segmentation/class/format"]) == (
        [b"a"],
        [b"png"],
    )
    assert rejects("out")[0]["reason"] == "it has no mask"


@needs_shared
def test_the_real_coco_sample():
    tfrecipes.run(input=SHARED / "detection/coco", output="out", reader={"masks": True})
    check_against_pycocotools(SHARED / "detection/coco/annotations/instances_train2017.json")


@needs_shared
def test_the_real_voc_sample():
    root = SHARED / "detection/voc/VOCdevkit/VOC2007"
    tfrecipes.run(input=root, output="out")
    scanned = by_name("out", "train")
    assert len(scanned) == 10 and scanned["000021.jpg"]["image/object/class/label"] == [
        12,
        15,
        15,
        15,
    ]
    for name, record in scanned.items():
        tree = ElementTree.parse(root / "Annotations" / name.replace("jpg", "xml"))
        expected = [
            [int(o.findtext(f"bndbox/{c}")) for c in ("xmin", "ymin", "xmax", "ymax")]
            for o in tree.findall("object")
        ]
        np.testing.assert_allclose(
            boxes(record) * ((record["image/width"] + record["image/height"]) * 2),
            expected,
            atol=1e-3,
        )


@needs_shared
def test_the_real_yolo_sample():
    root = SHARED / "detection/yolo"
    tfrecipes.run(input=root, output="out")
    scanned = by_name("out")
    assert (len(records("out", "train")), len(records("out", "validation"))) == (10, 3)
    for name, record in scanned.items():
        files = list(root.glob(f"labels/*/{name[:-4]}.txt"))
        rows = np.loadtxt(files[0], ndmin=2) if files else np.zeros((0, 5))
        expected = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2])
        np.testing.assert_allclose(boxes(record), expected.clip(0, 1), atol=1e-6)
        assert record["image/object/class/label"] == (rows[:, 0] + 1).tolist()


def test_an_update_notices_a_changed_label_file_and_a_changed_mask():
    def annotate(value):
        save("yolo/a.txt", f"0 .5 .5 .{value} .{value}")
        save("masked/masks/a.png", encode(np.full((40, 80), value, np.uint8), "PNG"))
        for name in ("yolo", "masked"):
            tfrecipes.run(input=name, output=f"{name}_out", update=value > 2)

    save("yolo/a.jpg", JPEG), save("masked/images/a.jpg", JPEG)
    annotate(2), annotate(4)
    np.testing.assert_allclose(boxes(records("yolo_out")[0]), [[0.3, 0.3, 0.7, 0.7]], atol=1e-6)
    assert (decode(records("masked_out")[0]["image/segmentation/class/encoded"][0]) == 4).all()
