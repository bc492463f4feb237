import numpy as np
import pytest

from tfrecipes import Image, Ints, Objects, Sample
from tfrecipes.model.records.roles import Role
from tfrecipes.model.sample import relabelled, renumbered

IMAGE = Image.from_array(np.zeros((10, 10), np.uint8))
BOXES = np.array([[0, 0, 0.2, 0.2], [0.5, 0.5, 1, 1]])


@pytest.mark.parametrize("kind", [list, tuple, np.array])
def test_plain_lists_and_arrays_are_columns(kind):
    columns = {"label": kind([1, 2]), "text": kind(["a", "b"]), "pair": kind([[1, 2], [3, 4]])}
    cropped = Sample(IMAGE, objects=Objects(BOXES, columns)).crop(4, 4, (6, 6))
    shifted = relabelled(cropped, 5).objects.columns
    assert (shifted["label"], np.ravel(shifted["pair"]).tolist()) == ([7], [3, 4])
    assert not len(cropped.crop(0, 0, (1, 1)).objects.columns["text"])


def test_renumbering_reaches_every_label_and_its_name():
    objects = Objects(BOXES, {"label": [1, 2], "text": ["fox", "cat"]})
    other = Sample(IMAGE, label=1)
    sample = Sample(IMAGE, label=1, text="fox", more_objects={"b": objects}, others={"o": other})
    new = renumbered(sample, {1: 0}, {0: "dog"})
    assert (new.label, new.text, new.others["o"].label, new.others["o"].text) == (0, "dog", 0, None)
    assert new.more_objects["b"].columns == {"label": [0, 2], "text": [b"dog", b"cat"]}


def test_the_several_labels_of_one_image_are_renumbered_too():
    sample = Sample(IMAGE, features={"image/class/label": Ints([1, 2]), "age": Ints([1])})
    assert renumbered(sample, {1: 5}).features == {"image/class/label": [5, 2], "age": [1]}


def test_a_mask_that_is_the_main_image_is_not_blended():
    mask = Image.from_array(np.eye(8, dtype=np.uint8) * 9, mask=True)
    assert set(Sample(mask).resize((5, 5)).image.pixels().ravel()) == {0, 9}


@pytest.mark.parametrize("text", ["other image", "box xmin,ymin,width,height in pixels of a of b"])
def test_a_role_is_spelt_as_it_is_read(text):
    assert str(Role.parse(text)) == text


@pytest.mark.parametrize("change", [{"lable": 1}, {"label": "cat"}, {"image": b""}])
def test_replace_refuses_what_the_constructor_would(change):
    with pytest.raises(TypeError):
        Sample(IMAGE).replace(**change)
