"""Says what a job will read, where the user has not."""

from tfrecipes.base.text import redact
from tfrecipes.cli import terminal
from tfrecipes.config.jobs import Prepared, demo_input
from tfrecipes.storage.input import Input


def announced_input(prepared: Prepared) -> Input:
    job, source, detected = prepared
    if source is None:
        source = demo_input(job)
        terminal.show([f"No input was given, so this runs on a generated demo set: {source}"])
    elif detected:
        recipe = f", recipe={job.recipe}" if job.recipe else ""
        terminal.tell(redact(f"{source}: detected reader={job.reader.name}{recipe}"))
    return source
