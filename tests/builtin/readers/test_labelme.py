"""Reading LabelMe's JSON files."""

import base64
import json

import numpy as np
import pytest
from helpers import encode, save
from labelled import CAT, CAT_MASK, DEEP, DOG, by_key
from scanning import JPEG, images, scan

RECTANGLE = {"label": "cat", "shape_type": "rectangle", "points": [[30, 30], [6, 10]]}
PATCH = base64.b64encode(encode(np.ones((20, 24), np.uint8), "PNG")).decode()


def labelme(path, *shapes, **fields):
    save(f"in/{path}", json.dumps({"shapes": shapes, "imagePath": "a.jpg", **fields}))


def part(left, right):
    corners = [[left, 10], [right, 10], [right, 30], [left, 30]]
    return {"label": "cat", "points": corners, "group_id": 1}


@pytest.mark.parametrize(
    "shapes",
    [
        [RECTANGLE],
        [part(6, 20), part(20, 30)],
        [{"label": "cat", "shape_type": "mask", "points": [[6, 10], [29, 29]], "mask": PATCH}],
    ],
    ids=["rectangle", "group", "mask"],
)
def test_shapes_give_boxes_and_masks(shapes):
    images("a.jpg"), labelme("a.json", *shapes)
    scanned = scan(masks=True)
    assert (by_key(scanned), scanned.labels) == ({"a.jpg": [CAT]}, {1: "cat"})
    assert np.array_equal(scanned.samples[0].objects.masks[0].pixels()[..., 0], CAT_MASK)


def test_a_circle_gives_its_box_and_a_line_is_reported():
    circle = {"label": "dog", "shape_type": "circle", "points": [[45, 10], [45, 0]]}
    images("a.jpg b.jpg"), labelme("a.json", circle, RECTANGLE | {"shape_type": "line"})
    scanned = scan()
    assert by_key(scanned) == {"a.jpg": [(DOG[0], [0.5833, 0, 0.9167, 0.5])], "b.jpg": []}
    assert "type line" in scanned.notes and "no JSON file" in scanned.notes


def test_a_missing_image_comes_from_its_own_file_or_is_reported():
    images("a.jpg"), labelme("a.json"), labelme("c.json", RECTANGLE)
    labelme("b.json", RECTANGLE, imageData=base64.b64encode(JPEG).decode())
    save("in/deep.json", "[" * DEEP + "]" * DEEP)
    scanned = scan()
    assert (
        by_key(scanned) == {"a.jpg": [], "b.jpg": [CAT]} and scanned.samples[1].image.data == JPEG
    )
    assert [error.split(":")[0] for error in scanned.errors] == ["in/c.json", "in/deep.json"]
