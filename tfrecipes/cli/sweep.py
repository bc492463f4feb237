"""`tfrecipes -m ...`: a job for each combination of values, and a report that compares them."""

import json

from tfrecipes.base.errors import Error
from tfrecipes.cli import terminal
from tfrecipes.cli.reporting import Progress, announce_and_get_input
from tfrecipes.config.jobs import demo_input
from tfrecipes.config.multirun import split_sweeper_params
from tfrecipes.engine.input_checks import check_output_is_not_input
from tfrecipes.engine.output.folder import OutputFolder
from tfrecipes.engine.output.locks import work_folder
from tfrecipes.engine.planning.preflight import warn_if_low_disk_space
from tfrecipes.storage import paths
from tfrecipes.tools.sweeps.compare import compare
from tfrecipes.tools.sweeps.jobs import JobToRun, SweepJob, launch, plan_sweep
from tfrecipes.tools.sweeps.page import sweep_page
from tfrecipes.tools.sweeps.table import sweep_lines


def sweep(settings: list[str], hydra: list[str]) -> int:
    """Run a sweep, write and print its report, and return 1 if any job failed."""
    params, hydra = split_sweeper_params(hydra)
    output, jobs = plan_sweep([*params, *settings])
    path = paths.absolute(output)
    to_run = _jobs_to_run(jobs, path, bar=not hydra)
    outcomes = dict(zip(to_run, launch(list(to_run.values()), hydra, output), strict=True))
    report = compare(output, jobs, outcomes)
    page = sweep_page(report, outcomes)
    with work_folder(path) as work:
        folder = OutputFolder(path, work)
        folder.write("sweep.json", json.dumps(report, indent=1).encode() + b"\n")
        folder.write("sweep.html", page.encode())
    terminal.print_out(sweep_lines(report, f"{output}/sweep.html"))

    projected = [o.result.bytes for o in outcomes.values() if o.result and o.result.dry_run]
    if len(projected) > 1 and not paths.is_url(output):
        warn_if_low_disk_space(Progress("for the whole sweep, "), path, sum(projected))
    failed = [row for row in report["jobs"] if row["status"] == "failed"]
    for row in failed:
        terminal.report(Error(f"[{row['name']}] {row['error']}", row["hint"]))
    return 1 if failed else 0


def _jobs_to_run(jobs: list[SweepJob], output: str, *, bar: bool) -> dict[str, JobToRun]:
    """Return the valid, distinct jobs by name. What several would announce is said once."""
    to_run: dict[str, JobToRun] = {}
    said: set[str] = set()
    for job in jobs:
        if not job.prepared or job.same_as:
            continue
        prepared = job.prepared._replace(notices=[n for n in job.prepared.notices if n not in said])
        said.update(prepared.notices)
        if to_run and not prepared.source:  # the first job has announced the demo set
            source = demo_input(prepared.job)
        else:
            source = announce_and_get_input(prepared)
        check_output_is_not_input(source, output)
        to_run[job.name] = prepared.job, source, Progress(f"[{job.name}] ", bar=bar)
    return to_run
