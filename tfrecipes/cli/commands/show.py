from pathlib import Path

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import count
from tfrecipes.cli import common, terminal
from tfrecipes.engine.source.shards import evenly
from tfrecipes.model.sample import images_of
from tfrecipes.storage import paths
from tfrecipes.tools.sheet import contact_sheet


def main(arguments: list[str]) -> int:
    parser = common.parser_for("show", "Draw a contact sheet with labels, boxes, masks and points.")
    parser.add_argument("-o", "--output", type=Path, default=Path("sheet.png"), metavar="PNG")
    parser.add_argument(
        "-n", "--count", type=int, default=24, help="records, from all over the input"
    )
    parser.add_argument("--size", type=int, default=224, help="pixels for the longer side of each")
    parser.add_argument("--split", help="only this split")
    flags, source, settings = common.parse(parser, arguments)
    if flags.count < 1 or flags.size < 16:
        raise ConfigError("--count must be at least 1, and --size at least 16")
    if flags.output.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise ConfigError(f"{flags.output}: the sheet's name must end in .png, .jpg or .webp")
    records = common.records_for(source, settings, flags.split)
    samples, errors = [], []
    for item, _, sample, error in records.read_each(
        evenly(records.shards.sample()[0], flags.count)
    ):
        try:
            if sample is None:
                raise error or DataError("no image")
            for image in images_of(sample):
                image.check()
            samples += [sample, *list(sample.others.values())[:3]]
        except DataError as fault:
            where = f"{paths.shown(item.file.path)} at byte {item.offset:,}"
            errors.append(DataError(f"{where}: {fault.message}", fault.hint))
    if not samples:
        raise errors[0] if errors else DataError(f"{source}: there are no records")
    for failure in errors:
        terminal.warn(failure.message)
    flags.output.parent.mkdir(parents=True, exist_ok=True)
    contact_sheet(samples, records.labels, flags.size).save(flags.output)
    terminal.show([f"{flags.output}: {count(len(samples), 'image')}"])
    return 0
