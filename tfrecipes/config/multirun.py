"""Runs the jobs of a sweep through Hydra's launcher: here, in other processes or on a cluster.

Hydra's only public way to a launcher is `hydra.main`, which takes over the process. So this calls
the classes behind it, and Hydra's version is pinned.
"""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from tfrecipes.base.errors import ConfigError, Error, describe
from tfrecipes.base.package import data_folder
from tfrecipes.config.recipes import escape_references
from tfrecipes.config.request import parse_value
from tfrecipes.storage import paths

T = TypeVar("T")

_PARAMS = re.compile(r"\+*hydra\.sweeper\.params(?:\.([^=]+))?=(.*)", re.DOTALL)


def split_sweeper_params(overrides: list[str]) -> tuple[list[str], list[str]]:
    """Split Hydra's overrides into `hydra.sweeper.params`, as `key=values`, and the rest."""
    settings, others = [], []
    for override in overrides:
        if not (match := _PARAMS.fullmatch(override)):
            others.append(override)
        elif match[1]:
            settings.append(f"{match[1]}={_unquoted(match[2])}")
        else:
            settings += [f"{key}={values}" for key, values in _parse_params(match[2]).items()]
    return settings, others


def _unquoted(text: str) -> str:
    is_quoted = text.startswith(("'", '"'))
    return (parse_value(text) or text) if is_quoted else text


def _parse_params(text: str) -> dict[str, Any]:
    if not isinstance(params := parse_value(text), dict):
        hint = "write the values as settings, such as quality=50,90"
        raise ConfigError("hydra.sweeper.params must be a mapping, as {quality:'50,90'} is", hint)
    return {key: "null" if value is None else value for key, value in params.items()}


def runs_elsewhere(overrides: list[str]) -> bool:
    """Return whether the launcher may send jobs to other processes."""
    return _hydra_choice(overrides, "launcher") != "basic"


def _hydra_choice(overrides: list[str], group: str) -> str:
    """Return the launcher or the sweeper that the overrides choose."""
    pairs = (override.lstrip("+").partition("=") for override in overrides)
    return {key: value for key, _, value in pairs}.get(f"hydra/{group}", "basic")


def multirun(run: Callable[[int, int], T], jobs: int, overrides: list[str], output: str) -> list[T]:
    """Have the launcher call `run(job_number, jobs_at_once)` for each job; return the results."""
    if (sweeper := _hydra_choice(overrides, "sweeper")) != "basic":
        hint = "list the values to try, such as quality=50,90, or use budget or min_score"
        raise ConfigError(f"hydra/sweeper={sweeper} cannot choose the jobs of a sweep", hint)
    version.setbase("1.3")
    hydra = Hydra(
        "tfrecipes", ConfigLoaderImpl(create_config_search_path(str(data_folder("conf"))))
    )
    with _launcher_folder(output if runs_elsewhere(overrides) else None) as folder:
        quoted = QuotedString(escape_references(folder), Quote.single).with_quotes()
        where = f"hydra.sweep.dir={quoted}"
        numbers = f"job={','.join(map(str, range(jobs)))}"
        try:
            batches = hydra.multirun("sweep", partial(_run_job, run), [where, *overrides, numbers])
        except HydraException as error:
            hint = "a launcher is a package of its own, such as hydra-joblib-launcher"
            raise ConfigError(str(error).strip().splitlines()[0], hint) from error
    return [returned.return_value for batch in batches for returned in batch]


@contextlib.contextmanager
def _launcher_folder(output: str | None) -> Iterator[str]:
    """Yield a folder for the launcher's files, which is kept only if the launcher fails.

    The folder is in `output`, where a cluster's nodes can see it. With None, it is temporary.
    """
    if output is None:
        with tempfile.TemporaryDirectory(prefix="tfrecipes-") as folder:
            yield folder
        return
    parent = os.path.abspath("." if paths.is_url(output) else output)
    is_new = not os.path.exists(parent)
    try:
        os.makedirs(parent, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=".launcher-", dir=parent)
    except OSError as error:
        raise Error(f"{parent}: the launcher cannot write here: {describe(error)}") from error
    try:
        yield folder
    except Error:
        shutil.rmtree(folder, ignore_errors=True)
        if is_new and not os.listdir(parent):  # a sweep that never started leaves nothing
            os.rmdir(parent)
        raise
    except Exception as error:
        hint = f"its logs are in {folder}; run the same command again to resume the jobs"
        raise Error(f"the launcher failed: {describe(error).splitlines()[0]}", hint) from error
    shutil.rmtree(folder, ignore_errors=True)


def _run_job(run: Callable[[int, int], T], config: Any) -> T:
    return run(config.job, getattr(HydraConfig.get().launcher, "n_jobs", 1))
