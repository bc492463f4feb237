"""`tfrecipes resize`: the flags of Dell's resize_tfrecords_mpi.py, over `imagenet_upscale`."""

from argparse import ArgumentParser

from tfrecipes.base.errors import Error
from tfrecipes.base.text import count, format_size
from tfrecipes.cli import terminal
from tfrecipes.cli.progress import Progress
from tfrecipes.cli.summary import summary
from tfrecipes.config.jobs import prepare
from tfrecipes.config.request import from_keywords
from tfrecipes.engine.output.folder import Receipt
from tfrecipes.engine.runner import run_job
from tfrecipes.imaging.resample import FILTERS


class _LinePerFile(Progress):
    def shard_done(self, receipt: Receipt) -> None:
        images = receipt.tally.records
        sizes = receipt.tally.input_bytes, receipt.bytes
        before, after = (format_size(size / max(images, 1)) for size in sizes)
        terminal.show([f"{receipt.name}: {count(images, 'image')}, mean size {before} => {after}"])


def main(arguments: list[str]) -> int:
    parser = ArgumentParser(
        "tfrecipes resize",
        description="Resize the images of ImageNet TFRecords. Under mpirun, ranks share the files.",
    )
    add = parser.add_argument
    add("-i", "--input_files", required=True, nargs="+", metavar="GLOB")
    add("-o", "--output_dir", required=True, metavar="DIR")
    add(
        "--output_format",
        type=str.upper,
        choices=("JPEG", "PNG"),
        default="JPEG",
        help="JPEG (the default) at quality 100 without subsampling, or PNG at level 0",
    )
    add("--resize_factor", type=float, default=3.0, help="3.0 by default; 1.0 only re-encodes")
    add("--max_image_count", type=int, default=0, help="for each file; 0, the default, means all")
    add("--filter", choices=FILTERS, default="bilinear", help="tf1 is the script's own resampling")
    add("--overwrite", action="store_true", help="replace the output of a different job")
    flags = parser.parse_args(arguments)
    if flags.max_image_count < 0:
        parser.error("--max_image_count cannot be negative")
    settings = {
        "input": sorted(flags.input_files),
        "output": flags.output_dir,
        "format": flags.output_format,
        "png_level": 0 if flags.output_format == "PNG" else None,
        "resize": {"factor": flags.resize_factor, "filter": flags.filter},
        "reader": {"limit_per_file": flags.max_image_count or None},
        "overwrite": flags.overwrite,
    }
    try:
        job, source, _ = prepare(from_keywords("imagenet_upscale", settings))
        assert source is not None
        result = run_job(job, source, _LinePerFile())
    except Error as error:  # hints speak of settings, and this command has flags
        hint = error.hint.replace("overwrite=true", "--overwrite")
        hint = hint.replace("add on_error=skip", "use +recipe=imagenet_upscale on_error=skip")
        raise type(error)(error.message, hint) from error
    for line in summary(result):
        terminal.tell(line)
    return 0
