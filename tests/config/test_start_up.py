"""A job imports only what it uses, and the shortcuts that allow this change no result."""

import itertools
import subprocess
import sys

import pytest
from helpers import imagenet_shards

from tfrecipes import Registry
from tfrecipes.base.package import data_folder
from tfrecipes.base.text import as_override, is_plain_text
from tfrecipes.config import recipes
from tfrecipes.config.registry import entries
from tfrecipes.config.request import parse_override, parse_value

RUN_AND_LIST = """
import sys
from tfrecipes.cli.main import main
assert main(sys.argv[1:]) == 0
print(*sys.modules)
"""


def test_a_resize_imports_no_hydra_exporter_or_other_reader():
    job = ["+recipe=imagenet_resize", f"input={imagenet_shards()}", "output=out", "resize.size=8"]
    command = [sys.executable, "-c", RUN_AND_LIST, *job]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    unused = {"hydra", "pyarrow", "tfrecipes.builtin.exporters", "tfrecipes.builtin.readers.coco"}
    assert unused.isdisjoint(modules)
    assert "tfrecipes.builtin.readers.records" in modules


def test_plain_values_mean_what_they_mean_to_hydra():
    pieces = ["", "0", "1", "50", ".", "_", "e", "MB", "GiB", "true", "True", "null", "nan", "INF"]
    for text in {"".join(parts) for parts in itertools.product(pieces, repeat=3)}:
        override = parse_override(text)
        assert repr(parse_value(text)) == repr(override and override.value()), text


def test_plain_text_is_itself_to_hydra_as_a_value_and_as_a_key():
    pieces = ["a", "1", "e", " ", ".", "/", "+", "-", "_", "MB", "null", "inf"]
    texts = {"".join(parts) for parts in itertools.product(pieces, repeat=3)}
    plain = sorted(filter(is_plain_text, texts))
    assert {"a a", "a/1", "11MB", "null.a"} <= set(plain)
    mapping = "{" + ",".join(f"{text}:{text}" for text in plain) + "}"
    assert parse_override(mapping).value() == {text: text for text in plain}
    assert parse_override(as_override(sorted(texts))).value() == sorted(texts)


def test_the_root_config_reads_as_a_recipe_would():
    values = recipes._read_yaml(data_folder("conf") / "config.yaml")
    del values["defaults"]
    assert repr(recipes.root_config().values) == repr(values)


@pytest.mark.parametrize("kind", ["reader", "exporter"])
def test_plugins_that_are_imported_late_pass_the_checks_of_registering(kind):
    for name, registration in entries(kind).items():
        getattr(Registry(), f"add_{kind}")(name, registration.value)
