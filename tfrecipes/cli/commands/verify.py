from tfrecipes.cli import common, terminal
from tfrecipes.cli.progress import Progress
from tfrecipes.tools.verify.result import verify_records


def main(arguments: list[str]) -> int:
    parser = common.parser_for("verify", "Check checksums, images, sizes, boxes and the manifest.")
    _, source, settings = common.parse(parser, arguments)
    found = verify_records(common.job_for(source, settings), source, Progress())
    terminal.show([*found.faults, found.summary])
    if not found.ok:
        terminal.tell("hint: +recipe=reshard check=decode on_error=skip keeps what is intact")
    return 0 if found.ok else 1
