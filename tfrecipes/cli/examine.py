"""The commands that read an existing dataset: inspect, verify, audit, diff, show and extract.

Each command imports its own tool, so that `inspect` waits neither for Hydra nor for the engine.
"""

import contextlib
import glob
import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.file_names import CONTACT_SHEET_EXTENSIONS, HTML_EXTENSIONS
from tfrecipes.base.limits import limits
from tfrecipes.base.text import count
from tfrecipes.cli import parsers, terminal
from tfrecipes.config.containers import open_dataset
from tfrecipes.storage.input import Input
from tfrecipes.stored.dataset import StoredDataset

if TYPE_CHECKING:
    from tfrecipes.contracts.file_formats import Exporter
    from tfrecipes.engine.job import Job

_EXPORTER_PREFIX = "exporter."


def inspect(arguments: list[str]) -> int:
    """Print what the records hold, and code that parses them."""
    from tfrecipes.tools.inspect.facts import inspect_dataset

    flags, source, settings = _parse(parsers.inspect(), arguments)
    result = inspect_dataset(_open_dataset(source, settings, flags.split), settings)
    report = json.dumps(result.as_json(), indent=2) if flags.json else str(result)
    terminal.print_out(report.split("\n"))
    return 0


def verify(arguments: list[str]) -> int:
    """Check every record, and return 1 if any is damaged."""
    from tfrecipes.cli.reporting import Progress
    from tfrecipes.tools.verify import verify_records

    _, source, settings = _parse(parsers.verify(), arguments)
    result = verify_records(job_for(source, settings), source, Progress())
    terminal.print_out([*result.faults, result.summary])
    if not result.ok:
        terminal.print_err("hint: +recipe=reshard check=decode on_error=skip keeps what is intact")
    return 0 if result.ok else 1


def audit(arguments: list[str]) -> int:
    """Report duplicates and class balance, and return 1 on a leak or an unreadable sample."""
    from tfrecipes.cli.reporting import Progress
    from tfrecipes.tools.audit.run import audit as run_audit

    flags, source, settings = _parse(parsers.audit(), arguments)
    page: Path | None = flags.output
    if page and page.suffix.lower() not in HTML_EXTENSIONS:
        raise ConfigError(f"{page}: the page's name must end in .html")
    job = job_for(source, ["reader=auto", *settings])
    result = run_audit(job, source, Progress(), settings, thumbnails=page is not None)
    terminal.print_out([json.dumps(result.as_json())] if flags.json else str(result).split("\n"))
    if page:
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(result.as_page(), "utf-8")
        terminal.print_err(f"wrote {page}")
    return 0 if result.ok else 1


def diff(arguments: list[str]) -> int:
    """List the samples that differ between two datasets, and return 1 if there are any."""
    from tfrecipes.cli.reporting import Progress
    from tfrecipes.tools.diff import diff as run_diff

    flags, both, settings = _parse(parsers.diff(), arguments)
    if len(both.given) != 2:
        hint = "give two, and quote a glob so that the shell leaves it alone"
        raise ConfigError(f"diff compares two datasets, not {len(both.given)}", hint)
    sources = (Input(path, _ignored_globs(settings)) for path in both.given)
    old, new = ((job_for(source, ["reader=auto", *settings]), source) for source in sources)
    result = run_diff(old, new, Progress())
    if flags.json:
        terminal.print_out([json.dumps(result.as_json())])
        for fault in result.unreadable:
            terminal.warn(": ".join(fault))
    else:
        terminal.print_out(str(result).split("\n"))
    return 0 if result.ok else 1


def show(arguments: list[str]) -> int:
    """Save a contact sheet of records from all over the input."""
    from tfrecipes.tools.show import draw_dataset

    flags, source, settings = _parse(parsers.show(), arguments)
    if flags.count < 1 or flags.size < 16:
        raise ConfigError("--count must be at least 1, and --size at least 16")
    if flags.output.suffix.lower() not in CONTACT_SHEET_EXTENSIONS:
        raise ConfigError(f"{flags.output}: the sheet's name must end in .png, .jpg or .webp")
    dataset = _open_dataset(source, settings, flags.split)
    sheet, images = draw_dataset(dataset, flags.count, flags.size, terminal.warn)
    flags.output.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(flags.output)
    terminal.print_out([f"{flags.output}: {count(images, 'image')}"])
    return 0


