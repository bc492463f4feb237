"""Detects which reader fits an input."""

import logging

from tfrecipes.base.errors import ConfigError, DataError, Error, describe
from tfrecipes.base.package import install_hint
from tfrecipes.base.text import first_few, printable, redact
from tfrecipes.builtin.containers.tfrecord.container import TFRecord
from tfrecipes.builtin.containers.tfrecord.files import detect_compression
from tfrecipes.builtin.readers.tables.url_files import is_url_list
from tfrecipes.config.containers import container_in_manifest, fitting_containers
from tfrecipes.config.registry import Registration, entries, lookup
from tfrecipes.config.review import alternatives_hint, with_fitting_recipes
from tfrecipes.contracts.conversion import ReaderMembers
from tfrecipes.engine.job import BUILT_IN
from tfrecipes.imaging.formats import SUFFIXES, check_supported_formats
from tfrecipes.model.manifest import TFRECORD
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input


def detect(source: Input) -> Registration:
    """Return the one reader that fits an input, or raise. `generic` readers are asked last."""
    if container_in_manifest(source) not in (None, TFRECORD):
        return lookup("reader", "records")
    if not source.files:
        raise DataError(f"{source}: there are no files in it", "check the path")
    if is_url_list(source):
        if "urls" not in entries("reader"):
            hint = install_hint("tfrecipes-urls")
            raise ConfigError(f"{source} is a list of URLs, which needs a plugin", hint)
        return lookup("reader", "urls")
    readers = [(reader, ReaderMembers.of(reader.value)) for reader in entries("reader").values()]
    for generic in (False, True):
        asked = [
            reader
            for reader, optional in readers
            if optional.detect and optional.generic == generic
        ]
        errors: list[Error] = []
        fitting = [reader for reader in asked if _detects(reader, source, errors)]
        if not (generic or fitting) and any(fitting_containers(source)):
            return lookup("reader", "records")
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            raise ConfigError(
                f"{source} fits more than one reader: {first_few(one.name for one in fitting)}",
                alternatives_hint(
                    source, {}, [r.name for r in fitting if r.package.name != BUILT_IN]
                ),
            )
        if errors:  # the input may be that reader's, and a looser one would lose its annotations
            raise with_fitting_recipes(errors[0], source)
    check_supported_formats(source.files)
    raise with_fitting_recipes(_unknown_input_error(source), source)


def detect_unless_records(source: Input) -> Registration | None:
    """Return the reader of an input of files, or None if it may hold records."""
    if container_in_manifest(source) or TFRecord().detect(source):
        return None
    try:
        if any(fitting_containers(source)):
            return None
        reader = detect(source)
    except Error:
        if source.suffixes.keys().isdisjoint(SUFFIXES):
            return None  # the reader of records says best what is wrong with a damaged shard
        raise
    return None if ReaderMembers.of(reader.value).with_container else reader


def _unknown_input_error(source: Input) -> DataError:
    """Return the error for an input that no reader claims, with a diagnosis if it is one file."""
    if len(source.files) == 1:
        try:
            detect_compression(source.files[0])
        except DataError as error:
            path = paths.shown(source.files[0].path)
            return DataError(f"{path}: no reader knows it; {error.message}", error.hint)
    return DataError(
        f"{source}: no reader knows these files ({first_few((f.name for f in source.files), 3)})",
        "name one with reader=; `tfrecipes list` shows them",
    )


def _detects(reader: Registration, source: Input, errors: list[Error]) -> bool:
    """Return whether a reader claims the input. A built-in reader's failure goes into `errors`."""
    try:
        return bool(reader.value.detect(source))
    except Exception as error:
        message = f"{source}: reader={reader.name} could not look at it: {describe(error)}"
        if reader.package.name != BUILT_IN:  # a warning, as for a package that fails to load
            logging.getLogger("tfrecipes").warning("warning: %s", printable(redact(message)))
        else:
            hint = "name the reader that fits with reader=; `tfrecipes list` shows them"
            errors.append(error if isinstance(error, Error) else DataError(message, hint))
        return False
