"""A record comes back unchanged from its fields, even where it differs from the sampled ones."""

import io

import PIL.Image
import pytest
from tfrecipes_datasets.common.fields import EXTRA, choose_fields
from tfrecipes_datasets.common.values import features_of, values_of

from tfrecipes import Bytes, Floats, Ints
from tfrecipes.containers import Record

CORNERS = {"xmin": 0.25, "ymin": 0.25, "xmax": 0.5, "ymax": 0.75}


def record(**changes):
    stream = io.BytesIO()
    PIL.Image.new("RGB", (40, 20)).save(stream, "PNG")
    features = {"image": Bytes([stream.getvalue()]), "count": Ints([1])}
    features |= {key: Floats([value]) for key, value in CORNERS.items()}
    layout = {"image": "image"} | {key: f"box {key}" for key in CORNERS}
    return Record(features=features | changes, layout=layout)


def test_box_is_stored_in_pixels():
    values = values_of(choose_fields([record()]), record())
    assert values["objects.bbox"] == [[10, 5, 10, 10]]


@pytest.mark.parametrize(
    "changes",
    [{"count": Bytes([b"one"])}, {"xmin": Ints([0])}, {"xmax": Floats([float("inf")])}],
    ids=["another kind", "a coordinate of another kind", "an infinite coordinate"],
)
def test_feature_that_fits_no_field_is_kept_in_the_extra_field(changes):
    fields, odd = choose_fields([record()]), record(**changes)
    values = values_of(fields, odd)
    assert EXTRA in values
    assert Record(features=features_of(fields, values)).payload == odd.payload


def test_keys_that_give_the_same_name_get_distinct_fields():
    fields = choose_fields([Record(features={"a/b": Ints([1]), "a.b": Ints([2])})])
    assert [field.name for field in fields] == ["a_b", "a_b_2"]
