"""`tfrecipes -m ...`: a job for each combination of values, and a report that compares them."""

import json

from tfrecipes.base.errors import Error
from tfrecipes.cli import terminal
from tfrecipes.cli.reporting import Progress, announced_input
from tfrecipes.config.jobs import demo_input
from tfrecipes.config.multirun import without_params
from tfrecipes.engine.input_checks import check_output_is_not_input
from tfrecipes.engine.output.folder import OutputFolder
from tfrecipes.engine.output.locks import work_folder
from tfrecipes.engine.planning.preflight import warn_if_low_disk_space
from tfrecipes.storage import paths
from tfrecipes.tools.sweeps.compare import compare
from tfrecipes.tools.sweeps.jobs import JobToRun, launch, plan_sweep
from tfrecipes.tools.sweeps.page import sweep_page
from tfrecipes.tools.sweeps.table import sweep_lines


def sweep(settings: list[str], hydra: list[str]) -> int:
    params, hydra = without_params(hydra)
    output, jobs = plan_sweep([*params, *settings])
    tasks: dict[str, JobToRun] = {}
    for job in jobs:
        if job.prepared and not job.same_as:
            own = job.prepared.job
            source = (
                (job.prepared.source or demo_input(own)) if tasks else announced_input(job.prepared)
            )
            check_output_is_not_input(source, paths.absolute(output))
            tasks[job.name] = own, source, Progress(f"[{job.name}] ", bar=not hydra)
    outcomes = dict(zip(tasks, launch(list(tasks.values()), hydra, output), strict=True))
    report = compare(output, jobs, outcomes)
    page = sweep_page(report, outcomes)
    with work_folder(paths.absolute(output)) as work:
        folder = OutputFolder(paths.absolute(output), work)
        folder.write("sweep.json", json.dumps(report, indent=1).encode() + b"\n")
        folder.write("sweep.html", page.encode())
    terminal.show(sweep_lines(report, f"{output}/sweep.html"))

    projected = [o.result.bytes for o in outcomes.values() if o.result and o.result.dry_run]
    if len(projected) > 1 and not paths.is_url(output):
        warn_if_low_disk_space(
            Progress("for the whole sweep, "), paths.absolute(output), sum(projected)
        )
    failed = [row for row in report["jobs"] if row["status"] == "failed"]
    for row in failed:
        terminal.report(Error(f"[{row['name']}] {row['error']}", row["hint"]))
    return 1 if failed else 0
