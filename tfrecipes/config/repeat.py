"""Recovers the previous job's settings, for an update that gives none of its own.

Settings are handled here as a flat mapping, keyed as on the command line (`codec`, `resize.size`),
without those that are at their defaults.
"""

import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError, Error
from tfrecipes.base.text import first_few, redact
from tfrecipes.config.containers import container_in_manifest
from tfrecipes.config.detect import detect
from tfrecipes.config.recipes import root_config
from tfrecipes.config.registry import GROUPS, Registration, entries
from tfrecipes.config.request import Request, as_arguments
from tfrecipes.config.typed import defaults_of
from tfrecipes.contracts.conversion import ReaderMembers
from tfrecipes.contracts.members import Members
from tfrecipes.contracts.registry import NAME_KEY
from tfrecipes.engine.job import BUILT_IN, FROM_PYTHON, Job
from tfrecipes.engine.output.folder import OutputFolder, upgraded_config
from tfrecipes.engine.output.provenance import input_paths_of
from tfrecipes.engine.settings import NO_EFFECT_ON_BYTES, PLACEMENT_SETTINGS
from tfrecipes.model.manifest import JOURNALS, MANIFEST, read_manifest
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.store import canonical_path, is_same

ROWS = "rows"  # the name of the reader behind `tfrecipes.write`
_QUALITY_TARGETS = ("budget", "min_score")  # they affect the bytes by choosing a quality
_NO_EFFECT_ON_OUTPUT = set(NO_EFFECT_ON_BYTES) - set(_QUALITY_TARGETS)
# These change no record, but decide which samples get in, so they are repeated unless given.
_TOLERANCES = ("ignore", "on_error", "max_pixels", "max_record_size", "max_expansion")
# A finished dataset stores these itself, and applies them only to the splits that they created.
_SPLIT_SETTINGS = ("splits", "group", "group_pattern")
# These leave each record as it was read, so they can be repeated for any input.
_NO_EFFECT_ON_RECORDS = (
    *PLACEMENT_SETTINGS,
    *_TOLERANCES,
    "reader",
    "seed",
    "check",
    "join_classes",
)


class PreviousJob(NamedTuple):
    """The stored settings of the job that wrote one split. Older releases stored fewer."""

    split: str
    recipe: str | None
    config: dict[str, Any]
    versions: dict[str, str]
    input_paths: list[str]  # canonical; empty if unknown
    working_directory: str  # empty if unknown

    @property
    def input(self) -> list[str]:
        """Return the input as it was typed. It is empty for rows and for a demo."""
        given = self.config.get("input") or []
        return [given] if isinstance(given, str) else given

    @property
    def has_relative_input(self) -> bool:
        return any(map(_is_relative, self.input))

    @property
    def input_is_unmoved(self) -> bool:
        """Return whether the input, as it was typed, still resolves to the stored paths."""
        return _canonical(self.input) == self.input_paths

    def has_read(self, source: Input | None) -> bool:
        """Return whether this job's input was `source`, or rows if that is None."""
        if source is None:
            return bool(self.config["reader"][NAME_KEY] == ROWS)
        return (self.input_paths or _canonical(self.input)) == input_paths_of(source)


class Repetition(NamedTuple):
    """A request with the previous job's settings filled in, and the messages for the user."""

    request: Request
    recipe: str | None  # only its name: its values are in the request
    notice: str
    warnings: list[str]


def has_no_output_settings(request: Request) -> bool:
    """Return whether a request has no recipe, and no setting that affects the bytes."""
    return not request.recipe and _blocks(_without_tuning(request)) <= _NO_EFFECT_ON_OUTPUT


def _without_tuning(request: Request) -> list[str]:
    """Return a request's keys, but not those that a plugin lists in `tuning`, such as a timeout."""
    tuning = {
        f"{name if kind == 'transform' else kind}.{setting}"
        for kind in ("reader", "transform", "codec", "schema", "container")
        for name, entry in entries(kind).items()
        if entry.package.name != BUILT_IN
        for setting in Members.of(entry.value).tuning
    }
    return [key for key in request.mentioned_keys() if key not in tuning]


