from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import count
from tfrecipes.cli import common, terminal
from tfrecipes.loading.records import ReadRecord
from tfrecipes.tools.extract import TABLE, extract


def main(arguments: list[str]) -> int:
    parser = common.parser_for(
        "extract", "Write images to files, with a table of the other features."
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("-n", "--count", type=int, help="only the first records")
    parser.add_argument("--split", help="only this split")
    flags, source, settings = common.parse(parser, arguments)
    if flags.count is not None and flags.count < 1:
        raise ConfigError("--count must be at least 1")
    folder: Path = flags.output
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(
            f"{folder} is not an empty folder", "choose another: nothing is overwritten"
        )
    records = common.records_for(source, settings, flags.split)
    errors: list[DataError] = []

    def readable() -> Iterator[ReadRecord]:
        items = islice(
            chain.from_iterable(
                records.shards.records(shard, whole=True) for shard in records.shards.files
            ),
            flags.count,
        )
        for record in records.read_each(items):
            if error := record.error:
                errors.append(
                    DataError(f"{records.locate(record.item)}: {error.message}", error.hint)
                )
            else:
                yield record

    written = extract(readable(), folder)
    if not written:
        raise errors[0] if errors else DataError(f"{source}: there are no records")
    for error in errors:
        terminal.tell(f"error: {error.message}")
    failed = f"; {count(len(errors), 'record')} could not be read" if errors else ""
    terminal.show([f"{folder}: {count(written, 'image')} and {TABLE}{failed}"])
    return 1 if errors else 0
