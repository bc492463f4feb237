from pathlib import Path

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import count
from tfrecipes.cli import common, terminal
from tfrecipes.tools.showing import sheet_of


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
    sheet, images = sheet_of(records, flags.count, flags.size, terminal.warn)
    flags.output.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(flags.output)
    terminal.show([f"{flags.output}: {count(images, 'image')}"])
    return 0
