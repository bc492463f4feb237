"""Exports as their importers read them, and as tfrecipes reads them back.

Only pycocotools is run. For the other importers, a test opens the files as their source does.
"""

import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import yaml
from helpers import encode, flip_bit, picture, save, write_records
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import tfrecipes

CAT, DOG = {"category_id": 1, "bbox": [10, 0, 20, 10]}, {"category_id": 2, "bbox": [39, 25, 20, 10]}
PETS = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
POSED = CAT | {"keypoints": [12, 4, 2, 28, 8, 1, 0, 0, 0]}
POINTS = ["nose", "left_ear", "right_ear"]
POSED_PETS = [PETS[0] | {"keypoints": POINTS, "skeleton": [[1, 2]]}, PETS[1]]


def convert_coco(*images, categories=PETS, extension="jpg", splits=("train",), **settings):
    """Convert images of 60×40 into `records`. Each is a list of annotations, with ids from 0."""
    for seed, split in enumerate(splits):
        data = {"images": [], "annotations": [], "categories": categories}
        for id, objects in enumerate(images, 1):
            name, kind = f"{split}{id}.{extension}", "PNG" if extension == "png" else "JPEG"
            save(f"in/{split}/{name}", encode(picture(40, 60, 10 * seed + id), kind))
            data["images"].append({"id": id + 10 * seed, "file_name": name})
            for fields in objects:
                ids = {"id": len(data["annotations"]), "image_id": id + 10 * seed}
                data["annotations"].append(ids | fields)
        save(f"in/annotations/instances_{split}.json", json.dumps(data).encode())
    return tfrecipes.run(input="in", output="records", workers=1, **settings)


def extract(format, **exporter):
    result = tfrecipes.extract("records", "files", format, exporter=exporter, workers=1)
    return "\n".join(result.warnings)


def assert_reads_back(source="files", **settings):
    tfrecipes.run(input=source, output="again", workers=1, **settings)
    difference = tfrecipes.diff("records", "again", workers=1)
    assert difference.ok, difference
    return difference


def load(task="instances"):
    return json.loads(Path(f"files/annotations/{task}_train.json").read_text())


def average_precision(kind):
    truth = COCO("files/annotations/instances_train.json")
    wanted = ("image_id", "category_id", kind)
    found = [{k: a[k] for k in wanted} | {"score": 1} for a in truth.anns.values() if a[kind]]
    evaluation = COCOeval(truth, truth.loadRes(found), kind)
    evaluation.params.kpt_oks_sigmas = np.full(3, 0.1)
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"]
    return precision[precision >= 0].mean()


def test_perfect_predictions_score_1_where_an_annotation_had_the_id_0():
    said = convert_coco([POSED], [DOG], categories=POSED_PETS).warnings
    assert any("skeleton" in warning for warning in said)
    assert extract("coco") == ""
    assert [annotation["id"] for annotation in sorted(load()["annotations"], key=str)] == [1, 2]
    assert average_precision("bbox") == pytest.approx(1)
    assert average_precision("keypoints") == pytest.approx(1)
    assert_reads_back()


def test_each_class_has_its_own_keypoints():
    tail = DOG | {"keypoints": [40, 30, 2]}
    categories = [POSED_PETS[0], PETS[1] | {"keypoints": ["tail"]}, {"id": 3, "name": "ball"}]
    convert_coco([POSED, tail, DOG | {"category_id": 3}], categories=categories)
    extract("coco")
    assert [c.get("keypoints") for c in load()["categories"]] == [POINTS, ["tail"], None]
    assert [a["keypoints"] for a in load()["annotations"]] == [POSED["keypoints"], [40, 30, 2], []]
    assert_reads_back()


def test_a_category_0_is_kept_with_a_warning():
    convert_coco([CAT | {"category_id": 0}], categories=[{"id": 0, "name": "cat"}])
    assert "exporter.importer=cvat" in extract("coco")
    assert load()["annotations"][0]["category_id"] == 0


def test_cvat_gets_an_images_folder_a_file_of_keypoints_and_no_category_0():
    categories = [POSED_PETS[0] | {"id": 0}, PETS[1]]
    convert_coco([POSED | {"category_id": 0}, DOG], categories=categories)
    extract("coco", importer="cvat")
    assert Path("files/images/train", load()["images"][0]["file_name"]).is_file()
    assert [(c["id"], c["name"]) for c in load()["categories"]] == [(1, "cat"), (3, "dog")]
    assert [a["category_id"] for a in load()["annotations"]] == [1, 3]
    poses = load("person_keypoints")
    assert [(c["keypoints"], c["skeleton"]) for c in poses["categories"]] == [(POINTS, [])]
    assert [a["keypoints"] for a in poses["annotations"]] == [POSED["keypoints"]]
    assert_reads_back()