class PreviousJobs:
    """Reads the settings stored in an update's previous output, and applies them to a request."""

    def __init__(self, path: str, rows_reader: Registration | None = None) -> None:
        """Read the jobs' settings. `rows_reader` is given if the update is of rows."""
        self._folder = OutputFolder(paths.absolute(paths.normal(path)), scratch="")
        self._rows_reader = rows_reader
        is_finished = read_manifest(self._folder.path) is not None
        self._manifest = self._folder.read_json(MANIFEST) if is_finished else None
        self._jobs = sorted(self._read_jobs(), key=lambda job: job.split != "train")

    def _read_jobs(self) -> Iterator[PreviousJob]:
        """Yield each split's job, from its split state or, if that is missing, the manifest."""
        states = self._folder.read_states()
        for name, s in states.items():
            yield PreviousJob(
                name, s.recipe, s.config, s.versions, s.input_paths, s.working_directory
            )
        if manifest := self._manifest:
            for name in sorted(manifest["splits"].keys() - states.keys()):
                config = upgraded_config(manifest["splits"][name].get("config", manifest["config"]))
                yield PreviousJob(name, manifest["recipe"], config, manifest["versions"], [], "")

    def stored_input(self) -> list[str] | None:
        """Return the input of the previous job, or None if the folder holds no job.

        Raises `ConfigError` if there were several, or if its paths may now lead elsewhere.
        """
        if not self._jobs:
            return None
        job, problem = self._jobs[0], ""
        if not job.input:
            problem = "it was made from rows in Python or from a demo set"
        elif any(other.input != job.input for other in self._jobs):
            problem = f"its splits came from several: {_describe_inputs(self._jobs)}"
        elif any("***" in path for path in job.input):
            problem = "the credentials in its URL were not stored"
        elif job.has_relative_input and not job.input_is_unmoved:
            was = first_few(job.input_paths or job.input)
            problem = f"it was {was}, named from a folder that may not be this one"
        if problem:
            raise ConfigError(
                f"{self._folder}: its input cannot be repeated: {problem}", "add input="
            )
        return job.input

    def repeat(self, request: Request, source: Input | None) -> Repetition | None:
        """Add the previous settings to a request that has none. `source` is None for rows.

        Returns None if the folder holds no job yet, and raises `ConfigError` if its settings cannot
        be repeated exactly.
        """
        if not self._jobs:
            if self._folder.sizes(JOURNALS):
                raise self._cannot_repeat(
                    "a job was interrupted as it published", "run that job again"
                )
            return None
        job = self._job_to_repeat(source)
        settings = self._settings_of(job)
        self._check_plugins(job, settings)
        for key, value in settings.items():
            if "***" in json.dumps(value):
                raise self._cannot_repeat(
                    f"the secret in {key} was not stored", _explicit_settings_hint(settings)
                )
        if not job.has_read(source) and not self._keeps_reader(source, settings):
            del settings["reader"]
        settings = {k: v for k, v in settings.items() if k not in request.mentioned_keys()}
        for block in _blocks(_without_tuning(request)):  # such as on_error, or another metric
            settings = {k: v for k, v in settings.items() if _block(k) != block}
        warnings = list(self._check_relative_paths(job, settings))
        if "limit" in settings:
            limit = f"limit={settings['limit']} is repeated too, so the other samples are left out"
            warnings.append(
                f"{limit}; to take them all, {_explicit_settings_hint(settings | {'limit': None})}"
            )
        repeated = _as_request(settings)
        request = replace(
            request,
            choices=repeated.choices | request.choices,
            values=repeated.values | request.values,
        )
        words = _as_command(settings) or "all at their defaults"
        notice = redact(f"repeating the settings of {self._folder}: {words}")
        return Repetition(request, job.recipe, notice, warnings)

    def dropped_settings(self, request: Request, job: Job, source: Input | None) -> list[str]:
        """Return a warning if an update with settings of its own leaves out previous ones."""
        accounted_for = {*job.chosen, *_blocks(request.mentioned_keys()), *entries("transform")}
        # Without `ignore`, the files that it hid become samples.
        accounted_for |= {*_NO_EFFECT_ON_OUTPUT, *_SPLIT_SETTINGS} - {"ignore"}
        previous = next((one for one in self._jobs if one.has_read(source)), None)
        settings = self._settings_of(previous) if previous else {}
        dropped = {k: v for k, v in settings.items() if _block(k) not in accounted_for}
        if not dropped:
            return []
        return [
            f"{self._folder} was made with {_as_command(dropped)}, which this update leaves out: "
            "the previous settings are repeated only if none are given"
        ]

    def _job_to_repeat(self, source: Input | None) -> PreviousJob:
        """Return the job that read this input or, for a new input, the folder's only job."""
        jobs = [job for job in self._jobs if job.has_read(source)] or self._jobs
        first, *others = (
            {key: value for key, value in self._settings_of(job).items() if key not in _TOLERANCES}
            for job in jobs
        )
        if any(other != first for other in others):
            problem = f"its splits came from jobs with different settings: {_describe_inputs(jobs)}"
            raise self._cannot_repeat(problem, "name one job's input, or give the settings in full")
        return jobs[0]

    def _settings_of(self, job: PreviousJob) -> dict[str, Any]:
        """Return the job's non-default settings that an update repeats, keyed as in commands."""
        skipped = _NO_EFFECT_ON_OUTPUT - set(_TOLERANCES)
        if self._manifest:
            skipped |= set(_SPLIT_SETTINGS)
        if any(job.config.get(target) is not None for target in _QUALITY_TARGETS):
            skipped.add("quality")  # it was chosen to meet the target, and is chosen again
            skipped -= {"sample"} if job.config.get("budget") else {"sample", "metric"}
        root = root_config()
        settings = {}
        for key, value in job.config.items():
            if key in skipped:
                continue
            if key in GROUPS or key in job.config["transforms"]:
                plugin = self._plugin(key, value.get(NAME_KEY, key))
                defaults = defaults_of(plugin.value) if plugin else {}
                defaults[NAME_KEY] = root.choices.get(key)
                for name, member in value.items():
                    if name not in defaults or member != defaults[name]:
                        settings[key if name == NAME_KEY else f"{key}.{name}"] = member
            elif value != root.values.get(key):
                settings[key] = value
        return settings

    def _plugin(self, block: str, name: str) -> Registration | None:
        if (block, name) == ("reader", ROWS) and self._rows_reader:
            return self._rows_reader
        return entries(GROUPS.get(block, "transform")).get(name)

    def _check_plugins(self, job: PreviousJob, settings: dict[str, Any]) -> None:
        """Raise unless each plugin that the job used is available under its name."""
        used = [("transform", name) for name in settings.get("transforms", ())]
        used += [(group, settings[group]) for group in GROUPS if group in settings]
        for block, name in used:
            kind, plugin = GROUPS.get(block, block), self._plugin(block, name)
            from_python = f"{kind} {name}" in job.versions
            if from_python and not (plugin and plugin.package.name == FROM_PYTHON):
                problem = f"its {kind} {name} was a function or a class in a Python script"
                raise self._cannot_repeat(
                    problem, "update from that script, with its settings in full"
                )
            if not plugin and (kind, name) != ("reader", ROWS):
                raise self._cannot_repeat(
                    f"its {kind} {name} is not installed", "install its package"
                )

    def _keeps_reader(self, source: Input | None, settings: dict[str, Any]) -> bool:
        """Return whether to keep the previous job's reader for a different input.

        Raises `ConfigError` where that is unclear, or where the other settings may not suit it.
        """
        name = settings["reader"]
        changes_records = any(key not in _NO_EFFECT_ON_RECORDS for key in settings)
        rest = {key: value for key, value in settings.items() if _block(key) != "reader"}
        is_output = source is not None and any(
            container_in_manifest(Input(p)) for p in source.given
        )
        if is_output and changes_records:
            raise self._cannot_repeat(
                f"{source} is itself an output, and may have had them applied already",
                "name the original input; or add +recipe=reshard to take these records as they are",
            )
        if source is None or name == ROWS:
            if changes_records:
                raise self._cannot_repeat(
                    f"it was read with reader={name}", _explicit_settings_hint(rest)
                )
            return False
        if is_output:
            return False
        claims = ReaderMembers.of(entries("reader")[name].value).detect
        try:
            if claims is None or detect(source).name == name:
                return True
            if not (changes_records or claims(source)):
                return False
        except Error:
            pass  # following detection's hint would drop the previous settings
        problem = f"it was read with reader={name}, which is not what detection gives for {source}"
        raise self._cannot_repeat(
            problem, f"choose the reader, and {_explicit_settings_hint(settings)}"
        )

    def _check_relative_paths(self, job: PreviousJob, settings: dict[str, Any]) -> Iterator[str]:
        """Raise if a relative path in a setting now means another file; warn if unknown."""
        for key, value in settings.items():
            given_paths = value if isinstance(value, list) else [value]
            for path in given_paths:
                if key == _block(key) or not (isinstance(path, str) and _is_relative(path)):
                    continue
                was = os.path.join(job.working_directory, path)
                if not os.path.exists(was):
                    continue  # it is no path, or the folder has moved
                if not job.working_directory:
                    if job.has_relative_input and job.input_is_unmoved:
                        continue  # so the working directory is the same
                    yield f"{key}={path} starts from this folder: the previous job's is unknown"
                elif not is_same(was, path):
                    raise self._cannot_repeat(
                        f"{key}={path} named a file in {job.working_directory}",
                        f"run the update from there; or {_explicit_settings_hint(settings)}",
                    )

    def _cannot_repeat(self, problem: str, hint: str) -> ConfigError:
        return ConfigError(f"{self._folder}: its settings cannot be repeated: {problem}", hint)


