"""The commands that convert: `tfrecipes key=value ...`, and `tfrecipes resize`."""

import os
import re

import yaml

from tfrecipes.base.errors import ConfigError, Error
from tfrecipes.base.text import count, did_you_mean, format_size
from tfrecipes.cli import parsers, terminal
from tfrecipes.cli.main import COMMANDS
from tfrecipes.cli.reporting import Progress, announce_and_get_input, listing_reporter, summary
from tfrecipes.config.jobs import prepare
from tfrecipes.config.registry import RECIPES_VARIABLE, entries, take_warnings
from tfrecipes.config.request import from_arguments, from_keywords
from tfrecipes.engine.runner import run_job
from tfrecipes.storage.input import listing_progress


def run(arguments: list[str]) -> int:
    """Run the job or the sweep that the arguments describe, and print its summary."""
    flags, settings = _split_flags(arguments)
    listing_progress.set(listing_reporter())
    for warning in take_warnings():
        terminal.warn(warning)
    hydra = [s for s in settings if s.lstrip("+~").startswith(("hydra.", "hydra/"))]
    settings = [setting for setting in settings if setting not in hydra]
    if "multirun" in flags or "hydra.mode=MULTIRUN" in hydra:
        from tfrecipes.cli.sweep import sweep

        return sweep(settings, hydra)
    if hydra:
        raise ConfigError(f"{hydra[0]} applies to sweeps alone", "add -m, or leave it out")
    prepared = prepare(from_arguments(settings))
    if "cfg" in flags:
        text = yaml.safe_dump(dict(prepared.job.config), sort_keys=False, allow_unicode=True)
        terminal.print_out(text.splitlines())
        return 0
    result = run_job(prepared.job, announce_and_get_input(prepared), Progress())
    terminal.print_out(summary(result))
    return 0


def _split_flags(arguments: list[str]) -> tuple[set[str], list[str]]:
    """Return the flags and the settings, which may be mixed. `--config-dir` is applied here."""
    flags: set[str] = set()
    settings: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        if argument in ("-m", "--multirun"):
            flags.add("multirun")
        elif argument in ("-c", "--cfg", "--cfg=job"):
            flags.add("cfg")
        elif argument in ("-cd", "--config-dir"):
            folder = next(rest, "")
            if not os.path.isdir(folder):
                raise ConfigError(f"{argument} needs a folder of recipes, and {folder!r} is none")
            folders = [os.path.join(folder, "recipe"), folder, os.environ.get(RECIPES_VARIABLE, "")]
            os.environ[RECIPES_VARIABLE] = os.pathsep.join(folders)
        elif argument == "--resolve" or (argument == "job" and "cfg" in flags):
            continue
        elif argument.startswith("-"):
            name, _, value = argument.lstrip("-").partition("=")
            hint = f"settings have no dashes: {name}={value or next(rest, 'VALUE')}; see --help"
            raise ConfigError(f"there is no flag {argument}", hint)
        elif argument in entries("recipe"):
            raise ConfigError(f"{argument} is a recipe, not a command", f"write +recipe={argument}")
        elif argument == arguments[0] and argument.isalpha():
            raise ConfigError(f"there is no command {argument}", did_you_mean(argument, COMMANDS))
        elif settings and (merged := _undo_brace_expansion(settings[-1], argument)):
            settings[-1] = merged
        else:
            settings.append(argument)
    return flags, settings


def _undo_brace_expansion(before: str, argument: str) -> str | None:
    """Join `splits=a:1 splits=b:2`, which bash made of `splits={a:1,b:2}`. Else return None."""
    first = re.fullmatch(r"([\w.+]+)=\{?([\w-]+:(?!//)[^{}]+)\}?", before)
    if first and re.fullmatch(rf"{re.escape(first[1])}=[\w-]+:[^{{}}]+", argument):
        return f"{first[1]}={{{first[2]},{argument.partition('=')[2]}}}"
    return None


class _LinePerFile(Progress):
    """Progress that also prints a line for each finished shard, as Dell's script does."""

    def shard_done(self, name: str, records: int, input_bytes: int, size: int) -> None:
        before, after = (format_size(total / max(records, 1)) for total in (input_bytes, size))
        terminal.print_out([f"{name}: {count(records, 'image')}, mean size {before} => {after}"])


def _in_terms_of_flags(hint: str) -> str:
    """Translate the settings in a hint for `resize`, which has flags. The wording plays no part."""
    hint = hint.replace("overwrite=true", "--overwrite")
    return hint.replace("on_error=skip", "on_error=skip (under +recipe=imagenet_upscale)")


def resize(arguments: list[str]) -> int:
    """Run the recipe `imagenet_upscale` with the flags of Dell's resize_tfrecords_mpi.py."""
    parser = parsers.resize()
    flags = parser.parse_args(arguments)
    if flags.max_image_count < 0:
        parser.error("--max_image_count cannot be negative")
    settings = {
        "input": sorted(flags.input_files),
        "output": flags.output_dir,
        "format": flags.output_format,
        "png_level": 0 if flags.output_format == "PNG" else None,
        "resize": {"factor": flags.resize_factor, "filter": flags.filter},
        "reader": {"limit_per_file": flags.max_image_count or None},
        "overwrite": flags.overwrite,
    }
    try:
        prepared = prepare(from_keywords("imagenet_upscale", settings))
        assert prepared.source is not None
        result = run_job(prepared.job, prepared.source, _LinePerFile())
    except Error as error:
        raise error.with_hint(_in_terms_of_flags(error.hint)) from error
    for line in summary(result):
        terminal.print_err(line)
    return 0
