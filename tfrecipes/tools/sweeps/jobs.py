"""From the arguments of a sweep to its jobs, each with a folder of its own."""

import re
import shlex
from dataclasses import dataclass

from tfrecipes.base.errors import ConfigError, Error
from tfrecipes.base.text import redact, to_bytes
from tfrecipes.config.jobs import Prepared, prepare
from tfrecipes.config.request import expand, from_arguments
from tfrecipes.engine.context import rank_of
from tfrecipes.engine.stamps import stable_hash
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input

_LONGEST_NAME = 120


@dataclass
class SweepJob:
    name: str  # of its folder
    values: dict[str, str]
    arguments: list[str]
    prepared: Prepared | None = None
    error: Error | None = None
    same_as: "SweepJob | None" = None

    def command(self, output: str) -> str:
        """What runs this job by itself, for real."""
        words = [word for word in self.arguments if not word.startswith(("output=", "dry_run="))]
        words = [
            f"+{word}" if word.startswith("recipe=") and "/" not in word else word for word in words
        ]
        if self.prepared and self.prepared.source:
            words.append(f"output={output}/{(self.same_as or self).name}")
        return redact(shlex.join(["tfrecipes", *words]))


def plan_sweep(arguments: list[str]) -> tuple[str, list[SweepJob]]:
    """The sweep's folder and its jobs. Settings that no job can use are an error of the whole."""
    jobs: list[SweepJob] = []
    inputs: dict[object, Input] = {}
    for own, values in expand(arguments):
        job = SweepJob(_name(values, {job.name for job in jobs}), values, own)
        try:
            job.prepared = prepare(from_arguments(own), inputs)
        except Error as error:
            job.error = error
        jobs.append(job)
    sound = [(job, job.prepared) for job in jobs if job.prepared]
    if not sound:
        raise jobs[0].error or ConfigError("the sweep has no jobs")
    first = sound[0][1].job
    if rank_of(first).world_size > 1:
        hint = "use hydra/launcher=joblib or executor=dask, or add launcher=none"
        raise ConfigError("a sweep cannot be shared between ranks", hint)
    if any(prepared.job.config["metric"] != first.config["metric"] for _, prepared in sound):
        hint = "run a sweep for each metric: into the same output, they reuse the shards"
        raise ConfigError("the jobs of a sweep must share one metric and its settings", hint)
    output = paths.normal(first.settings.output or "")
    seen: dict[object, SweepJob] = {}
    for job, prepared in sound:
        own_job, s = prepared.job, prepared.job.settings
        identity = (
            own_job.fingerprint,
            s.input,
            s.budget,
            s.min_score,
            s.dry_run,
            s.workers,
            own_job.executor.name,
        )
        job.same_as = seen.get(identity)
        seen.setdefault(identity, job)
        folder = f"{output}/{job.name}"
        job.prepared = prepared._replace(job=own_job.with_settings(output=folder))
    return output, jobs


def _name(values: dict[str, str], taken: set[str]) -> str:
    plain = (re.sub(r"[^\w.+-]+", "_", redact(value)).strip("_") for value in values.values())
    name = ",".join(f"{key}={value}" for key, value in zip(values, plain, strict=True)) or "job"
    if name.casefold() in map(str.casefold, taken) or len(to_bytes(name)) > _LONGEST_NAME:
        short = to_bytes(name)[:_LONGEST_NAME].decode("utf-8", "ignore")
        return f"{short}-{stable_hash(values, len(taken)) % 16**6:06x}"
    return name
