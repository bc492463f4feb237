"""Turns a request into a job. Every mistake in the settings is found here, before any work."""

import os
import re
import shutil
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.package import __version__
from tfrecipes.base.text import did_you_mean, redact
from tfrecipes.config import recipes
from tfrecipes.config.compose import compose, root_defaults
from tfrecipes.config.containers import container_of
from tfrecipes.config.detect import detect
from tfrecipes.config.functions import as_plugin
from tfrecipes.config.registry import GROUPS, Package, Registration, entries, lookup, not_found
from tfrecipes.config.request import Request
from tfrecipes.config.typed import build, defaults_of, plain, settings_of
from tfrecipes.contracts.conversion import SAME_NAME, ReaderMembers, with_formats_of
from tfrecipes.contracts.registry import KINDS, NAME_KEY
from tfrecipes.engine.code_hash import code_hash
from tfrecipes.engine.context import rank_of
from tfrecipes.engine.hashing import stable_hash
from tfrecipes.engine.job import BUILT_IN, Job, Plugin
from tfrecipes.engine.settings import Settings
from tfrecipes.model.manifest import read_manifest
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input

DEFAULT_OUTPUT = "tfrecipes-out"
_SECRET = re.compile("secret|password|token|credential|api_key|access_key", re.IGNORECASE)


class Prepared(NamedTuple):
    job: Job
    source: (
        Input | None
    )  # None: the demo set, which is written only once the job is known to be sound
    detected: bool


def prepare(request: Request, inputs: dict[Any, Input] | None = None) -> Prepared:
    """`inputs` lets the jobs of a sweep share one listing."""
    inputs = {} if inputs is None else inputs
    layers = recipes.layers(request.recipe) if request.recipe else []
    reader = request.choices.get("reader") or _last(layers, "defaults", "reader") or "auto"
    given = request.values.get("input")
    if given is None and _last(layers, "input") is not None:
        given = compose(request, layers)["input"]
    key = tuple(given) if isinstance(given, list) else given
    if given is not None and key not in inputs:
        inputs[key] = Input(given)
    source = inputs.get(key)

    detected = reader == "auto" and source is not None
    if reader == "auto":
        codec = request.choices.get("codec") or _last(layers, "defaults", "codec")
        with with_formats_of(codec and lookup("codec", codec).value):
            reader = detect(source).name if source else "image_folder"
    request = replace(request, choices={**request.choices, "reader": reader})
    optional = ReaderMembers.of(lookup("reader", reader).value)
    recipe = reader if optional.recipe == SAME_NAME else optional.recipe
    if not request.recipe and recipe and recipe in entries("recipe"):
        request = replace(request, recipe=recipe)
        layers = recipes.layers(recipe)
    elif detected and _last(layers, "join_classes") and recipe and recipe in entries("recipe"):
        layers = [*recipes.layers(recipe), *layers]  # a merge of files writes what each would

    config = compose(request, layers)
    name = Path(request.recipe).stem if request.recipe else None
    if source is None:
        _adapt_to_demo(config, request, reader, optional)
    if config.get("output") == "":
        raise ConfigError("output is empty", "name a folder")
    config["output"] = config.get("output") or f"{DEFAULT_OUTPUT}/{name or 'records'}"
    job = _build(name, config, request)
    if source and (with_container := job.reader.optional.with_container):
        job = replace(job, reader=job.reader.with_instance(with_container(container_of(source))))
    _check(job, request, layers)
    return Prepared(job, source, detected)


def prepare_with_reader(request: Request, name: str, reader: type) -> Job:
    """For a reader that brings its own input, and so is not among those that users choose."""
    for key in sorted({"input", "reader"} & {*request.values, *request.choices}):
        raise ConfigError(f"{key} cannot be chosen here: the {name} are the input")
    if not request.values.get("output"):
        raise ConfigError("output is empty", "name a folder")
    layers = recipes.layers(request.recipe) if request.recipe else []
    config = compose(replace(request, choices={**request.choices, "reader": "auto"}), layers)
    own = Registration("reader", name, Package(BUILT_IN, __version__), reader)
    recipe = Path(request.recipe).stem if request.recipe else None
    job = _build(recipe, config | {"input": None}, request, own)
    _check(job, request, layers)
    return job


def _check(job: Job, request: Request, layers: list[dict[str, Any]]) -> None:
    _check_unlisted(job, request, layers[-1] if layers else {})
    _check_format(job)
    if job.output_schema and job.schema.optional.label_offset:
        hint = "use output_schema.label_offset"
        raise ConfigError("schema.label_offset has no effect with output_schema", hint)
    rank_of(job)


def _last(layers: list[dict[str, Any]], *keys: str) -> Any:
    for layer in reversed(layers):
        value: Any = layer
        for key in keys:
            value = value.get(key)
        if value is not None:
            return value
    return None


def _adapt_to_demo(
    config: dict[str, Any], request: Request, reader: str, optional: ReaderMembers
) -> None:
    if config.get("output") is not None:
        raise ConfigError(
            "output is set, but input is not", "add input=, or drop output= for a demo"
        )
    if optional.write_demo is None:
        raise ConfigError(f"the reader {reader} has no demo set", "add input=")
    # Trying one setting after another must just work, and a demo has no use for 1,024 shards.
    if "overwrite" not in request.keys():  # noqa: SIM118 (not a dict)
        config["overwrite"] = True
    if "shards" not in request.keys():  # noqa: SIM118
        config["shards"] = None


