"""Records back to files, judged by each format's own readers."""

import csv
import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import yaml
from helpers import (
    SHARED,
    encode,
    exif,
    flip_bit,
    imagenet_record,
    needs_shared,
    picture,
    write_records,
)
from labelled import CAT, CAT_MASK, DOG, objects_of
from pycocotools.coco import COCO
from scanning import JPEG, scan

import tfrecipes
from tfrecipes.builtin.exporters.outlines import trace_outline
from tfrecipes.builtin.readers.common.annotations import draw_mask
from tfrecipes.builtin.readers.voc import Voc
from tfrecipes.cli import examine
from tfrecipes.model.boxes import CORNERS
from tfrecipes.testing import check_exporter
from tfrecipes.tools.show import contact_sheet

OTHER = encode(picture(40, 60, seed=1))
RING = CAT_MASK.copy()
RING[15:20, 12:18] = 0


def record(*objects, data=JPEG, name="a.jpg", **columns):
    found = {"image/encoded": data, "image/filename": name}
    if objects:
        boxes = np.array([box for _, box in objects], float).T.tolist()
        columns |= {f"bbox/{c}": values for c, values in zip(CORNERS, boxes, strict=True)}
        columns["class/text"] = [text for text, _ in objects]
    return found | {f"image/object/{key}": values for key, values in columns.items()}


@pytest.fixture
def extract(capsys):
    def run(format, *more, source="in", status=0):
        assert examine.extract([str(source), "-o", "files", "--as", format, *more]) == status
        return capsys.readouterr().err

    return run


def contents(found):
    pairs = zip(found.items, found.samples, strict=True)
    return {(item.split, sample.image.data): objects_of(sample) for item, sample in pairs}


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_anyones_boxes_come_back_whatever_the_names(format, extract):
    odd = ("no: <b>&'=", DOG[1])
    flat = ("cat", [0.5, 0.5, 0.5, 0.9])
    empty = encode(picture(seed=2), "PNG")
    write_records(
        "in/train-0",
        [
            record(CAT, odd, flat, name="../A.jpg") | {"camera": "x"},
            record(data=empty, name="a.png"),
        ],
    )
    write_records("in/val-0", [record(DOG, data=OTHER)])
    said = extract(format)
    assert contents(scan("files")) == {
        ("train", JPEG): [CAT, odd],
        ("train", empty): [],
        ("validation", OTHER): [DOG],
    }
    assert "cannot hold camera (1 record)" in said and "inverted, empty" in said
    assert {path.name for path in Path().iterdir()} == {"in", "files"}


POSE = {
    "keypoint/x": [0.2, 0.4, 0.0],
    "keypoint/y": [0.3, 0.7, 0.0],
    "keypoint/visibility": [2, 1, 0],
    "keypoint/text": ["nose", "paw", "tail"],
}
MASKED = {"mask": encode(RING, "PNG"), "class/label": 7}


def test_pycocotools_finds_ids_masks_and_keypoints(extract):
    write_records("in/train-0", [record(CAT, **POSE, **MASKED, id=9) | {"image/source_id": "42"}])
    assert "warning" not in extract("coco")
    found = COCO("files/annotations/instances_train.json")
    annotation = found.anns[9]
    assert Path("files/train", found.imgs[42]["file_name"]).read_bytes() == JPEG
    assert (annotation["bbox"], annotation["area"]) == ([6, 10, 24, 20], 450)
    assert annotation["keypoints"] == [12, 12, 2, 24, 28, 1, 0, 0, 0]
    assert found.cats[7]["keypoints"] == POSE["keypoint/text"]
    assert np.array_equal(found.annToMask(annotation), RING)


def test_yolo_holds_a_pose_and_reports_the_mask_beside_it(extract):
    write_records("in/train-0", [record(CAT, **POSE, **MASKED)])
    assert "object masks were left out" in extract("yolo")
    row = Path("files/labels/train/a.txt").read_text()
    assert row == "0 0.3 0.5 0.4 0.5 0.2 0.3 2 0.4 0.7 1 0 0 0\n"
    assert yaml.safe_load(Path("files/data.yaml").read_text()) == {
        "train": "images/train",
        "names": {0: "cat"},
        "kpt_shape": [3, 3],
        "kpt_names": {0: POSE["keypoint/text"]},
    }


