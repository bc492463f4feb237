"""Errors say where they happened, and which plugin failed."""

import pickle

import pytest

from tfrecipes.base.errors import DataError, Drop, NoImageError, error_context, plugin_errors


def test_each_location_is_added_once_and_the_type_and_hint_are_kept():
    with (
        pytest.raises(NoImageError) as raised,
        error_context(lambda: "train-0"),
        error_context("image"),
        error_context("image"),
    ):
        raise NoImageError("it is empty", "set schema.images")
    error = pickle.loads(pickle.dumps(raised.value))
    assert str(error) == "train-0: image: it is empty\nhint: set schema.images"


def test_a_location_hides_the_password_of_a_url():
    assert "secret" not in str(DataError("it is empty").at("https://me:secret@host/a"))


def test_an_unexpected_exception_names_its_plugin():
    expected = "codec fast failed: KeyError: 'size'"
    with pytest.raises(DataError, match=expected), plugin_errors("codec fast", DataError):
        raise KeyError("size")


@pytest.mark.parametrize("deliberate", [DataError("too small"), Drop("too small")])
def test_what_a_plugin_raises_on_purpose_passes_unchanged(deliberate):
    with pytest.raises(type(deliberate)) as raised, plugin_errors("codec fast"):
        raise deliberate
    assert raised.value is deliberate


def test_a_new_hint_keeps_the_type_and_leaves_the_original_alone():
    original = NoImageError("it is empty", "set schema.images").at("train-0")
    hinted = pickle.loads(pickle.dumps(original.with_hint(original.hint, "", "skip it")))
    assert type(hinted) is NoImageError
    assert str(hinted.at("train-0")) == "train-0: it is empty\nhint: set schema.images; or skip it"
    assert original.hint == "set schema.images"


def test_a_plugins_error_with_arguments_of_its_own_can_be_located():
    class TooDark(DataError):
        def __init__(self, level):
            super().__init__(f"its level is {level}")
            self.level = level

    error = TooDark(3).at("a.jpg").with_hint("brighten it")
    assert (type(error), error.level, error.message) == (TooDark, 3, "a.jpg: its level is 3")
