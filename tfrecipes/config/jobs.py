"""Turns a request into a job. Most mistakes in the settings are found here, before any work."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.hashing import stable_hash
from tfrecipes.base.limits import using
from tfrecipes.base.package import __version__
from tfrecipes.base.text import did_you_mean, redact
from tfrecipes.config.containers import container_of
from tfrecipes.config.detect import detect, detect_unless_records
from tfrecipes.config.functions import executor_plugin, function_plugin, script_plugin_version
from tfrecipes.config.recipes import (
    AUTO,
    Recipe,
    chosen_plugins,
    compose,
    explicit_keys,
    load_recipes,
    root_config,
)
from tfrecipes.config.registry import GROUPS, Package, Registration, entries, lookup, not_found
from tfrecipes.config.repeat import ROWS, PreviousJobs, Repetition, has_no_output_settings
from tfrecipes.config.request import Request
from tfrecipes.config.review import Review, stop_on_detection_warnings
from tfrecipes.config.typed import build, defaults_of, plain, settings_of
from tfrecipes.contracts.conversion import SAME_NAME, ReaderMembers, with_formats_of
from tfrecipes.contracts.registry import KINDS, NAME_KEY
from tfrecipes.engine.context import Observer, rank_of
from tfrecipes.engine.job import BUILT_IN, Job, Plugin
from tfrecipes.engine.settings import Settings
from tfrecipes.model.manifest import TFRECORD, read_manifest
from tfrecipes.storage import paths
from tfrecipes.storage.ignore import ignoring
from tfrecipes.storage.input import Input

DEFAULT_OUTPUT = "tfrecipes-out"
_SECRET_KEY = re.compile("secret|password|token|credential|api_key|access_key", re.IGNORECASE)

Inputs = dict[object, Input]  # by the value of `input`, so that each is listed only once


class Prepared(NamedTuple):
    """A job that is ready to run, with its input and the messages to show before it starts."""

    job: Job
    source: Input | None  # None for rows, and for a demo set, which is written later
    notices: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def announce(self, observer: Observer) -> None:
        """Send the notices, such as the detected reader, and the warnings to `observer`."""
        for notice in self.notices:
            observer.info(notice)
        for warning in self.warnings:
            observer.warn(warning)


def prepare(request: Request, inputs: Inputs | None = None) -> Prepared:
    """Return the job that a request describes, or raise `ConfigError`.

    An update without settings gets those of the previous job. `inputs` lets the jobs of a sweep
    share one listing.
    """
    inputs = {} if inputs is None else inputs
    settings = _update_settings(request)
    if settings is None:
        return _prepare(request, inputs)
    if not (settings.previous or settings.output):  # the default output depends on the input
        if settings.input is None:
            return _prepare(request, inputs)
        request = _with_values(request, output=_prepare(request, inputs).job.settings.output)
    previous = PreviousJobs(settings.previous or settings.output or request.values["output"])
    if not has_no_output_settings(request):
        prepared = _prepare(request, inputs)
        warnings = previous.dropped_settings(request, prepared.job, prepared.source)
        return prepared._replace(warnings=warnings)
    if settings.input is None:
        request = _with_values(request, input=previous.stored_input())
    source = _open_input(request.values["input"], inputs, settings.ignore)
    repetition = previous.repeat(request, source) if source else None
    if repetition is None:
        return _prepare(request, inputs)
    repeats_reader = "reader" in repetition.request.choices
    prepared = _prepare(repetition.request, inputs, use_readers_recipe=not repeats_reader)
    return _with_repetition(prepared, repetition)


def prepare_rows(request: Request, reader: type) -> Prepared:
    """Return the job for `tfrecipes.write`, whose reader brings its own input."""
    for key in ("input", "reader"):
        if key in request.mentioned_keys():
            raise ConfigError(f"{key} cannot be chosen here: the rows are the input")
    if not request.values.get("output"):
        raise ConfigError("output is empty", "name a folder")
    registration = Registration("reader", ROWS, Package(BUILT_IN, __version__), reader)
    settings = _update_settings(request)
    if settings is None:
        return _prepare_rows(request, registration)
    previous = PreviousJobs(settings.previous or request.values["output"], registration)
    if has_no_output_settings(request) and (repetition := previous.repeat(request, None)):
        return _with_repetition(_prepare_rows(repetition.request, registration), repetition)
    prepared = _prepare_rows(request, registration)
    return prepared._replace(warnings=previous.dropped_settings(request, prepared.job, None))


def _update_settings(request: Request) -> Settings | None:
    """Return the root settings of an update without a recipe, and None for any other request."""
    if request.recipe or {"update", "previous"}.isdisjoint(request.explicit_keys()):
        return None
    settings = _root_settings(compose(request, []), request)
    return settings if settings.update or settings.previous else None


def _with_repetition(prepared: Prepared, repetition: Repetition) -> Prepared:
    """Add a repeated job's recipe name, notice and warnings to a prepared job."""
    job = replace(prepared.job, recipe=prepared.job.recipe or repetition.recipe)
    notices = [repetition.notice, *prepared.notices]
    return Prepared(job, prepared.source, notices, repetition.warnings)


