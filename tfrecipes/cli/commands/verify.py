from tfrecipes.base.text import count
from tfrecipes.cli import common, terminal
from tfrecipes.cli.progress import Progress
from tfrecipes.engine.context import open_context
from tfrecipes.engine.output.locks import work_folder
from tfrecipes.tools.verify import verify


def main(arguments: list[str]) -> int:
    parser = common.parser_for("verify", "Check checksums, images, sizes, boxes and the manifest.")
    _, source, settings = common.parse(parser, arguments)
    job, progress = common.job_for(source, settings), Progress()
    with work_folder(None) as work, open_context(job, source, work, progress) as context:
        try:
            verdict = verify(context)
        finally:
            progress.stop()
    assert context.shards
    terminal.show(verdict.faults)
    for gap in () if verdict.faults else context.shards.gaps():
        terminal.warn(gap)
    if verdict.no_image and not verdict.images:
        terminal.warn(f"only checksums were checked: {verdict.no_image[0][1]}")
    files, records = count(len(context.shards.files), "file"), count(verdict.records, "record")
    faults = count(len(verdict.faults), "fault") if verdict.faults else "no faults"
    terminal.show([f"{files}, {records}, {count(verdict.images, 'image')}: {faults}"])
    if verdict.faults:
        terminal.tell("hint: +recipe=reshard check=decode on_error=skip keeps what is intact")
    return 1 if verdict.faults else 0