def extract(arguments: list[str]) -> int:
    """Write the records' images and annotations to files, and return 1 if any is unreadable."""
    from tfrecipes.builtin.exporters.folders import TABLE
    from tfrecipes.cli.reporting import Progress
    from tfrecipes.tools.extract.run import extract as run_extract

    flags, source, settings = _parse(parsers.extract(), arguments)
    if flags.count is not None and flags.count < 1:
        raise ConfigError("--count must be at least 1")
    folder: Path = flags.output
    exporter_settings = [word for word in settings if word.startswith(_EXPORTER_PREFIX)]
    exporter = _build_exporter(flags.format, exporter_settings)
    job = job_for(source, [word for word in settings if word not in exporter_settings])
    result = run_extract(
        job,
        source,
        Progress(),
        folder,
        exporter=exporter,
        exporter_name=flags.format,
        split=flags.split,
        limit=flags.count,
    )
    for error in result.errors:
        terminal.print_err(f"error: {error.message}")
    form = f"and {TABLE}" if flags.format == "table" else f"as {flags.format}"
    failed = f"; {count(len(result.errors), 'record')} could not be read" if result.errors else ""
    terminal.print_out([f"{folder}: {count(result.images, 'image')} {form}{failed}"])
    return 1 if result.errors else 0


def _build_exporter(name: str, settings: list[str]) -> "Exporter":
    """Return the exporter called `name`, with its `exporter.KEY=VALUE` settings."""
    from tfrecipes.config.registry import lookup
    from tfrecipes.config.typed import build

    plugin: type[Exporter] = lookup("exporter", name).value
    as_typed = dict(setting.split("=", 1) for setting in settings)

    def build_with(parse: Callable[[str], Any]) -> "Exporter":
        values = {key.removeprefix(_EXPORTER_PREFIX): parse(text) for key, text in as_typed.items()}
        return build(plugin, values, _EXPORTER_PREFIX, as_typed)

    try:
        return build_with(_value_or_text)
    except ConfigError:
        # Releases up to 0.3.0 read these as YAML, so its spellings, such as `yes`, must still work.
        with contextlib.suppress(ConfigError):
            return build_with(_yaml_or_text)
        raise


def _value_or_text(text: str) -> Any:
    """Parse a value as a job's settings are parsed. What is not in that grammar stays text."""
    from tfrecipes.config.request import parse_value

    value = parse_value(text)
    return text if value is None and text.lower() != "null" else value


def _yaml_or_text(text: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        return text


def _parse(parser: ArgumentParser, arguments: list[str]) -> tuple[Namespace, Input, list[str]]:
    """Return the flags, the input, and any key=value settings."""
    flags = parser.parse_intermixed_args(arguments)
    settings = [word for word in flags.paths if _is_setting(word)]
    paths = [word for word in flags.paths if word not in settings]
    paths += [word.removeprefix("input=") for word in settings if word.startswith("input=")]
    if not paths:
        raise ConfigError("no PATH was given")
    settings = [word for word in settings if not word.startswith("input=")]
    return flags, Input(paths, _ignored_globs(settings)), settings


def _ignored_globs(settings: list[str]) -> list[str]:
    if not (words := [word for word in settings if word.lstrip("+").startswith("ignore=")]):
        return []  # without starting Hydra
    from tfrecipes.config.request import from_arguments

    return list(from_arguments(words).values["ignore"])


def _is_setting(word: str) -> bool:
    """Return whether a word is key=value, and not an existing path such as `day=1/train-*`."""
    key, equals, _ = word.lstrip("+").partition("=")
    if not (equals and key.replace(".", "_").isidentifier()):
        return False
    return not (glob.glob(word) or os.path.exists(word))


def job_for(source: Input, settings: list[str]) -> "Job":
    """Return a job that reads `source` as records, unless `settings` choose another reader."""
    from tfrecipes.config.jobs import prepare
    from tfrecipes.config.registry import take_warnings
    from tfrecipes.config.request import from_arguments

    for warning in take_warnings():
        terminal.warn(warning)
    request = from_arguments(["reader=tfrecord", "launcher=none", *settings])
    request.values["input"] = source.given
    return prepare(request, {tuple(source.given): source}).job


def _open_dataset(source: Input, settings: list[str], split: str | None) -> StoredDataset:
    """Open stored records with the schema and the limits that `settings` give."""
    if not settings:  # Hydra takes longer to start than a small file takes to read
        return open_dataset(source, split)
    job = job_for(source, settings)
    limits.set(job.settings.limits)
    return open_dataset(source, split, job.schema.instance, job.reader.optional.input_config)
