"""Picks the command, and turns every failure into one message and an exit status."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

from tfrecipes.base.errors import ConfigError, Error, describe
from tfrecipes.base.package import __version__
from tfrecipes.cli import terminal


class Command(NamedTuple):
    """A sub-command. Its module is imported only when it runs."""

    function: str  # as `module.name` below this package; it takes the arguments, returns a status
    usage: str  # its arguments are in the function of the same name in `parsers`
    purpose: str


COMMANDS = {
    "inspect": Command(
        "examine.inspect", "PATH", "report what shards hold, with code that reads them"
    ),
    "verify": Command("examine.verify", "PATH", "check every checksum, image and box"),
    "audit": Command(
        "examine.audit", "PATH", "find duplicates, leaks between splits and faulty labels"
    ),
    "diff": Command("examine.diff", "A B", "list the samples that differ between two datasets"),
    "show": Command(
        "examine.show", "PATH -o PNG", "draw a contact sheet with labels, boxes and masks"
    ),
    "extract": Command(
        "examine.extract", "PATH -o DIR", "write images and annotations back to files"
    ),
    "init": Command("catalog.init", "DIR", "draft a recipe for any folder layout"),
    "list": Command("catalog.list_", "[NAME]", "show recipes, plugins and settings"),
    "resize": Command(
        "convert.resize", "-i GLOB -o DIR", "resize with the flags of resize_tfrecords_mpi.py"
    ),
    "completion": Command("catalog.completion", "SHELL", "set up tab completion for bash or zsh"),
}

JOB_FLAGS = {
    "-m, --multirun": "run a job for each combination of values",
    "-c, --cfg job": "print the resolved settings and stop",
    "-cd, --config-dir DIR": "look for recipes there too",
    "--debug": "show tracebacks; every command takes this flag",
    "--version": "print the version",
}
INTERRUPTED = 130
EXIT_STATUSES = {
    0: "success, also if samples were skipped or there were warnings",
    Error.exit_status: "bad data, an I/O failure, or a finding of verify, audit or diff",
    ConfigError.exit_status: "bad usage or settings",
    INTERRUPTED: "interrupted by Ctrl-C or SIGTERM",
}
VARIABLES = {
    "TFRECIPES_PLUGINS": "The plugin packages to load, separated by commas. "
    "If it is unset, all load. If it is empty, none do.",
    "TFRECIPES_RECIPES": "Further folders of recipes, separated by colons.",
    "TFRECIPES_DEBUG": "If it is not empty, errors show their tracebacks, as with `--debug`.",
    "HYDRA_FULL_ERROR": "If it is not empty, a command's final error shows its traceback.",
    "TMPDIR": "The folder for temporary files, where a job has no local output to hold them.",
}
# What a worker imports while it waits for its first task.
_PRELOAD = (
    "tfrecipes.engine.assembly",
    "tfrecipes.builtin.schemas.named",
    "tfrecipes.builtin.containers.tfrecord.container",
    "tfrecipes.builtin.codecs",
    "cv2",
)

HELP = """\
tfrecipes turns images into training shards, and resizes, checks, updates and loads them.
Shards are TFRecord, WebDataset, Parquet or ArrayRecord files, for PyTorch, TensorFlow or JAX.

Convert or rewrite (settings are key=value):
  tfrecipes input=photos output=records          the kind of input is detected
  tfrecipes input=photos output=tars container=webdataset
  tfrecipes +recipe=imagenet_resize codec=opencv with no input, a recipe runs on a demo set
  tfrecipes +recipe=resize input='data/train-*' output=small resize.size=320
  tfrecipes +recipe=shrink input=raw output=jpeg raw pixels to JPEG
  tfrecipes +recipe=reshard input=damaged output=repaired on_error=skip
  tfrecipes +recipe=merge 'input=[pets,wild]' output=all
  tfrecipes recipe=./mine.yaml input=... output=...

Choose before you convert:
  tfrecipes ... dry_run=true                     project size and time from a sample
  tfrecipes ... budget=20GB                      the highest quality that fits
  tfrecipes -m ... quality=50,75,90 format=jpeg,webp
                                                 a sweep: size against quality

