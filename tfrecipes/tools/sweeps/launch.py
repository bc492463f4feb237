"""Hands the jobs to Hydra's launcher, and collects what each did."""

import tempfile
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException

from tfrecipes.base.errors import ConfigError, Error, describe
from tfrecipes.base.processes.cores import usable_cores
from tfrecipes.base.shipped import shipped
from tfrecipes.engine.job import Job
from tfrecipes.engine.observer import Observer
from tfrecipes.engine.result import Result
from tfrecipes.engine.runner import run_job
from tfrecipes.storage.input import Input
from tfrecipes.tools.sweeps.measure import Measurement, measure

Task = tuple[Job, Input, Observer]


@dataclass
class Outcome:
    result: Result | None = None
    error: Error | None = None
    measurements: list[Measurement] = field(default_factory=list)


def launch(tasks: list[Task], overrides: list[str]) -> list[Outcome]:
    """`overrides` are Hydra's own, such as `hydra/launcher=joblib`."""
    version.setbase("1.3")
    hydra = Hydra("tfrecipes", ConfigLoaderImpl(create_config_search_path(str(shipped("conf")))))
    with tempfile.TemporaryDirectory(prefix="tfrecipes-") as scratch:
        numbers = ",".join(map(str, range(len(tasks))))
        overrides = [f"hydra.sweep.dir='{scratch}'", *overrides, f"job={numbers}"]
        try:
            batches = hydra.multirun("sweep", partial(_run, tasks), overrides)
        except HydraException as error:
            hint = "a launcher is a package of its own, such as hydra-joblib-launcher"
            raise ConfigError(str(error).strip().splitlines()[0], hint) from error
    return [returned.return_value for batch in batches for returned in batch]


def _run(tasks: list[Task], config: Any) -> Outcome:
    job, source, observer = tasks[config.job]
    at_once = getattr(HydraConfig.get().launcher, "n_jobs", 1)
    if not isinstance(job.settings.workers, int) and at_once != 1:
        sharing = min(len(tasks), at_once if at_once > 0 else usable_cores())
        job = job.with_settings(workers=max(1, usable_cores() // sharing))
    outcome = Outcome()
    try:
        outcome.result = run_job(
            job, source, observer, lambda c: outcome.measurements.extend(measure(c))
        )
    except Exception as error:  # one failing job must not stop the others
        outcome.error = error if isinstance(error, Error) else Error(describe(error))
    return outcome