def test_label_studio_gets_polygons_that_cover_the_same_pixels():
    pieces = [[10, 0, 16, 0, 16, 10, 10, 10], [20, 0, 30, 0, 25, 10]]
    convert_coco([CAT | {"segmentation": pieces}], reader={"masks": True})
    extract("coco", importer="label_studio")
    (polygon,) = load()["annotations"][0]["segmentation"]
    assert len(polygon) % 2 == 0 and all(isinstance(value, float) for value in polygon)
    assert_reads_back(reader={"masks": True})


@pytest.mark.parametrize("splits", [["train"], ["train", "val"]])
def test_ultralytics_gets_val_or_a_warning_whose_hint_works(splits):
    convert_coco(*[[CAT]] * 5, *[[DOG]] * 4, splits=splits)
    assert ("has no val" in extract("yolo")) == (splits == ["train"])
    assert_reads_back()
    tfrecipes.run(input="records", output="split", splits={"train": 0.9, "validation": 0.1})
    tfrecipes.extract("split", "both", "yolo", workers=1)
    assert yaml.safe_load(Path("both/data.yaml").read_text())["val"] == "images/validation"


def test_yolo_leaves_out_a_crowd_and_says_so():
    convert_coco([CAT | {"iscrowd": 1}, DOG])
    assert "1 crowd got no row" in extract("yolo")
    assert Path("files/labels/train/train1.txt").read_text() == "1 0.816667 0.75 0.333334 0.25\n"


@pytest.mark.parametrize(
    ("names", "settings", "expected"),
    [
        (POINTS, {}, [0, 2, 1]),
        (["LeftEye", "RightEye", "tail"], {}, [1, 0, 2]),
        (["r_paw", "nose", "l_paw"], {}, [2, 1, 0]),
        (["left ear", "right ear", "left paw"], {}, None),
        (["a", "b", "c"], {}, None),
        (["a", "b", "c"], {"flip_idx": [1, 0, 2]}, [1, 0, 2]),
    ],
)
def test_poses_can_be_mirrored_where_their_names_pair_up(names, settings, expected):
    convert_coco([POSED], categories=[PETS[0] | {"keypoints": names}])
    assert ("exporter.flip_idx" in extract("yolo", **settings)) == (expected is None)
    assert yaml.safe_load(Path("files/data.yaml").read_text()).get("flip_idx") == expected
    assert_reads_back()


@pytest.mark.parametrize("flip_idx", [[1, 0], [1, 2, 0], [1, 2, 3]])
def test_a_flip_idx_that_does_not_fit_is_refused(flip_idx):
    convert_coco([POSED], categories=POSED_PETS)
    with pytest.raises(tfrecipes.ConfigError, match="flip_idx"):
        extract("yolo", flip_idx=flip_idx)
    assert not Path("files").exists()


def test_label_studio_gets_a_flat_yolo_folder_for_each_split():
    convert_coco([DOG], [], extension="JPEG", splits=("train", "val"))
    extract("yolo", importer="label_studio")
    assert Path("files/validation/classes.txt").read_text() == "cat\ndog\n"
    assert sorted(p.name for p in Path("files/validation/images").iterdir()) == [
        "val1.jpg",
        "val2.jpg",
    ]
    assert Path("files/validation/labels/val1.txt").read_text().split()[0] == "1"
    assert_reads_back()


@pytest.mark.parametrize(
    ("extension", "importer", "root"),
    [("JPEG", None, "files"), ("png", "torchvision", "files/VOCdevkit/VOC2012")],
)
def test_voc_images_are_found_by_their_id_and_jpg(extension, importer, root):
    convert_coco([CAT], extension=extension)
    assert "not JPEGs" not in extract("voc", importer=importer)
    assert Path(root, "ImageSets/Main/train.txt").read_text() == "train1\n"
    original = Path(f"in/train/train1.{extension}").read_bytes()
    assert Path(root, "JPEGImages/train1.jpg").read_bytes() == original
    assert "<filename>train1.jpg<" in Path(root, "Annotations/train1.xml").read_text()
    assert_reads_back()


def test_voc_keeps_the_name_of_a_png_with_a_warning():
    convert_coco([CAT], extension="png")
    assert "exporter.importer=torchvision" in extract("voc")
    assert Path("files/JPEGImages/train1.png").is_file()


