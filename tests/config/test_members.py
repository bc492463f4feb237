"""A misspelt optional member is reported, and a helper is not."""

from dataclasses import dataclass, field, make_dataclass
from functools import cached_property

import pytest
from helpers import class_folders

import tfrecipes
from tfrecipes import testing
from tfrecipes.config.registry import entries, take_warnings
from tfrecipes.contracts.registry import KINDS


@pytest.fixture(autouse=True)
def restore_the_registry(monkeypatch):
    take_warnings()
    registrations = dict(tfrecipes.registry._registrations)
    monkeypatch.setattr(tfrecipes.registry, "_registrations", registrations)


def plugin_with(kind, *names):
    methods = dict.fromkeys([*KINDS[kind].required, *names], lambda self, value, *more: value)
    return make_dataclass("Plugin", [], namespace=methods, frozen=True)


@pytest.mark.parametrize(
    ("kind", "typo", "member"),
    [
        ("reader", "dectect", "detect"),
        ("reader", "writeDemo", "write_demo"),
        ("transform", "map_label", "map_labels"),
        ("transform", "identify", "identity"),
        ("codec", "transcoed", "transcode"),
        ("codec", "library", "libraries"),
        ("schema", "with_sidecar", "with_sidecars"),
        ("schema", "RGB", "rgb"),
        ("container", "sufix", "suffix"),
        ("exporter", "prepair", "prepare"),
        ("metric", "level", "levels"),
        ("executor", "locale", "local"),
    ],
)
def test_every_kind_reports_a_typo_at_registration_and_in_its_check(kind, typo, member):
    plugin = plugin_with(kind, typo)
    problem = f"{typo} is never used; did you mean {member}?"
    getattr(tfrecipes.registry, f"add_{kind}")("mistyped", plugin)
    assert take_warnings() == [f"{kind} mistyped (python): {problem}"]
    if check := getattr(testing, f"check_{kind}", None):
        with pytest.raises(AssertionError, match=problem):
            check(plugin())


def test_the_warning_is_in_the_result_of_the_next_run():
    tfrecipes.registry.add_transform("mistyped", plugin_with("transform", "map_label"))
    result = tfrecipes.run(input=class_folders(each=1), output="out", transforms=["mistyped"])
    assert ["did you mean map_labels?" in warning for warning in result.warnings] == [True]


def test_a_member_that_was_declared_as_a_field_is_checked():
    fields = [("needs_label", bool, field(default=True))]
    plugin = make_dataclass("Plugin", fields, bases=(plugin_with("transform"),), frozen=True)
    assert KINDS["transform"].misspellings(plugin) == [
        "needs_label is never used; did you mean needs_labels?"
    ]


def test_names_that_the_plugin_uses_are_helpers():
    @dataclass(frozen=True)
    class Base:
        def __call__(self, sample, rng):
            return [self.map_label(label) for label in self.table]

    @dataclass(frozen=True)
    class Plugin(Base):
        alternative: int = 0

        @cached_property
        def table(self):
            return self.alternative, self.size

        @property
        def size(self):
            return self.identify()

        def identify(self): ...

        def map_label(self, label): ...

    assert KINDS["transform"].misspellings(Plugin) == []


@pytest.mark.parametrize(
    "names", [["map_boxes"], ["with_scale"], ["_map_label"], ["map_label", "map_labels"]]
)
def test_other_names_are_no_typos(names):
    assert KINDS["transform"].misspellings(plugin_with("transform", *names)) == []


@pytest.mark.parametrize("kind", KINDS)
def test_our_plugins_have_no_typos(kind):
    ours = [r.value for r in entries(kind).values() if r.package.name.startswith("tfrecipes")]
    assert [problem for plugin in ours for problem in KINDS[kind].misspellings(plugin)] == []
