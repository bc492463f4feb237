from pathlib import Path

import yaml

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import count
from tfrecipes.builtin.exporters.table import TABLE
from tfrecipes.cli import common, terminal
from tfrecipes.cli.progress import Progress
from tfrecipes.config.registry import lookup
from tfrecipes.config.typed import build
from tfrecipes.contracts.exporter import Exporter
from tfrecipes.engine.opening import open_context
from tfrecipes.engine.output.locks import work_folder
from tfrecipes.tools.extract.run import extract

_PREFIX = "exporter."


def main(arguments: list[str]) -> int:
    parser = common.parser_for("extract", "Write images to files, with their annotations.")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--as",
        dest="format",
        default="table",
        help="table (the default), folders, coco, yolo, voc, segmentation, or a plugin's name",
    )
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
    exporter = _exporter(flags.format, [s for s in settings if s.startswith(_PREFIX)])
    job = common.job_for(source, [s for s in settings if not s.startswith(_PREFIX)])
    if job.changes_images:
        terminal.warn("extract writes records as they are; to change them, convert them first")
    progress = Progress()
    with work_folder(None) as work, open_context(job, source, work, progress) as context:
        try:
            done = extract(context, exporter, flags.format, folder, flags.split, flags.count)
        finally:
            progress.stop()
    for error in done.errors:
        terminal.tell(f"error: {error.message}")
    form = f"and {TABLE}" if flags.format == "table" else f"as {flags.format}"
    failed = f"; {count(len(done.errors), 'record')} could not be read" if done.errors else ""
    terminal.show([f"{folder}: {count(done.images, 'image')} {form}{failed}"])
    return 1 if done.errors else 0


def _exporter(name: str, settings: list[str]) -> Exporter:
    typed = dict(setting.split("=", 1) for setting in settings)
    values = {}
    for key, text in typed.items():
        try:
            values[key.removeprefix(_PREFIX)] = yaml.safe_load(text)
        except yaml.YAMLError:
            values[key.removeprefix(_PREFIX)] = text
    exporter: Exporter = build(lookup("exporter", name).value, values, _PREFIX, typed)
    return exporter