def test_yolo_holds_a_mask_as_an_outline_unless_told_not_to(extract):
    write_records("in/train-0", [record(CAT, **MASKED)])
    extract("yolo")
    (sample,) = scan("files", masks=True).samples
    assert objects_of(sample) == [CAT]
    assert np.array_equal(sample.objects.masks[0].pixels()[..., 0], RING)
    Path("files").rename("first")
    assert "cannot hold object masks" in extract("yolo", "exporter.boxes_only=true")
    assert Path("files/labels/train/a.txt").read_text() == "0 0.3 0.5 0.4 0.5\n"


@pytest.mark.parametrize("seed", range(8))
def test_an_outline_keeps_holes_pieces_and_the_box(seed):
    coarse = np.random.default_rng(seed).random((6, 9)) > 0.5
    mask = np.pad(cv2.resize(coarse.astype(np.uint8), (9 + 5 * seed, 6 + 3 * seed)), 4)
    box = np.array([1.5, 2, mask.shape[1] - 1, mask.shape[0] - 2.25])
    outline = trace_outline(mask > 0, box)
    assert [*outline.min(axis=0), *outline.max(axis=0)] == box.tolist()
    drawn = draw_mask([outline.ravel().tolist()], box, *[mask.shape] * 3)
    assert np.array_equal(drawn.pixels()[..., 0], mask)


def test_voc_keeps_its_flags_numbers_masks_and_tiny_boxes(extract):
    tiny = record(("ant", [0.999, 0.999, 1, 1]), difficult=1, view="Left", **{"class/label": 5})
    write_records("in/train-0", [tiny | {"image/segmentation/class/encoded": MASKED["mask"]}])
    extract("voc")
    element = ElementTree.parse("files/Annotations/a.xml").find("object")
    assert [corner.text for corner in element.find("bndbox")] == ["59", "39", "60", "40"]
    assert (element.findtext("difficult"), element.findtext("pose")) == ("1", "Left")
    assert Path("files/SegmentationClass/a.png").read_bytes() == MASKED["mask"]
    assert scan("files", Voc).labels == {5: "ant"}


def test_masks_come_back_with_their_classes(extract):
    write_records("in/val-0", [{"image": JPEG, "mask": MASKED["mask"]}])
    Path("in/labels.txt").write_text("0:sky\n1:cat\n")
    extract("segmentation")
    found = scan("files")
    assert (found.items[0].split, found.labels) == ("validation", {0: "sky", 1: "cat"})
    assert found.samples[0].masks["mask"].data == MASKED["mask"]


def test_each_class_gets_a_folder_of_its_own(extract):
    classes = ["cat", "Cat", "../up", "cat"]
    rows = [record() | {"image/class/text": name} for name in classes]
    write_records("in/train-0", rows)
    assert "../up is _up" in extract("folders")
    files = sorted(str(path.relative_to("files/train")) for path in Path("files").rglob("*.jpg"))
    assert files == ["Cat/a.jpg", "_up/a.jpg", "cat-2/a-3.jpg", "cat-2/a.jpg"]


def test_annotations_follow_an_exif_orientation_that_tools_will_apply(extract):
    turned = encode(picture(40, 60), exif=exif(6))
    write_records("in/train-0", [record(CAT, data=turned)])
    extract("yolo")
    assert Path("files/images/train/a.jpg").read_bytes() == turned
    assert objects_of(scan("files").samples[0]) == [("cat", [0.25, 0.1, 0.75, 0.5])]


