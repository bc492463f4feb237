"""`tfrecipes key=value ...`: runs a job or a sweep."""

import os
import re

import yaml

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import did_you_mean
from tfrecipes.cli import terminal
from tfrecipes.cli.announce import announced_input
from tfrecipes.cli.commands import COMMANDS
from tfrecipes.cli.progress import Progress, listing_lines
from tfrecipes.cli.summary import summary
from tfrecipes.config.jobs import prepare
from tfrecipes.config.registry import RECIPES_VARIABLE, entries, take_warnings
from tfrecipes.config.request import from_arguments
from tfrecipes.engine.runner import run_job
from tfrecipes.storage.file_list import listing_progress


def main(arguments: list[str]) -> int:
    flags, settings = _divide(arguments)
    listing_progress.set(listing_lines())
    for warning in take_warnings():
        terminal.warn(warning)
    hydra = [s for s in settings if s.lstrip("+~").startswith(("hydra.", "hydra/"))]
    settings = [setting for setting in settings if setting not in hydra]
    if "multirun" in flags or "hydra.mode=MULTIRUN" in hydra:
        from tfrecipes.cli.commands.sweep import main as sweep

        return sweep(settings, hydra)
    if hydra:
        raise ConfigError(f"{hydra[0]} applies to sweeps alone", "add -m, or leave it out")
    prepared = prepare(from_arguments(settings))
    if "cfg" in flags:
        text = yaml.safe_dump(dict(prepared.job.config), sort_keys=False, allow_unicode=True)
        terminal.show(text.splitlines())
        return 0
    result = run_job(prepared.job, announced_input(prepared), Progress())
    terminal.show(summary(result))
    return 0


def _divide(arguments: list[str]) -> tuple[set[str], list[str]]:
    """Flags may stand anywhere among the settings."""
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
        elif argument is arguments[0] and argument.isalpha():
            raise ConfigError(f"there is no command {argument}", did_you_mean(argument, COMMANDS))
        elif settings and (merged := _rejoined(settings[-1], argument)):
            settings[-1] = merged
        else:
            settings.append(argument)
    return flags, settings


def _rejoined(before: str, argument: str) -> str | None:
    """Bash expands an unquoted `splits={a:1,b:2}` into `splits=a:1 splits=b:2`."""
    first = re.fullmatch(r"([\w.+]+)=\{?([\w-]+:(?!//)[^{}]+)\}?", before)
    if first and re.fullmatch(rf"{re.escape(first[1])}=[\w-]+:[^{{}}]+", argument):
        return f"{first[1]}={{{first[2]},{argument.partition('=')[2]}}}"
    return None
