import json

from tfrecipes.base.errors import ConfigError
from tfrecipes.cli import common, terminal
from tfrecipes.cli.progress import Progress
from tfrecipes.storage.input import Input
from tfrecipes.tools.diff.run import diff

_PURPOSE = (
    "List the samples that were added, removed, changed or moved to another split, from the first "
    "dataset to the second. Each may be records or any input. Exits with 1 if they differ."
)


def main(arguments: list[str]) -> int:
    parser = common.parser_for("diff", _PURPOSE)
    parser.add_argument("--json", action="store_true", help="print every name, as JSON")
    flags, both, settings = common.parse(parser, arguments)
    if len(both.given) != 2:
        hint = "give two, and quote a glob so that the shell leaves it alone"
        raise ConfigError(f"diff compares two datasets, not {len(both.given)}", hint)
    old, new = ((common.job_for(s, ["reader=auto", *settings]), s) for s in map(Input, both.given))
    found = diff(old, new, Progress())
    terminal.show([json.dumps(found.as_json())] if flags.json else str(found).split("\n"))
    for fault in found.unreadable if flags.json else ():
        terminal.warn(": ".join(fault))
    return 0 if found.ok else 1