def _with_values(request: Request, **values: Any) -> Request:
    return replace(request, values=request.values | values)


def _with_reader(request: Request, name: str) -> Request:
    return replace(request, choices=request.choices | {"reader": name})


def _open_input(given: Any, inputs: Inputs, ignore: Sequence[str] = ()) -> Input | None:
    """Return the `Input` for some paths, cached in `inputs`, or None if no path is given."""
    key = tuple(given) if isinstance(given, list) else given
    key = (key, tuple(ignore)) if ignore else key
    if given is not None and key not in inputs:
        inputs[key] = Input(given, ignore)
    return inputs.get(key)


def _prepare(request: Request, inputs: Inputs, *, use_readers_recipe: bool = True) -> Prepared:
    """Choose the reader and its recipe, and build the job."""
    recipes = load_recipes(request.recipe)
    given = request.values.get("input")
    if given is None and any(recipe.values.get("input") is not None for recipe in recipes):
        given = compose(request, recipes)["input"]
    source = _open_input(given, inputs, _ignored_globs(request, recipes))

    choices = chosen_plugins(request, recipes)
    reader, detected = choices["reader"] or AUTO, None
    codec = choices["codec"] and lookup("codec", str(choices["codec"])).value
    with with_formats_of(codec), using(ignoring, source.ignore if source else None):
        if source and reader == AUTO:
            detected = detect(source)
        elif source and reader == TFRECORD and _also_takes_files(request, recipes):
            detected = detect_unless_records(source)
    is_detected = detected is not None
    reader = detected.name if detected else "image_folder" if reader == AUTO else reader
    request = _with_reader(request, reader)
    members = ReaderMembers.of(lookup("reader", str(reader)).value)
    readers_recipe = reader if members.recipe == SAME_NAME else members.recipe
    if use_readers_recipe and readers_recipe in entries("recipe"):
        if not request.recipe:
            request, recipes = replace(request, recipe=readers_recipe), load_recipes(readers_recipe)
        elif is_detected and any(recipe.values.get("join_classes") for recipe in recipes):
            recipes = [*load_recipes(readers_recipe), *recipes]  # a merge keeps each format

    config = compose(request, recipes)
    has_schema = "schema" in request.choices or any("schema" in one.choices for one in recipes)
    schema = members.default_schema and members.default_schema(config["reader"])
    if schema and use_readers_recipe and not has_schema:
        config = compose(replace(request, choices=request.choices | {"schema": schema}), recipes)
    if source is None:
        _adapt_to_demo(config, request, members)
    if config.get("output") == "":
        raise ConfigError("output is empty", "name a folder")
    config["output"] = (
        config.get("output") or f"{DEFAULT_OUTPUT}/{_recipe_name(request) or 'records'}"
    )
    job = _build_job(config, request)
    if source and (with_container := job.reader.optional.with_container):
        job = replace(job, reader=job.reader.with_instance(with_container(container_of(source))))
    if source and is_detected and job.reader.is_built_in:
        job = replace(job, review=Review(source, reader, job.settings))
    elif is_detected:
        job = replace(job, review=partial(stop_on_detection_warnings, reader))
    _check_job(job, request, recipes)
    recipe = f", recipe={job.recipe}" if job.recipe else ""
    notices = [redact(f"{source}: detected reader={reader}{recipe}")] if is_detected else []
    if request.implied_transforms() and len(job.transforms) > 1:
        notices.append(f"the transforms run in this order: {', '.join(job.settings.transforms)}")
    return Prepared(job, source, notices)


def _ignored_globs(request: Request, recipes: list[Recipe]) -> Sequence[str]:
    """Return the setting `ignore`, which is needed before the rest can be composed."""
    layers = (request.values, *(recipe.values for recipe in reversed(recipes)))
    globs = next((values["ignore"] for values in layers if "ignore" in values), None)
    return [str(glob) for glob in globs] if isinstance(globs, list) else ()


def _also_takes_files(request: Request, recipes: list[Recipe]) -> bool:
    """Return whether a recipe for records suits image files too, since it transforms images."""
    keys = [*request.mentioned_keys(), *(key for recipe in recipes for key in recipe.values)]
    has_reader_settings = any(key.partition(".")[0] == "reader" for key in keys)
    return not has_reader_settings and any(recipe.values.get("transforms") for recipe in recipes)


