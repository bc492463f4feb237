"""Settings become their annotated types, and each mistake in a request gets its own error."""

import enum
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import pytest

from tfrecipes import ConfigError, DataError, Input, Registry
from tfrecipes.config.detect import detect
from tfrecipes.config.jobs import prepare
from tfrecipes.config.request import from_arguments
from tfrecipes.config.typed import build, plain


class Side(enum.Enum):
    LEFT = "l"
    RIGHT = "r"


@dataclass(frozen=True)
class Margin:
    pixels: int = 0


def setting(annotation, value):
    return build(make_dataclass("Plugin", [("x", annotation)]), {"x": value}, "p.", {}).x


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Side, "LEFT", Side.LEFT),
        (Side, "r", Side.RIGHT),
        (Path, "a/b", Path("a/b")),
        (int, 3.0, 3),
        (Margin, {"pixels": 2}, Margin(2)),
    ],
)
def test_setting_becomes_its_annotated_type(annotation, value, expected):
    assert repr(setting(annotation, value)) == repr(expected)
    assert setting(annotation, plain(expected)) == expected


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Side, "up", "p.x must be one of LEFT, RIGHT"),
        (int, 3.5, "p.x must be a whole number, not 3.5"),
        (tuple[int, int], [1, 2, 3], "p.x must be a list of 2"),
        (Margin, {"pixel": 2}, "there is no setting p.x.pixel"),
    ],
)
def test_value_of_another_type_is_refused(annotation, value, message):
    with pytest.raises(ConfigError, match=message):
        setting(annotation, value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["input="], "input is empty"),
        (["photos"], "cannot make sense of photos"),
        (["quality=range(5,5)"], "has no values"),
        (["output=records"], "output is set, but input is not"),
        (["recipe=absent/recipe.yaml"], "no such recipe file"),
    ],
)
def test_mistaken_arguments_are_refused(arguments, message):
    with pytest.raises(ConfigError, match=message):
        prepare(from_arguments(arguments))


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a.xyz"], "a.xyz: no reader knows it"), (["a.xyz", "b.xyz"], "no reader knows these files")],
)
def test_input_that_no_reader_fits_is_refused(tmp_path, names, message):
    for name in names:
        (tmp_path / name).write_bytes(b"neither an image nor a record")
    with pytest.raises(DataError, match=message):
        detect(Input(tmp_path))


@pytest.mark.parametrize(
    ("name", "plugin", "message"),
    [
        ("two words", Margin, "cannot name a metric"),
        ("m", Margin(), "must be a dataclass"),
        ("m", Margin, "has no score"),
        ("m", make_dataclass("M", ["plugin"], namespace={"score": min}), "setting called plugin"),
    ],
)
def test_invalid_plugin_cannot_be_registered(name, plugin, message):
    with pytest.raises(ConfigError, match=message):
        Registry().add_metric(name, plugin)
