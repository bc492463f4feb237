"""Reading COCO and LVIS files."""

import json

import numpy as np
import pytest
from helpers import by_name, save
from labelled import CAT, CAT_MASK, CAT_OUTLINE, DEEP, coco, objects_of, source_ids
from pycocotools import mask as codes
from scanning import images, scan

import tfrecipes
from tfrecipes import DataError, Input
from tfrecipes.builtin.readers.coco import Coco

BBOX = {"bbox": [6, 10, 24, 20]}
CODE = codes.encode(np.asfortranarray(CAT_MASK))


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        {**BBOX, "segmentation": CAT_OUTLINE, "area": [400, 80]},
        {"segmentation": [CAT_OUTLINE]},
        {"bbox": [], "segmentation": {"size": [40, 60], "counts": CODE["counts"].decode()}},
    ],
    ids=["flat", "no_box", "run_lengths"],
)
def test_an_outline_in_any_form_gives_its_box_and_mask(fields, masks):
    images("images/a.jpg"), coco("in/train.json", fields)
    scanned = scan(masks=masks)
    (sample,) = scanned.samples
    assert objects_of(sample) == [CAT] and sample.objects.areas.tolist() == [480]
    if masks:
        assert np.array_equal(sample.objects.masks[0].pixels()[..., 0], CAT_MASK)
    assert ("reader.masks=true" in scanned.notes) != masks


def test_keypoints_get_the_keys_of_the_detection_api():
    images("images/train/a.jpg images/train/b.jpg")
    coco(
        "in/annotations/person_keypoints_train.json",
        {**BBOX, "keypoints": [12, 12, 2, 24, 28, 1, 5, 5, 0]},
        {**BBOX, "category_id": 2, "keypoints": [900, 9, 2]},
        images=[{}, {"id": 2, "file_name": "b.jpg"}],
        categories=[
            {"id": 1, "name": "cat", "keypoints": ["nose", "paw", "tail"]},
            {"id": 2, "name": "ball", "keypoints": ["centre"]},
        ],
    )
    assert "keypoint lay outside" in " ".join(tfrecipes.run(input="in", output="out").warnings)
    keys = ("x", "y", "visibility", "num", "text")
    full, empty = (
        [by_name("out")[n][f"image/object/keypoint/{k}"] for k in keys] for n in ("a.jpg", "b.jpg")
    )
    assert full[0] + full[1] == pytest.approx([0.2, 0.4, 0, 0, 0, 0, 0.3, 0.7, 0, 0, 0, 0])
    assert full[2:] == [[2, 1, 0, 0, 0, 0], [2, 0], [b"nose", b"paw", b"tail", b"centre", b"", b""]]
    assert empty == [[]] * 5


@pytest.mark.parametrize("used, labels", [(1, {1: "cat"}), (0, {0: "pets", 1: "cat"})])
def test_category_0_stays_only_if_it_is_used(used, labels):
    images("a.jpg")
    categories = [{"id": 0, "name": "pets"}, {"id": 1, "name": "cat"}]
    coco("in/train.json", {**BBOX, "category_id": used}, categories=categories)
    scanned = scan()
    assert scanned.labels == labels and ("label_offset=1" in scanned.notes) == (used == 0)


@pytest.mark.parametrize("folders", [("train2017", "val2017"), ("images", "images")])
def test_lvis_images_are_found_by_their_urls(folders):
    images(f"{folders[0]}/1.jpg {folders[1]}/2.jpg")
    urls = {1: "http://coco.invalid/train2017/1.jpg", 2: "http://coco.invalid/val2017/2.jpg"}
    listed = [{"id": id, "file_name": None, "coco_url": url} for id, url in urls.items()]
    scanned = scan(coco("in/annotations/lvis_v1_val.json", BBOX, images=listed))
    assert [item.key for item in scanned.items] == ["validation/1.jpg", "validation/2.jpg"]
    assert list(map(objects_of, scanned.samples)) == [[CAT], []]


def test_every_file_is_read_and_its_ids_stay_apart():
    for number in range(40):
        images(f"images/{number}.jpg")
        coco(f"in/annotations/part{number}.json", BBOX, images=[{"file_name": f"{number}.jpg"}])
    assert source_ids(scan()) == sorted(f"part{number}/1" for number in range(40))


def test_an_id_that_two_images_share_is_reported():
    images("a.jpg b.jpg c.jpg")
    listed = [{"id": 70413}, {"id": 70413, "file_name": "b.jpg"}, *2 * [{"file_name": "c.jpg"}]]
    scanned = scan(coco("in/boxes.json", BBOX, images=listed))
    assert [(sample.name, objects_of(sample)) for sample in scanned.samples] == [("c.jpg", [CAT])]
    assert ["70413 is given to a.jpg, b.jpg" in error for error in scanned.errors] == [True, True]


@pytest.mark.parametrize(
    "size, outline, reason",
    [
        ({"height": 40000, "width": 60000}, [CAT_OUTLINE], "60,000×40,000, over the limit"),
        ({}, [[0, 0, 1e12, 0, 5, 5]], "far outside"),
        ({}, {"size": [40, 60], "counts": [5, 10**9]}, "do not add up"),
        ({}, {"size": [40, 60], "counts": CODE["counts"].decode()[:-4]}, "do not add up"),
        ({}, {"size": [40000, 60000], "counts": "0"}, "not of the image's size"),
    ],
)
def test_absurd_sizes_are_refused_before_anything_is_drawn(size, outline, reason):
    images("a.jpg")
    path = coco("in/a.json", {**BBOX, "segmentation": outline}, images=[size])
    (error,) = scan(path, masks=True).errors
    assert reason in error


def test_files_that_are_not_instances_are_refused_by_name():
    images("a.jpg")
    deep = save("in/deep.json", '{"categories": [], "images": ' + "[" * DEEP + "]" * DEEP + "}")
    for path in (deep, coco("in/panoptic.json", {"segments_info": []}), coco("in/none.json", {})):
        with pytest.raises(DataError, match=path.name):
            scan(path)


def test_fields_that_are_not_stored_are_reported():
    images("a.jpg"), coco("in/train.json", {**BBOX, "attributes": {"occluded": True}, "ignore": 0})
    assert scan().notes.endswith("were left out: attributes")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("shift", ["", "x"])
def test_a_large_file_is_recognised_by_its_end_in_any_encoding(encoding, shift):
    images("a.jpg")
    content = {"info": shift + "🐈" * 50_000} | json.loads(coco("in/a.json", BBOX).read_text())
    save("in/a.json", json.dumps(content, ensure_ascii=False).encode(encoding))
    assert Coco.detect(Input("in"))
