"""Hands the jobs to Hydra's launcher, and collects what each did."""

from dataclasses import dataclass, field
from functools import partial

from tfrecipes.base.errors import Error, describe
from tfrecipes.base.processes.cores import usable_cores
from tfrecipes.config.multirun import multirun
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
    return multirun(partial(_run, tasks), len(tasks), overrides)


def _run(tasks: list[Task], number: int, at_once: int) -> Outcome:
    job, source, observer = tasks[number]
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
