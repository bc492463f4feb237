"""Templates match as little as they can, on any length of text, and are typed as they stand."""

import random

import pytest

from tfrecipes import ConfigError
from tfrecipes.builtin.readers.pattern.template import Template
from tfrecipes.config.request import as_arguments, from_arguments


def fields(template, text):
    match = template.match(text)
    return match and {name: cells[0] for name, cells in template.columns([match]).items()}


@pytest.mark.parametrize(
    ("template", "path", "expected"),
    [
        ("{a}.{b}.jpg", "x.y.z.JPG", {"a": "x", "b": "y.z"}),
        ("{a}.jpg", "x/y.jpg", None),
        ("A/{a}.jpg", "a/y.jpg", None),
        (r"{a}_{n:\d{1,3}}.jpg", "honey_bee_12.jpg", {"a": "honey_bee", "n": "12"}),
        ("{a}/{a}_{b}.jpg", "x_y/x_y_z.jpg", {"a": "x_y", "b": "z"}),
        ("{a}/{a}.jpg", "x/y.jpg", None),
        ("**/{a}/*.jpg", "x/1.jpg", {"a": "x"}),
        ("**/{a}/*.jpg", "p/q/x/1.jpg", {"a": "x"}),
        ("{s:train|trainval}.txt", "trainval.TXT", {"s": "trainval"}),
        ("{a}.{:jpg|png}", "x.PNG", {"a": "x"}),
        ("{{{5a}}} (1)+.jpg", "{x} (1)+.jpg", {"5a": "x"}),
    ],
)
def test_a_path_gives_its_fields(template, path, expected):
    assert fields(Template(template), path) == expected


@pytest.mark.parametrize(
    ("template", "line", "expected"),
    [
        ("{a} {b}", "x \t y", {"a": "x", "b": "y"}),
        ("{a} {b}", "x y z", None),
        ("{a} {b:.+}", "x y z", {"a": "x", "b": "y z"}),
        ("{a} * {b} *", "1 2 3 4 5", {"a": "1", "b": "3"}),
        ("{a} *", "1", {"a": "1"}),
        ("{a}.jpg,{b}", "p/q.JPG,1", {"a": "p/q", "b": "1"}),
    ],
)
def test_a_line_gives_its_fields(template, line, expected):
    assert fields(Template(template, is_line=True), line) == expected


@pytest.mark.parametrize("template", ["{a", "a}", "{}", "{a b}", "{a:(}", "a**b"])
def test_a_malformed_template_is_refused(template):
    with pytest.raises(ConfigError, match="not a valid template"):
        Template(template)


@pytest.mark.parametrize("field", ["{f%d}_", "{f%d:.+} ", r"{f%d}_{:\d+}", "{f%d}"])
def test_many_fields_reject_a_long_line_without_trying_every_division(field):
    template = Template("".join(field % n for n in range(40)) + "{:[xy]}", is_line=True)
    line = ("1 " if " " in field else "1_") * 20_000
    assert template.match(line + "z") is None
    assert fields(template, line + "1" * ("d+" in field) + "x")["f0"].startswith("1")


def test_long_texts_get_the_same_fields_as_short_ones():
    rng = random.Random(0)
    parts = ["{a}", "{b}", r"{c:\d+}", "{d:.+}", "{e:x|x_}", "*", "_", "_", " ", "x"]
    matched = 0
    for _ in range(300):
        text = "".join(rng.choices(parts, k=rng.randint(2, 5))).replace("**", "*x*")
        exact, linear = (Template(text.replace("**", "*"), is_line=True) for _ in range(2))
        linear._safe_length = -1
        for line in ("".join(rng.choices("x1_ ", k=rng.randint(1, 9))) for _ in range(30)):
            assert fields(linear, line) == fields(exact, line), (text, line)
            matched += bool(exact.match(line))
    assert matched > 500


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"reader.image={a}_{n:\d{1,3}}.jpg", r"{a}_{n:\d{1,3}}.jpg"),
        (r"reader.image={name:\d+}", r"{name:\d+}"),
        ("reader.image='{a}/*.jpg'", "{a}/*.jpg"),
        ("reader.image=[{s:a|b}/{x:[,]}.jpg, *.png]", ["{s:a|b}/{x:[,]}.jpg", "*.png"]),
        ("reader.files.mask=masks/{id}.png", "masks/{id}.png"),
        ("reader.files={a:{id}.png,b:'{id}, 2.txt'}", {"a": "{id}.png", "b": "{id}, 2.txt"}),
        (
            "reader.tables=[{path:{split}.txt,line:{id},{label} *,skip:1}, {path: it's.csv}]",
            [{"path": "{split}.txt", "line": "{id},{label} *", "skip": "1"}, {"path": "it's.csv"}],
        ),
    ],
)
def test_templates_work_as_typed_and_as_suggested_commands_spell_them(argument, expected):
    request = from_arguments([argument])
    assert list(request.values.values()) == [expected]
    assert from_arguments(as_arguments(request)).values == request.values
