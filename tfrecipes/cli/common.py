"""What the commands that read existing records share."""

import glob
import os
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.limits import limits
from tfrecipes.loading.records import StoredDataset
from tfrecipes.storage.input import Input

if TYPE_CHECKING:
    from tfrecipes.engine.job import Job


def parser_for(command: str, description: str) -> ArgumentParser:
    parser = ArgumentParser(
        f"tfrecipes {command}",
        description=description,
        epilog="Settings such as schema.shape=[28,28,1] say how to read the records.",
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, folder, glob or URL")
    return parser


def parse(parser: ArgumentParser, arguments: list[str]) -> tuple[Namespace, Input, list[str]]:
    """The flags, the input, and any key=value settings."""
    flags = parser.parse_intermixed_args(arguments)
    settings = [word for word in flags.paths if _is_setting(word)]
    given = [word for word in flags.paths if word not in settings]
    given += [word.removeprefix("input=") for word in settings if word.startswith("input=")]
    if not given:
        raise ConfigError("no PATH was given")
    return flags, Input(given), [word for word in settings if not word.startswith("input=")]


def _is_setting(word: str) -> bool:
    """A path can hold `=` too, as `sweep/quality=90` and `day=1/train-*` do."""
    key, equals, _ = word.lstrip("+").partition("=")
    return bool(
        equals
        and key.replace(".", "_").isidentifier()
        and not glob.glob(word)
        and not os.path.exists(word)
    )


def job_for(source: Input, settings: list[str]) -> "Job":
    from tfrecipes.config.jobs import prepare
    from tfrecipes.config.request import from_arguments

    request = from_arguments(["reader=tfrecord", "launcher=none", *settings])
    request.values["input"] = source.given
    return prepare(request, {tuple(source.given): source}).job


def records_for(source: Input, settings: list[str], split: str | None = None) -> StoredDataset:
    if not settings:  # Hydra takes longer to start than a small file takes to read
        return StoredDataset(source, split)
    job = job_for(source, settings)
    limits.set(job.settings.limits)
    return StoredDataset(source, split, job.schema.instance)