Other commands (each has its own --help):
{commands}

Common settings (`tfrecipes list settings` has them all):
  input, output         a file, folder, glob or URL; a folder or URL
  ignore                globs of files to hide from the reader: 'ignore=[backup,*.txt]'
  format, quality       keep, jpeg, png, webp, avif or raw; 1 to 100
  codec                 opencv, pil, tf, or one from a plugin package, such as turbo
  resize.size           the shorter side in pixels, or [height,width]
  splits                shares of the samples: 'splits={{train:0.9,validation:0.1}}'
  shards, shard_size    a count for each split, or a size such as 128MB
  on_error=skip         list bad samples in rejects.jsonl and go on
  update=true           after the input has changed: samples keep their splits
  overwrite=true        convert again, and replace the output once all of it is there
  container             tfrecord, arrayrecord, webdataset or parquet

Flags:
{flags}

Running the same command again finishes an interrupted job.

Exit status:
{statuses}
"""


def main(arguments: list[str]) -> int:
    """Run a command, report any failure, and return the exit status."""
    if "--debug" in arguments:
        arguments = [argument for argument in arguments if argument != "--debug"]
        os.environ["TFRECIPES_DEBUG"] = "1"
    try:
        return _dispatch(arguments)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        terminal.print_err("interrupted; the same command carries on where this one stopped")
        return INTERRUPTED
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("TFRECIPES_DEBUG") or os.environ.get("HYDRA_FULL_ERROR"):
            import traceback

            traceback.print_exception(error)
        if isinstance(error, OSError):
            error = Error(
                f"{error.filename}: {describe(error)}" if error.filename else describe(error)
            )
        elif not isinstance(error, Error):
            error = Error(describe(error), "this is a fault in tfrecipes; --debug shows where")
        terminal.report(error)
        return error.exit_status


def _dispatch(arguments: list[str]) -> int:
    """Run the sub-command that the first argument names, or else a job."""
    if arguments and arguments[0] in COMMANDS:
        return _call(COMMANDS[arguments[0]].function, arguments[1:])
    if not arguments or {"-h", "--help"} & {*arguments} or arguments == ["help"]:
        commands = {f"{name} {c.usage}": c.purpose for name, c in COMMANDS.items()}
        lists = {"commands": commands, "flags": JOB_FLAGS, "statuses": EXIT_STATUSES}
        print(HELP.format_map({name: _columns(rows) for name, rows in lists.items()}), end="")
        return 0
    if "--version" in arguments:
        print(f"tfrecipes {__version__}")
        return 0
    if arguments[0] in ("-sc", "--shell-completion"):  # Hydra's spelling
        return _call(COMMANDS["completion"].function, arguments[1:])
    _start_workers_early(arguments)
    return _call("convert.run", arguments)


def _columns(rows: Any) -> str:
    width = max(len(str(key)) for key in rows)
    return "\n".join(f"  {key:<{width}} {text}" for key, text in rows.items())


def _call(function: str, arguments: list[str]) -> int:
    """Import the command `module.name`, run it, and return its exit status."""
    module, _, name = function.partition(".")
    return int(getattr(import_module(f"tfrecipes.cli.{module}"), name)(arguments))


def _start_workers_early(arguments: list[str]) -> None:
    """Start workers during the parent's imports, unless a flag or a worker setting is given."""
    from tfrecipes.base.processes import prestart_workers, usable_cores

    if not any(word.startswith(("-", "workers=", "executor=")) for word in arguments):
        prestart_workers(min(2, usable_cores()), _PRELOAD)


def entry_point() -> NoReturn:
    """Tune the interpreter, run the command in `sys.argv`, and exit."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads slow the start
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(250_000)  # imports and plans make many objects, and no garbage
    status = main(sys.argv[1:])
    gc.freeze()  # nothing is gained by collecting on the way out
    if status == INTERRUPTED:  # a normal exit would wait for threads that are busy with I/O
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