def _prepare_rows(request: Request, reader: Registration) -> Prepared:
    recipes = load_recipes(request.recipe)
    config = compose(_with_reader(request, AUTO), recipes) | {"input": None}
    job = _build_job(config, request, reader)
    _check_job(job, request, recipes)
    return Prepared(job, None)


def _recipe_name(request: Request) -> str | None:
    return Path(request.recipe).stem if request.recipe else None


def _adapt_to_demo(config: dict[str, Any], request: Request, reader: ReaderMembers) -> None:
    """Set up `config` for a demo run: overwrite the last demo, and reset the shard count."""
    if config.get("output") is not None:
        hint = "add input=, or drop output= for a demo"
        raise ConfigError("output is set, but input is not", hint)
    if reader.write_demo is None:
        raise ConfigError(f"the reader {request.choices['reader']} has no demo set", "add input=")
    given = request.explicit_keys()
    if "overwrite" not in given:
        config["overwrite"] = True
    if "shards" not in given:  # a demo has no use for a recipe's 1,024 shards
        config["shards"] = None


def demo_input(job: Job) -> Input:
    """Return the reader's demo input, writing it on first use only, so that a demo can resume."""
    reader, optional = job.reader.instance, job.reader.optional
    assert optional.write_demo
    name = optional.demo or job.reader.name
    if not optional.demo and plain(reader) != defaults_of(type(reader)):
        name += f"-{stable_hash(plain(reader)) % 16**6:06x}"  # settings may change the demo
    folder = Path(DEFAULT_OUTPUT, "demo-input", name)
    if not folder.exists():
        temporary = folder.with_name(f".{os.urandom(4).hex()}")
        temporary.mkdir(parents=True)
        try:
            optional.write_demo(temporary)
            temporary.rename(folder)
        except OSError:
            if not folder.exists():  # otherwise another rank was quicker
                raise
        finally:
            shutil.rmtree(temporary, ignore_errors=True)
    return Input(folder)


def _root_settings(config: dict[str, Any], request: Request) -> Settings:
    """Build the settings that belong to no plugin, and refuse any unknown key."""
    blocks, names = [*GROUPS, *entries("transform")], settings_of(Settings)
    for key in config:
        if key not in names and key not in blocks:
            raise not_found("setting", str(key), did_you_mean(str(key), [*names, *blocks]))
    values = {key: value for key, value in config.items() if key not in blocks}
    return build(Settings, values, "", request.overrides)


def _build_job(config: dict[str, Any], request: Request, reader: Registration | None = None) -> Job:
    """Build the settings and the plugins of a composed config. `reader` replaces the config's."""
    settings = _root_settings(config, request)
    added = [name for name in request.implied_transforms() if name not in settings.transforms]
    settings = replace(settings, transforms=(*settings.transforms, *added))
    plugins: dict[str, Any] = {}
    for group, kind in GROUPS.items():
        block = config.get(group)
        if block is None and group == "output_schema":
            continue
        if not (isinstance(block, dict) and NAME_KEY in block):
            hint = f"choose one with {group}=NAME"
            raise ConfigError(f"{group} needs a plugin and its settings", hint)
        values = dict(block)
        name = values.pop(NAME_KEY)
        registration = reader if reader and group == "reader" else lookup(kind, name)
        plugins[group] = _build_plugin(registration, group, values, request)
    for name in settings.transforms:
        if name not in request.functions:
            plugins[name] = _build_plugin(lookup("transform", name), name, config[name], request)
    resolved, chosen = _all_and_changed_settings(settings, plugins)
    plugins |= {name: function_plugin(name, f) for name, f in request.functions.items()}
    if request.executor is not None:
        plugins["executor"] = executor_plugin(request.executor)
        resolved["executor"] = {NAME_KEY: plugins["executor"].name}
    return Job(
        recipe=_recipe_name(request),
        config=_without_credentials(resolved),
        chosen=chosen,
        settings=settings,
        reader=plugins["reader"],
        transforms=tuple(plugins[name] for name in settings.transforms),
        codec=plugins["codec"],
        schema=plugins["schema"],
        output_schema=plugins.get("output_schema"),
        container=plugins["container"],
        previous_container=_previous_container(settings) or plugins["container"],
        metric=plugins["metric"],
        executor=plugins["executor"],
    )


