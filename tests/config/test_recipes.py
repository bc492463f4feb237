"""Defaults, recipes and overrides are merged by Hydra's rules."""

from datetime import date

import pytest
from helpers import save

from tfrecipes import ConfigError
from tfrecipes.config.jobs import prepare
from tfrecipes.config.request import expand, from_arguments

BASE = """
defaults: [imagenet_upscale, {override /codec: pil}, {override /output_schema: raw}]
splits: {a: 0.5, b: 0.5}
seed: ${limit}
limit: 3
hydra: {run: {dir: ignored}}
"""


def config_of(recipe, arguments=""):
    save("base.yaml", BASE)
    save("mine.yaml", recipe)
    return prepare(from_arguments(["recipe=./mine.yaml", *arguments.split()])).job.config


@pytest.mark.parametrize(
    ("more", "arguments", "key", "expected"),
    [
        ("", "", "codec", {"plugin": "pil"}),
        ("codec: tf", "", "codec", {"plugin": "tf"}),
        ("codec: tf", "codec=opencv", "codec", {"plugin": "opencv"}),
        ("", "~output_schema", "output_schema", None),
        ("splits: {c: 1}", "", "splits", {"c": 1}),
        ("", "splits={c:1}", "splits", {"c": 1}),
        ("", "splits.a=0.25 +splits.c=0.25", "splits", {"a": 0.25, "b": 0.5, "c": 0.25}),
        ("", "++limit=9", "seed", 9),
        ("", "seed=${oc.env:TFRECIPES_UNSET,4}", "seed", 4),
        ("", "seed=int(5.5)", "seed", 5),
        ("", "transforms.0=color", "transforms", ["color"]),
        ("quality: ???", "", "quality", 100),
    ],
)
def test_the_last_word_counts(more, arguments, key, expected):
    assert config_of(f"defaults: [/recipe/base, _self_]\n{more}", arguments).get(key) == expected


def test_a_block_is_merged_but_loses_what_a_new_setting_excludes():
    resize = config_of("defaults: [base]\nresize: {size: 9}", "resize={fill:7}")["resize"]
    assert [resize[key] for key in ("size", "factor", "filter", "fill")] == [9, None, "bilinear", 7]


def test_hydras_resolvers_work():
    name = config_of("shard_name: '${now:%Y}-{index}'")["shard_name"]
    assert abs(int(name[:4]) - date.today().year) <= 1


@pytest.mark.parametrize(
    ("recipe", "arguments", "message"),
    [
        ("defaults: [mine]", "", "extends itself"),
        ("defaults: [{colour: red}]", "", "there is no config group colour"),
        ("defaults: [./absent.yaml]", "", "no such recipe file"),
        ("defaults: [{override /codec: null}]", "", "codec needs a plugin"),
        ("- a list", "", "a recipe is a YAML mapping"),
        ("seed: [1", "", "line 1"),
        ("resize: [1]", "", "mine.yaml: Cannot merge"),
        ("seed: ${absent}", "", "'absent' not found"),
        ("transforms: [resize]", "transforms.x=color", "transforms.x=color: "),
        ("transforms: [resize]", "resize=3", "resize needs a block of settings"),
        ("transforms: [codec]", "", "there is no transform codec"),
        ("seed: 1", "seed=interval(1,2)", "has no end"),
        ("seed: 1", "seed=range(1,1)", "has no values"),
        ("seed: 1", "seed", "cannot make sense of seed"),
    ],
)
def test_a_mistake_is_one_config_error(recipe, arguments, message):
    with pytest.raises(ConfigError) as raised:
        config_of(recipe, arguments)
    assert message in raised.value.message


def test_a_sweep_expands_globs_ranges_and_inputs():
    jobs = expand(["codec=glob(p*)", "quality=range(1,3)", "input=a,b", "output=x,y"])
    assert jobs[1] == (
        ["codec=pil", "quality=1", "input=b", "output=x,y"],
        {"quality": "1", "input": "b"},
    )
    assert len(jobs) == 4
