"""Expands a sweep's arguments into jobs, and runs them through Hydra's launcher."""

import re
import shlex
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from tfrecipes.base.errors import ConfigError, Error, describe
from tfrecipes.base.hashing import stable_hash
from tfrecipes.base.processes import usable_cores
from tfrecipes.base.text import redact, to_bytes
from tfrecipes.config.jobs import Prepared, prepare
from tfrecipes.config.multirun import multirun, runs_elsewhere
from tfrecipes.config.request import expand, from_arguments
from tfrecipes.engine.context import Context, Observer, rank_of
from tfrecipes.engine.job import Job
from tfrecipes.engine.runner import Result, run_job
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.tools.sweeps.measure import Measurement, Scorer, Scores, measure, open_scorer

_MAX_NAME_BYTES = 120
JobToRun = tuple[Job, Input, Observer]


@dataclass
class SweepJob:
    """One combination of values: a prepared job, or the error in its settings."""

    name: str  # of its folder
    values: dict[str, str]  # of the swept keys
    arguments: list[str]
    prepared: Prepared | None = None
    error: Error | None = None
    same_as: "SweepJob | None" = None  # an earlier job that gives the same bytes

    def command(self, output: str) -> str:
        """Return the command line that runs this job by itself, and not as a dry run."""
        words = [word for word in self.arguments if not word.startswith(("output=", "dry_run="))]
        words = [
            f"+{word}" if word.startswith("recipe=") and "/" not in word else word for word in words
        ]
        if self.prepared and self.prepared.source:
            words.append(f"output={output}/{(self.same_as or self).name}")
        return redact(shlex.join(["tfrecipes", *words]))


def plan_sweep(arguments: list[str]) -> tuple[str, list[SweepJob]]:
    """Return the sweep's output folder and its jobs. Raise if no job has valid settings."""
    jobs: list[SweepJob] = []
    inputs: dict[object, Input] = {}
    for job_arguments, values in expand(arguments):
        job = SweepJob(_folder_name(values, {job.name for job in jobs}), values, job_arguments)
        try:
            job.prepared = prepare(from_arguments(job_arguments), inputs)
        except Error as error:
            job.error = error
        jobs.append(job)
    valid = [(job, job.prepared) for job in jobs if job.prepared]
    if not valid:
        raise jobs[0].error or ConfigError("the sweep has no jobs")
    first = valid[0][1].job
    if rank_of(first).world_size > 1:
        hint = "use hydra/launcher=joblib or executor=dask, or add launcher=none"
        raise ConfigError("a sweep cannot be shared between ranks", hint)
    if any(prepared.job.config["metric"] != first.config["metric"] for _, prepared in valid):
        hint = "run a sweep for each metric: into the same output, they reuse the shards"
        raise ConfigError("the jobs of a sweep must share one metric and its settings", hint)
    output = paths.normal(first.settings.output or "")
    first_with: dict[object, SweepJob] = {}
    for job, prepared in valid:
        candidate, s = prepared.job, prepared.job.settings
        identity = (
            candidate.fingerprint,
            s.input,
            s.budget,
            s.min_score,
            s.dry_run,
            s.workers,
            candidate.executor.name,
        )
        job.same_as = first_with.get(identity)
        first_with.setdefault(identity, job)
        folder = f"{output}/{job.name}"
        if s.update:  # the job's own folder has the settings to repeat
            prepared = prepare(from_arguments([*job.arguments, f"output={folder}"]), inputs)
        job.prepared = prepared._replace(job=prepared.job.with_settings(output=folder))
    return output, jobs


def _folder_name(values: dict[str, str], taken: set[str]) -> str:
    """Return a safe folder name for these values, which differs from those in `taken`."""
    plain = (re.sub(r"[^\w.+-]+", "_", redact(value)).strip("_") for value in values.values())
    name = ",".join(f"{key}={value}" for key, value in zip(values, plain, strict=True)) or "job"
    if name.casefold() in map(str.casefold, taken) or len(to_bytes(name)) > _MAX_NAME_BYTES:
        short = to_bytes(name)[:_MAX_NAME_BYTES].decode("utf-8", "ignore")
        return f"{short}-{stable_hash(values, len(taken)) % 16**6:06x}"
    return name


@dataclass
class JobOutcome:
    """A job's result and measurements, or its error."""

    result: Result | None = None
    error: Error | None = None
    measurements: list[Measurement] = field(default_factory=list)
    scores: Scores = field(default_factory=Scores)


def launch(tasks: list[JobToRun], overrides: list[str], output: str) -> list[JobOutcome]:
    """Run and measure each job. `overrides` are Hydra's, such as `hydra/launcher=joblib`."""
    first = tasks[0][0]
    with nullcontext() if runs_elsewhere(overrides) else open_scorer(first) as scorer:
        if scorer:
            scorer.try_metric(first)
        return multirun(partial(_run_one, tasks, scorer), len(tasks), overrides, output)


def _run_one(tasks: list[JobToRun], shared: Scorer | None, number: int, at_once: int) -> JobOutcome:
    """Run and measure job `number`, with its share of the cores among `at_once` parallel jobs."""
    job, source, observer = tasks[number]
    if not isinstance(job.settings.workers, int) and at_once != 1:
        sharing = min(len(tasks), at_once if at_once > 0 else usable_cores())
        job = job.with_settings(workers=max(1, usable_cores() // sharing))
    outcome = JobOutcome()
    with nullcontext(shared) if shared else open_scorer(job) as scorer:

        def assess(context: Context) -> None:
            outcome.measurements = measure(context)
            outcome.scores = scorer.score(context, outcome.measurements)

        try:
            if not shared:
                scorer.try_metric(job)
            outcome.result = run_job(job, source, observer, assess)
        except Exception as error:  # one failing job must not stop the others
            outcome.error = error if isinstance(error, Error) else Error(describe(error))
    return outcome
