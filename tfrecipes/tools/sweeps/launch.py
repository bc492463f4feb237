"""Hands the jobs to Hydra's launcher, and collects what each did."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from tfrecipes.base.errors import Error, describe
from tfrecipes.base.processes import usable_cores
from tfrecipes.config.multirun import multirun, runs_elsewhere
from tfrecipes.engine.context import Context
from tfrecipes.engine.job import Job
from tfrecipes.engine.observer import Observer
from tfrecipes.engine.result import Result
from tfrecipes.engine.runner import run_job
from tfrecipes.storage.input import Input
from tfrecipes.tools.sweeps.judge import Judge, Verdict, judging
from tfrecipes.tools.sweeps.measure import Measurement, measure

Task = tuple[Job, Input, Observer]


@dataclass
class Outcome:
    result: Result | None = None
    error: Error | None = None
    measurements: list[Measurement] = field(default_factory=list)
    verdict: Verdict = field(default_factory=Verdict)


def launch(tasks: list[Task], overrides: list[str], output: str) -> list[Outcome]:
    """`overrides` are Hydra's own, such as `hydra/launcher=joblib`."""
    first = tasks[0][0]
    with nullcontext() if runs_elsewhere(overrides) else judging(first) as judge:
        if judge:
            judge.try_metric(first)
        return multirun(partial(_run, tasks, judge), len(tasks), overrides, output)


def _run(tasks: list[Task], shared: Judge | None, number: int, at_once: int) -> Outcome:
    job, source, observer = tasks[number]
    if not isinstance(job.settings.workers, int) and at_once != 1:
        sharing = min(len(tasks), at_once if at_once > 0 else usable_cores())
        job = job.with_settings(workers=max(1, usable_cores() // sharing))
    outcome = Outcome()
    with nullcontext(shared) if shared else judging(job) as judge:

        def assess(context: Context) -> None:
            outcome.measurements = measure(context)
            outcome.verdict = judge.verdict(context, outcome.measurements)

        try:
            if not shared:
                judge.try_metric(job)
            outcome.result = run_job(job, source, observer, assess)
        except Exception as error:  # one failing job must not stop the others
            outcome.error = error if isinstance(error, Error) else Error(describe(error))
    return outcome