def demo_input(job: Job) -> Input:
    """Written once and then left alone, so that a demo run can resume like any other."""
    reader, optional = job.reader.instance, job.reader.optional
    assert optional.write_demo
    name = optional.demo or job.reader.name
    if not optional.demo and plain(reader) != defaults_of(type(reader)):
        name += f"-{stable_hash(plain(reader)) % 16**6:06x}"  # its settings may shape the set
    folder = Path(DEFAULT_OUTPUT, "demo-input", name)
    if not folder.exists():
        fresh = folder.with_name(f".{os.urandom(4).hex()}")
        fresh.mkdir(parents=True)
        try:
            optional.write_demo(fresh)
            if not folder.exists():  # another rank may have been quicker
                fresh.rename(folder)
        except OSError:
            if not folder.exists():
                raise
        finally:
            shutil.rmtree(fresh, ignore_errors=True)
    return Input(folder)


def _build(
    recipe: str | None, config: dict[str, Any], request: Request, reader: Registration | None = None
) -> Job:
    typed = request.overrides
    blocks = {name: config.pop(name, None) for name in (*GROUPS, *entries("transform"))}
    known = [*settings_of(Settings), *blocks]
    for key in config:
        if key not in known:
            raise not_found("setting", str(key), did_you_mean(str(key), known))
    settings = build(Settings, config, "", typed)
    plugins: dict[str, Any] = {}
    for key in (*GROUPS, *(name for name in settings.transforms if name not in request.functions)):
        kind = GROUPS.get(key, "transform")
        if key not in blocks:
            lookup(kind, key)
        block = blocks[key]
        if block is None and key == "output_schema":
            continue
        if not isinstance(block, dict) or (kind != "transform" and NAME_KEY not in block):
            hint = f"choose one with {key}=NAME" if key in GROUPS else f"write {key}.SETTING=VALUE"
            raise ConfigError(f"{key} needs a plugin and its settings", hint)
        name = block.pop(NAME_KEY) if key in GROUPS else key
        entry = reader if reader and key == "reader" else lookup(kind, name)
        instance: Any = build(entry.value, block, f"{key}.", typed)
        plugins[key] = _as_plugin(entry, instance)
    resolved, root = plain(settings), root_defaults()
    chosen = {key: value for key, value in resolved.items() if value != root[key]}
    for key, plugin in plugins.items():
        resolved[key] = ({NAME_KEY: plugin.name} if key in GROUPS else {}) | plain(plugin.instance)
        defaults = {NAME_KEY: root.get(key), **defaults_of(type(plugin.instance))}
        if own := {k: v for k, v in resolved[key].items() if k not in defaults or v != defaults[k]}:
            chosen[key] = own
    plugins |= {name: as_plugin(name, function) for name, function in request.functions.items()}
    return Job(
        recipe,
        _without_credentials(resolved),
        chosen,
        settings,
        plugins["reader"],
        tuple(plugins[name] for name in settings.transforms),
        plugins["codec"],
        plugins["schema"],
        plugins.get("output_schema"),
        plugins["container"],
        _previous_container(settings) or plugins["container"],
        plugins["metric"],
        plugins["executor"],
    )


def _code_version(instance: Any) -> str:
    """Of a plugin from a script: its code, and what it holds besides its settings."""
    settings = settings_of(type(instance))
    held = {
        f.name: getattr(instance, f.name, None) for f in fields(instance) if f.name not in settings
    }
    return code_hash([type(instance), held])


def _previous_container(settings: Settings) -> Any:
    folder = settings.previous or (settings.update and settings.output)
    if not folder or not (manifest := read_manifest(paths.normal(folder))):
        return None
    entry = lookup("container", manifest.container)
    return _as_plugin(entry, entry.value())


def _as_plugin(registration: Registration, instance: Any) -> Any:
    kind, name, package, _ = registration
    version = package.version or _code_version(instance)
    optional = KINDS[kind].of(instance)
    return Plugin(kind, name, package.name, version, instance, optional, package.revision)


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            str(key): "***"
            if _SECRET.search(str(key)) and isinstance(v, str)
            else _without_credentials(v)
            for key, v in value.items()
        }
    if isinstance(value, list):
        return [_without_credentials(member) for member in value]
    return redact(value) if isinstance(value, str) else value


def _check_unlisted(job: Job, request: Request, recipe: dict[str, Any]) -> None:
    asked = [*request.overrides, *request.values]
    if "transforms" not in asked:  # whoever shortens a recipe's list means to lose its settings
        asked += recipes.flat_keys(recipe)
    listed = job.settings.transforms
    for key in asked:
        name = key.partition(".")[0]
        if name in entries("transform") and name not in listed:
            raise ConfigError(
                f"{key} is set, but {name} is not among the transforms",
                f"add 'transforms=[{','.join([*listed, name])}]'",
            )


def _check_format(job: Job) -> None:
    if (compression := job.settings.compression) not in job.container.optional.compressions:
        raise ConfigError(f"container={job.container.name} has no compression={compression}")
    wanted = job.settings.format
    if wanted not in ("keep", "raw", *job.codec.instance.encodes):
        able = [
            name
            for name, e in entries("codec").items()
            if wanted in getattr(e.value, "encodes", ())
        ]
        hint = "use " + " or ".join(f"codec={name}" for name in able)
        raise ConfigError(f"codec={job.codec.name} cannot write {wanted}", hint)
