"""The arguments and help of each sub-command, for the command line and the reference."""

from argparse import ArgumentParser
from pathlib import Path

_SPLIT = "read only this split"


def _dataset_parser(command: str, description: str, what: str = "the shards") -> ArgumentParser:
    """Return a parser that takes paths and settings. The command adds its own flags."""
    parser = ArgumentParser(
        f"tfrecipes {command}",
        description=description,
        epilog="Settings among the paths, such as `schema.shape=[28,28,1]`, say how to read them.",
    )
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help=f"{what}: a file, folder, glob or URL"
    )
    return parser


def inspect() -> ArgumentParser:
    parser = _dataset_parser(
        "inspect",
        "Report the features, images, classes and problems of shards in any container, and print "
        "code that reads them. A large dataset is sampled.",
    )
    parser.add_argument("--json", action="store_true", help="print the same facts as JSON")
    parser.add_argument("--split", help=_SPLIT)
    return parser


def verify() -> ArgumentParser:
    return _dataset_parser(
        "verify",
        "Check every checksum, image, size and box, and the manifest. "
        "Exits with 1 if there is a fault.",
    )


def audit() -> ArgumentParser:
    parser = _dataset_parser(
        "audit",
        "Find duplicates, leaks between splits, conflicting labels, missing or misspelt classes, "
        "blank, tiny or empty images, and duplicated or tiny boxes. "
        "Exits with 1 if an image lies in several splits, or a sample cannot be read.",
        "shards, or any input of a job",
    )
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="HTML", help="also write a page with the images")
    add("--json", action="store_true", help="print every finding, as JSON")
    return parser


def diff() -> ArgumentParser:
    parser = _dataset_parser(
        "diff",
        "List the samples that were added, removed, changed or moved to another split, from the "
        "first dataset to the second. Each may be shards, or any input of a job. Exits with 1 if "
        "they differ.",
        "the old dataset, then the new one",
    )
    parser.add_argument("--json", action="store_true", help="print every name, as JSON")
    return parser


def show() -> ArgumentParser:
    parser = _dataset_parser(
        "show",
        "Draw a contact sheet of records from all over the shards, with their labels, boxes, "
        "masks and points.",
    )
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("sheet.png"),
        metavar="PNG",
        help="the PNG, JPEG or WebP file to write; %(default)s by default",
    )
    add("-n", "--count", type=int, default=24, help="how many records; %(default)s by default")
    add(
        "--size",
        type=int,
        default=224,
        help="the longer side of each image, in pixels; %(default)s by default",
    )
    add("--split", help=_SPLIT)
    return parser


def extract() -> ArgumentParser:
    parser = _dataset_parser(
        "extract",
        "Write the images of shards back to files, with their annotations. Give an exporter's "
        "settings as `exporter.KEY=VALUE`. Exits with 1 if a record cannot be read.",
    )
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add(
        "--as",
        dest="format",
        default="table",
        help="one of table (the default), folders, coco, yolo, voc, segmentation, or a plugin",
    )
    add("-n", "--count", type=int, help="write only this many records, from the start")
    add("--split", help=_SPLIT)
    return parser


def init() -> ArgumentParser:
    parser = ArgumentParser(
        "tfrecipes init",
        description="Print a draft recipe for a folder of any layout. Save it, check its comments, "
        "and run it with `recipe=./FILE.yaml`.",
    )
    parser.add_argument("path", nargs="+", metavar="DIR", help="a folder, archive or URL")
    return parser


def list_() -> ArgumentParser:
    parser = ArgumentParser(
        "tfrecipes list",
        description="Show the installed recipes and plugins, or explain one with its settings.",
    )
    parser.add_argument(
        "name",
        nargs="?",
        metavar="NAME",
        help="a kind such as `readers`, the name of a recipe or plugin, or `settings`",
    )
    return parser


def resize() -> ArgumentParser:
    from tfrecipes.imaging.geometry import FILTERS

    parser = ArgumentParser(
        "tfrecipes resize",
        description="Resize the images of ImageNet TFRecords, with the flags of Dell's "
        "`resize_tfrecords_mpi.py`. Under mpirun, ranks share the files. For other shards, use "
        "`+recipe=resize`.",
    )
    add = parser.add_argument
    add("-i", "--input_files", required=True, nargs="+", metavar="GLOB", help="the shards")
    add("-o", "--output_dir", required=True, metavar="DIR", help="the folder for the new shards")
    add(
        "--output_format",
        type=str.upper,
        choices=("JPEG", "PNG"),
        default="JPEG",
        help="JPEG (the default) at quality 100 without subsampling, or PNG at level 0",
    )
    add(
        "--resize_factor",
        type=float,
        default=3.0,
        metavar="FACTOR",
        help="multiplies both sides; %(default)s by default, and 1.0 only re-encodes",
    )
    add(
        "--max_image_count",
        type=int,
        default=0,
        metavar="COUNT",
        help="how many records to take from each file; 0, the default, means all",
    )
    add(
        "--filter",
        choices=FILTERS,
        default="bilinear",
        help="the resampling filter; %(default)s by default, and tf1 is the script's own",
    )
    add("--overwrite", action="store_true", help="replace the output of a different job")
    return parser


def completion() -> ArgumentParser:
    parser = ArgumentParser(
        "tfrecipes completion",
        description="Print a script that completes commands, settings and their values. Add "
        '`eval "$(tfrecipes completion bash)"` to your shell\'s start-up file.',
    )
    parser.add_argument("shell", metavar="SHELL", help="either bash or zsh")
    return parser