def test_cvat_gets_a_label_map_with_every_name_of_the_boxes():
    convert_coco([CAT, DOG], categories=[PETS[0], PETS[1] | {"name": "dog: old"}])
    assert "dog_ old" in extract("voc", importer="cvat")
    lines = Path("files/labelmap.txt").read_text().splitlines()[1:]
    assert lines == ["background:0,0,0::", "cat:128,0,0::", "dog_ old:0,128,0::"]
    assert "<name>dog_ old<" in Path("files/Annotations/train1.xml").read_text()


@pytest.mark.parametrize("importer", [None, "cvat", "torchvision"])
def test_voc_masks_keep_their_values_and_cvat_finds_each_colour(importer):
    mask = np.zeros((40, 60), np.uint8)
    mask[:10], mask[10:20], mask[20] = 1, 3, 255
    save("in/images/a.jpg", encode(picture(40, 60)))
    save("in/masks/a.png", encode(mask, "PNG"))
    save("in/labels.txt", b"0:sky\n1:cat\n3:dog\n")
    tfrecipes.run(input="in", output="records", workers=1)
    extract("voc", importer=importer)
    (written,) = map(PIL.Image.open, Path("files").rglob("SegmentationClass/a.png"))
    assert np.array_equal(written, mask)
    if importer == "cvat":
        lines = Path("files/labelmap.txt").read_text().splitlines()[1:]
        names = {colour: name for name, colour, _, _ in (line.split(":") for line in lines)}
        colours = np.asarray(written.convert("RGB"))[[0, 10, 20, 30], 0].tolist()
        found = [names[",".join(map(str, colour))] for colour in colours]
        assert found == ["cat", "dog", "ignored", "sky"]
    assert_reads_back()


def test_splits_that_image_folder_would_number_differently_are_reported():
    for seed, name in enumerate(["train/cat", "train/dog", "val/dog"]):
        save(f"in/{name}/{seed}.jpg", encode(picture(seed=seed)))
    tfrecipes.run(input="in", output="records", workers=1)
    assert "ImageFolder" in extract("folders")


def write_described(**more):
    rows = [
        {"caption": ["A cat, asleep.", "Zzz"], "label": ["cat", "sofa"]},
        {"caption": ["=A dog."], "label": ["dog"]},
        {"caption": [], "label": []},
    ]
    rows = [
        row | {"image": encode(picture(seed=n)), "name": f"{n}.jpg"} | more
        for n, row in enumerate(rows)
    ]
    tfrecipes.write(rows, "records", workers=1)


def test_the_table_keeps_captions_and_several_labels():
    write_described()
    assert extract("table") == ""
    tfrecipes.run(input="files/features.csv", output="again", workers=1)
    before, after = (
        {
            bytes(np.asarray(e["image"])): (list(e["caption"]), list(e["label"]))
            for e in tfrecipes.Dataset(path)
        }
        for path in ("records", "again")
    )
    assert after == before


def test_coco_keeps_captions_in_their_own_file():
    write_described()
    assert "cannot hold several labels (2 records)" in extract("coco")
    found = COCO("files/annotations/captions_train.json")
    captions = {found.imgs[id]["file_name"]: anns for id, anns in found.imgToAnns.items()}
    assert [a["caption"] for a in captions["0.jpg"]] == ["A cat, asleep.", "Zzz"]
    assert [path.name for path in Path("files/annotations").iterdir()] == ["captions_train.json"]
    tfrecipes.run(input="files", output="again", workers=1)
    changes = tfrecipes.diff("records", "again", workers=1).details["changed"]
    assert changes == ["label cat + sofa to none", "label dog to none"]


def test_a_format_without_captions_or_several_labels_says_so():
    write_described()
    assert "cannot hold caption (2 records), several labels (2 records)" in extract("folders")


def test_the_function_raises_for_unreadable_records_unless_told_to_skip_them():
    flip_bit(write_records("records/train-0", [{"image": encode(picture())}] * 3), 200)
    with pytest.raises(tfrecipes.DataError, match="1 record could not be read"):
        extract("table")
    assert len(list(Path("files/train").iterdir())) == 2
    result = tfrecipes.extract("records", Path("two"), count=2, on_error="skip", workers=1)
    assert isinstance(result, tfrecipes.Extraction)
    assert (result.images, len(result.errors)) == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"format": "cocoa"}, "did you mean coco"),
        ({"format": "coco", "exporter": {"importer": "excel"}}, "exporter.importer"),
        ({"exporter": "coco"}, "format="),
        ({"count": 0}, "at least 1"),
        ({"output": "memory://files"}, "local folder"),
    ],
)
def test_the_function_refuses_bad_arguments(arguments, message):
    with pytest.raises(tfrecipes.ConfigError, match=message):
        tfrecipes.extract("records", **{"output": "files"} | arguments)