def _block(key: str) -> str:
    """Return a key's top-level name: `resize` for `resize.size`."""
    return key.partition(".")[0]


def _blocks(keys: list[str]) -> set[str]:
    return set(map(_block, keys))


def _is_relative(path: str) -> bool:
    path = paths.normal(path)
    return bool(path) and not (paths.is_url(path) or os.path.isabs(path))


def _canonical(given: list[str]) -> list[str]:
    return sorted(set(map(canonical_path, given)))


def _describe_inputs(jobs: list[PreviousJob]) -> str:
    """Return text such as `train from photos`, which names the input of each split."""
    return first_few(f"{job.split} from {' and '.join(job.input) or 'Python'}" for job in jobs)


def _as_request(settings: dict[str, Any]) -> Request:
    choices = {key: value for key, value in settings.items() if key in GROUPS}
    return Request(choices=choices, values={k: v for k, v in settings.items() if k not in GROUPS})


def _as_command(settings: dict[str, Any]) -> str:
    """Return settings as shell-quoted arguments, without the implicit `reader=rows`."""
    shown = {key: value for key, value in settings.items() if (key, value) != ("reader", ROWS)}
    return shlex.join(as_arguments(_as_request(shown)))


def _explicit_settings_hint(settings: dict[str, Any]) -> str:
    """Return the hint that lists the settings to give explicitly."""
    return f"give the settings in full: {_as_command(settings) or 'transforms=[]'}"