def test_the_table_holds_no_cell_that_would_run(extract):
    names = ["=1+1", "+cat", "@home", "\x1b[31mred"]
    rows = [{"image/class/label": n, "image/class/text": name} for n, name in enumerate(names)]
    write_records("in/train-0", [record() | row | {"=x": -1} for row in rows])
    extract("table")
    with open("files/features.csv", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@")) or "\x1b" in cell]
    assert [sample.text for sample in scan("files/features.csv").samples] == names


def test_the_table_holds_floats_lists_binary_values_and_keys_that_clash(extract):
    more = {"score": [0.1], "tags": [1, 2], "blob": b"\xff\xfe", "split": "mine"}
    write_records("in/train-0", [record() | more])
    extract("table")
    with open("files/features.csv", newline="") as file:
        (row,) = csv.DictReader(file)
    expected = {"score": "0.1", "tags": "[1, 2]", "blob": "base64://4=", "split_original": "mine"}
    assert {column: row[column] for column in expected} == expected


def test_a_format_that_fits_nothing_leaves_nothing(extract):
    write_records("in/train-0", [record()])
    with pytest.raises(tfrecipes.DataError, match="no boxes or caption for coco"):
        extract("coco")
    assert not Path("files").exists()


KILLED_EXTRACT = """
import os, sys
from tfrecipes.cli import examine
def rename(source, target, rename=os.rename):
    if str(target).endswith(sys.argv[1]):
        os._exit(9)
    rename(source, target)
os.rename = rename
examine.extract(["in", "-o", "files", "workers=1"])
"""


def kill_extract_before_it_makes(path):
    write_records("in/train-0", [record(name=f"{n}.jpg") for n in range(3)])
    assert subprocess.run([sys.executable, "-c", KILLED_EXTRACT, path]).returncode == 9


def test_a_killed_extract_can_be_run_again_but_not_over_a_users_file(extract):
    kill_extract_before_it_makes("train/1.jpg")
    Path("files/notes.txt").write_text("mine")
    with pytest.raises(tfrecipes.ConfigError, match="not an empty folder"):
        extract("table")
    Path("files/notes.txt").unlink()
    extract("table")
    assert sorted(os.listdir("files")) == ["features.csv", "train"]
    assert sorted(os.listdir("files/train")) == ["0.jpg", "1.jpg", "2.jpg"]


def test_an_extract_killed_while_it_publishes_is_finished_by_the_next(extract):
    kill_extract_before_it_makes("files/train")
    Path("files/train").write_text("mine")
    with pytest.raises(tfrecipes.Error, match="now has train, which the export would replace"):
        extract("table")
    Path("files/train").rename("mine")
    with pytest.raises(tfrecipes.ConfigError, match="is now in place"):
        extract("table")
    assert sorted(os.listdir("files")) == ["features.csv", "train"]
    assert len(os.listdir("files/train")) == 3


def test_an_unfinished_job_is_no_empty_folder(extract):
    write_records("in/train-0", [record()])
    Path("files/.tfrecipes/splits").mkdir(parents=True)
    with pytest.raises(tfrecipes.ConfigError, match="not an empty folder"):
        extract("table")


def test_an_input_that_lacks_a_shard_is_extracted_only_on_request(extract):
    write_records("in/train-00000-of-00002", [record()])
    with pytest.raises(tfrecipes.DataError, match="only 1 of the 2"):
        extract("table")
    assert "only 1 of the 2" in extract("table", "on_error=skip")


def test_a_damaged_record_is_reported_and_the_rest_is_written(extract):
    flip_bit(write_records("in/train-0", [record(CAT)] * 4), 200)
    write_records("in/test-0", [record(CAT)])
    assert "train-0: record 0" in extract("yolo", "--split", "train", "-n", "3", status=1)
    assert len(list(Path("files").rglob("*.jpg"))) == 2


def test_the_manuals_exporter_works_as_a_plugin(extract):
    page = Path(__file__).parents[2] / "docs/reference/plugins/exporters.md"
    scope = {"__name__": "__main__"}
    exec(page.read_text().split("```python\n")[1].split("```")[0], scope)
    tfrecipes.registry.add_exporter("lines", scope["Lines"])
    check_exporter(scope["Lines"]())
    write_records("in/train-0", [record(CAT)])
    extract("lines")
    (line,) = map(json.loads, Path("files/metadata.jsonl").read_text().splitlines())
    assert line == {"file_name": "train/a.jpg", "classes": ["cat"], "boxes": [[6, 10, 30, 30]]}


def test_a_sheet_shows_keypoints_by_their_visibility():
    points = np.array([[[0.25, 0.5], [0.5, 0.5], [0.75, 0.5]]])
    objects = tfrecipes.Objects(
        np.array([[0.0, 0, 1, 1]]), {"keypoint/visibility": [2, 1, 0]}, points={"keypoint": points}
    )
    black = tfrecipes.Image.from_array(np.zeros((400, 400, 3), np.uint8))
    sheet = contact_sheet([tfrecipes.Sample(black, objects=objects)], {}, 400)
    row = np.asarray(sheet)[208, 8:].any(axis=1)
    assert row[100] and row[196] and not row[200] and not row[290:310].any()


@needs_shared
@pytest.mark.parametrize("name", ["coco", "voc", "yolo"])
def test_real_sets_survive_every_format(name, extract):
    source = SHARED / "detection" / name
    tfrecipes.run(input=source, output="out")
    found = scan(source)
    before = contents(found)
    crowds = {s.image.data: s.objects.columns.get("is_crowd") for s in found.samples}
    for format, pixels in (("coco", 0.1), ("yolo", 0.1), ("voc", 0.6)):
        extract(format, source="out")
        after = contents(scan(Path("files").rename(format)))
        assert after.keys() == before.keys()
        for (split, data), objects in before.items():
            height, width = tfrecipes.Image.from_bytes(data).size
            size = width, height, width, height
            if format == "yolo" and crowds[data]:
                objects = [o for o, crowd in zip(objects, crowds[data], strict=True) if not crowd]
            for (text, box), (new_text, new_box) in zip(objects, after[split, data], strict=True):
                assert text == new_text and (abs(np.subtract(box, new_box)) * size).max() < pixels


def test_inputs_whose_numbers_clash_are_not_merged(extract):
    for name in ("cat", "bear"):
        write_records(f"in/{name}/train-0", [{"image": JPEG, "label": 0}])
        Path(f"in/{name}/labels.txt").write_text(f"0:{name}\n")
    with pytest.raises(tfrecipes.DataError, match="label 0 is bear"):
        extract("folders")


def test_imagenets_boxes_take_the_name_of_their_image(extract):
    write_records("in/train-0", [imagenet_record(JPEG)])
    extract("yolo")
    assert scan("files").labels == {1: "tench, Tinca tinca"}


@pytest.mark.parametrize("container", ["parquet", "webdataset"])
def test_other_containers_are_exported_alike(container, extract):
    pytest.importorskip("tfrecipes_datasets")
    write_records("in/train-0", [record(CAT, DOG, **{"class/label": [1, 2]})])
    tfrecipes.run(input="in", output="out", container=container)
    extract("coco", source="out")
    assert contents(scan("files")) == {("train", JPEG): [CAT, DOG]}


@dataclass(frozen=True)
class Configurable:
    scale: int = 0
    weights: dict = field(default_factory=dict)
    anything: object = None
    holds = None

    def write(self, export):
        pass


@pytest.mark.parametrize(
    ("name", "key", "text", "value"),
    [
        ("configurable", "scale", "010", 10),
        ("configurable", "weights", "{a:1}", {"a": 1}),
        ("configurable", "anything", "no", "no"),
        ("configurable", "anything", "a,b", "a,b"),
        ("configurable", "anything", "null", None),
        # Spellings that release 0.3.0 accepted.
        ("configurable", "weights", '{"a": 1}', {"a": 1}),
        ("yolo", "boxes_only", "yes", True),
        ("yolo", "boxes_only", "Off", False),
        ("yolo", "flip_idx", "[0, 2, 1,]", (0, 2, 1)),
        ("yolo", "flip_idx", "[0,1,2,3,4,5,6,7,010]", tuple(range(9))),
        ("coco", "importer", "~", None),
        ("coco", "importer", "", None),
        ("coco", "importer", "'CVAT'", "cvat"),
    ],
)
def test_an_exporters_settings_are_parsed_as_a_jobs_are(name, key, text, value):
    tfrecipes.registry.add_exporter("configurable", Configurable)
    assert getattr(examine._build_exporter(name, [f"exporter.{key}={text}"]), key) == value
