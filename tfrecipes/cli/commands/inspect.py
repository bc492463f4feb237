import json

from tfrecipes.cli import common, terminal
from tfrecipes.tools.inspect.facts import describe_records
from tfrecipes.tools.inspect.overview import overview


def main(arguments: list[str]) -> int:
    parser = common.parser_for(
        "inspect", "Say what TFRecords hold, and print code that parses them."
    )
    parser.add_argument("--json", action="store_true", help="print the same facts as JSON")
    parser.add_argument("--split", help="only this split")
    flags, source, settings = common.parse(parser, arguments)
    facts = describe_records(common.records_for(source, settings, flags.split), settings)
    terminal.show(json.dumps(facts, indent=2).splitlines() if flags.json else overview(facts))
    return 0
