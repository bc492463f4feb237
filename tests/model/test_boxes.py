"""Converting and clipping boxes, against values worked out by hand."""

from typing import get_args

import numpy as np
import pytest

from tfrecipes.base.notes import collecting
from tfrecipes.model.boxes import (
    BOX_ORDERS,
    BoxOrder,
    are_relative,
    bounding_box,
    box_polygon,
    box_to_corners,
    clip_boxes,
    from_corners,
    is_outside,
    to_corners,
)

ONE_BOX = {
    "xyxy": [10, 20, 40, 70],
    "yxyx": [20, 10, 70, 40],
    "xywh": [10, 20, 30, 50],
    "cxcywh": [25, 45, 30, 50],
}
every_order = pytest.mark.parametrize("order", get_args(BoxOrder))


def test_every_order_names_its_coordinates():
    assert tuple(BOX_ORDERS) == get_args(BoxOrder)


@every_order
def test_a_box_converts_to_corners_and_back(order):
    assert box_to_corners(ONE_BOX[order], order) == (10, 20, 40, 70)
    assert to_corners(np.array([ONE_BOX[order]], float), order).tolist() == [[10, 20, 40, 70]]
    assert from_corners(np.array([[10.0, 20, 40, 70]]), order).tolist() == [ONE_BOX[order]]


@every_order
def test_arrays_and_single_boxes_convert_to_the_same_bits(order):
    boxes = np.random.default_rng(0).random((500, 4)) * 1000
    one_by_one = np.array([box_to_corners(box, order) for box in boxes.tolist()])
    assert to_corners(boxes, order).tobytes() == one_by_one.tobytes()


@every_order
def test_an_image_with_no_boxes_keeps_four_columns(order):
    assert from_corners(to_corners(np.zeros((0, 4)), order), order).shape == (0, 4)


def test_a_polygon_and_its_bounding_box():
    assert bounding_box([5, 1, 9, 4, 2, 7]) == (2, 1, 9, 7)
    assert box_polygon((2, 1, 9, 7)) == [2, 1, 9, 1, 9, 7, 2, 7]


@pytest.mark.parametrize(
    ("box", "expected", "warnings"),
    [
        ([0, 0.25, 1, 0.5], [0, 0.25, 1, 0.5], 0),
        ([0, 0.25, 1.0000005, 0.5], [0, 0.25, 1, 0.5], 0),
        ([-0.5, 0.25, 0.5, 1.5], [0, 0.25, 0.5, 1], 1),
    ],
)
def test_an_overhang_is_clipped_and_reported_beyond_the_tolerance(box, expected, warnings):
    with collecting() as notes:
        clipped, valid = clip_boxes(np.array([box]), tolerance=1e-5)
    assert clipped.tolist() == [expected]
    assert valid.tolist() == [True]
    assert notes == ["a box reached outside its image, and was clipped"][:warnings]


@pytest.mark.parametrize(
    "box", [[0.5, 0, 0.25, 1], [0.5, 0, 0.5, 1], [1.5, 0, 2, 1], [0, 0, np.nan, 1]]
)
def test_a_box_with_no_visible_area_is_invalid(box):
    with collecting() as notes:
        _, valid = clip_boxes(np.array([[0, 0, 1, 1], box]), tolerance=0)
    assert valid.tolist() == [True, False]
    assert notes == ["a box was inverted, empty or wholly outside its image, and was left out"]


FRACTIONS, PIXELS, MARKER = [0.1, 0.2, 0.5, 1.1], [10, 20, 40, 70], [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([FRACTIONS, FRACTIONS, PIXELS], True),
        ([FRACTIONS, PIXELS, PIXELS], False),
        ([MARKER, MARKER, PIXELS], False),
        ([[np.nan] * 4, PIXELS], False),
    ],
)
def test_most_boxes_decide_the_units(boxes, expected):
    assert are_relative(np.array(boxes)) is expected


def test_a_box_may_overhang_on_any_side():
    boxes = np.array([[-0.1, 0, 1.1, 1], [-0.2, 0, 1, 1], [0, 0, 1, 1.2]])
    assert is_outside(boxes, overhang=0.1).tolist() == [False, True, True]