def _build_plugin(
    registration: Registration, key: str, values: object, request: Request
) -> Plugin[Any, Any]:
    """Build a plugin from the settings under `key`, which is its group or a transform's name."""
    if not isinstance(values, dict):
        raise ConfigError(f"{key} needs a block of settings", f"write {key}.SETTING=VALUE")
    return _as_plugin(registration, build(registration.value, values, f"{key}.", request.overrides))


def _as_plugin(registration: Registration, instance: object) -> Plugin[Any, Any]:
    package = registration.package
    return Plugin(
        kind=registration.kind,
        name=registration.name,
        package=package.name,
        version=package.version or script_plugin_version(instance),
        instance=instance,
        optional=KINDS[registration.kind].of(instance),
        revision=package.revision,
    )


def _all_and_changed_settings(
    settings: Settings, plugins: dict[str, Plugin[Any, Any]]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return two plain dicts: every setting, and only the settings that differ from defaults."""
    root, resolved = root_config(), plain(settings)
    chosen = {key: value for key, value in resolved.items() if value != root.values[key]}
    for key, plugin in plugins.items():
        block = ({NAME_KEY: plugin.name} if key in GROUPS else {}) | plain(plugin.instance)
        defaults = {NAME_KEY: root.choices.get(key), **defaults_of(type(plugin.instance))}
        resolved[key] = block
        if plugin.kind == "schema" and block.get("channels_first") is False:
            defaults["channels_first"] = False  # it only confirms a reading, and changes no byte
        block = {k: v for k, v in block.items() if k not in plugin.optional.tuning}
        if changed := {k: v for k, v in block.items() if k not in defaults or v != defaults[k]}:
            chosen[key] = _with_sortable_keys(changed)
    return resolved, chosen


def _with_sortable_keys(value: Any) -> Any:
    """Turn a mapping's keys into text if they mix names and numbers: fingerprints sort them."""
    if not isinstance(value, dict):
        return value
    is_mixed = len(set(map(type, value))) > 1
    return {str(k) if is_mixed else k: _with_sortable_keys(member) for k, member in value.items()}


def _previous_container(settings: Settings) -> Plugin[Any, Any] | None:
    """Return the container of the output that the job updates or overwrites, if there is one."""
    is_update = settings.update or settings.previous
    folder = settings.previous or ((is_update or settings.overwrite) and settings.output)
    if not folder or not (manifest := read_manifest(paths.normal(folder))):
        return None
    if not is_update and manifest.container not in entries("container"):
        return None  # an overwrite can do without: it only identifies the old description files
    registration = lookup("container", manifest.container)
    return _as_plugin(registration, registration.value())


def _without_credentials(value: Any, key: str = "") -> Any:
    """Return plain data with `***` for each secret setting, and for the credentials in URLs."""
    if isinstance(value, dict):
        return {str(k): _without_credentials(member, str(k)) for k, member in value.items()}
    if isinstance(value, list):
        return [_without_credentials(member) for member in value]
    if isinstance(value, str):
        return "***" if _SECRET_KEY.search(key) else redact(value)
    return value


def _check_job(job: Job, request: Request, recipes: list[Recipe]) -> None:
    """Raise for settings that are valid by themselves, but not together."""
    _check_unlisted_transforms(job, request, recipes)
    _check_output_format(job)
    if job.output_schema and job.schema.optional.label_offset:
        hint = "use output_schema.label_offset"
        raise ConfigError("schema.label_offset has no effect with output_schema", hint)
    rank_of(job)  # raises for an invalid rank


def _check_unlisted_transforms(job: Job, request: Request, recipes: list[Recipe]) -> None:
    """Raise if a transform has a setting but is not among the transforms."""
    keys = request.mentioned_keys()
    if recipes and "transforms" not in keys:  # shortening a recipe's list drops settings on purpose
        keys += explicit_keys(recipes[-1])
    listed = job.settings.transforms
    for key in keys:
        name = key.partition(".")[0]
        if name in entries("transform") and name not in listed:
            raise ConfigError(
                f"{key} is set, but {name} is not among the transforms",
                f"add 'transforms=[{','.join([*listed, name])}]'",
            )


def _check_output_format(job: Job) -> None:
    """Raise if the container lacks the compression, or the codec cannot write the format."""
    if (compression := job.settings.compression) not in job.container.optional.compressions:
        raise ConfigError(f"container={job.container.name} has no compression={compression}")
    wanted = job.settings.format
    if wanted not in ("keep", "raw", *job.codec.instance.encodes):
        codecs = entries("codec").items()
        capable = [name for name, codec in codecs if wanted in getattr(codec.value, "encodes", ())]
        hint = "use " + " or ".join(f"codec={name}" for name in capable)
        raise ConfigError(f"codec={job.codec.name} cannot write {wanted}", hint)
