"""Asks every reader whether an input is of its kind."""

import logging

from tfrecipes.base.errors import ConfigError, DataError, Error, describe
from tfrecipes.base.text import printable, redact, some
from tfrecipes.builtin.containers.tfrecord.files import sniff
from tfrecipes.config.containers import fitting_containers, stated_container
from tfrecipes.config.registry import Registration, entries, lookup
from tfrecipes.contracts.conversion import ReaderMembers
from tfrecipes.imaging.formats import refuse_foreign
from tfrecipes.model.manifest import TFRECORD
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input


def detect(source: Input) -> Registration:
    """Specific readers are asked first. Those marked `generic` fit almost anything."""
    if stated_container(source) not in (None, TFRECORD):
        return lookup("reader", "records")
    if not source.files:
        raise DataError(f"{source}: there are no files in it", "check the path")
    readers = [(entry, ReaderMembers.of(entry.value)) for entry in entries("reader").values()]
    for generic in (False, True):
        asked = [
            entry for entry, optional in readers if optional.detect and optional.generic == generic
        ]
        faults: list[Error] = []
        fitting = [entry for entry in asked if _fits(entry, source, faults)]
        if not (generic or fitting) and any(fitting_containers(source)):
            return lookup("reader", "records")
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            raise ConfigError(
                f"{source} fits more than one reader: {some(entry.name for entry in fitting)}",
                "say which, with " + " or ".join(f"reader={entry.name}" for entry in fitting),
            )
        if faults:  # the input may be that reader's, and a looser one would lose its annotations
            raise faults[0]
    refuse_foreign(source.files)
    if len(source.files) == 1:
        try:
            sniff(source.files[0])
        except DataError as error:
            path = paths.shown(source.files[0].path)
            raise DataError(f"{path}: no reader knows it; {error.message}", error.hint) from None
    raise DataError(
        f"{source}: no reader knows these files ({some((file.name for file in source.files), 3)})",
        "name one with reader=; `tfrecipes list` shows them",
    )


def _fits(entry: Registration, source: Input, faults: list[Error]) -> bool:
    """One reader's trouble with an input that is not its own must not stop the rest."""
    try:
        return bool(entry.value.detect(source))
    except Exception as error:
        message = f"{source}: reader={entry.name} could not look at it: {describe(error)}"
        if (
            entry.package.name != "tfrecipes"
        ):  # like a package that fails to load, it costs a warning
            logging.getLogger("tfrecipes").warning("warning: %s", printable(redact(message)))
        else:
            hint = "name the reader that fits with reader=; `tfrecipes list` shows them"
            faults.append(error if isinstance(error, Error) else DataError(message, hint))
        return False
