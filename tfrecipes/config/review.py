"""Stops a job whose detected reader does not explain its input, and says what to do instead."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tfrecipes.base.errors import ConfigError, DataError, Error
from tfrecipes.base.limits import using
from tfrecipes.base.notes import collecting, note, remark
from tfrecipes.base.text import count, first_few, printable
from tfrecipes.builtin.readers.common.input_files import is_archive
from tfrecipes.config.recipes import matching_recipes
from tfrecipes.config.registry import entries
from tfrecipes.contracts.conversion import ReaderMembers
from tfrecipes.engine.input_checks import trial_reading
from tfrecipes.engine.job import BUILT_IN
from tfrecipes.engine.settings import Settings
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.reading import ListingSummary
from tfrecipes.storage import paths
from tfrecipes.storage.file import files_read
from tfrecipes.storage.input import Input

# These go by the names of folders, so they may read an input that they do not claim.
_ALWAYS_TRIED = ("image_folder", "segmentation")


@dataclass(frozen=True)
class Review:
    """Checks the listing of a built-in reader that the user did not name."""

    source: Input
    reader: str
    settings: Settings

    def __call__(self, list_input: Callable[[], ListingSummary]) -> ListingSummary:
        """Return the reading, or raise `DataError` if it does not explain the input."""
        # Imported here, so that jobs with a named reader start sooner.
        from tfrecipes.builtin.readers.review import review
        from tfrecipes.builtin.readers.review.names import label_fields
        from tfrecipes.builtin.readers.review.pairs import parallel_classes

        try:
            reading = list_input()
        except (ConfigError, DataError) as error:
            raise with_fitting_recipes(error, self.source) from error
        # A sample that is known to be bad is about to stop the job with an error of its own,
        # which would mislead if the whole input has been misread.
        will_fail = (
            reading.failures and self.settings.on_error == "fail" and not reading.detection_warnings
        )
        if not will_fail and (reasons := review(reading, draws_splits=bool(self.settings.splits))):
            raise DataError(
                f"{self.source}: detection cannot explain this input: {'; '.join(reasons)}",
                alternatives_hint(self.source, {self.reader: reading}),
            )
        if examples := label_fields(reading).examples:
            note(
                f"if names such as {first_few(examples)} hold labels, reader=pattern reads them: "
                "see `tfrecipes init`"
            )
        if classes := parallel_classes(reading):
            remark(  # most such folders are ordinary classes
                f"{first_few(classes)} are read as classes, but their files have the same numbers; "
                "if they are views of the same things, see `tfrecipes init`"
            )
        if reading.failures or examples:
            for recipe in matching_recipes(self.source):
                note(f"+recipe={recipe} fits this folder, and may read more of it")
        return reading


def stop_on_detection_warnings(
    reader: str, list_input: Callable[[], ListingSummary]
) -> ListingSummary:
    """Return a detected plugin's listing, or raise `DataError` if it has a `DetectionWarning`."""
    reading = list_input()
    if reading.detection_warnings:
        hint = f"name a reader; reader={reader} goes on"
        raise DataError(f"{reading.source}: {reading.detection_warnings[0]}", hint)
    return reading


def with_fitting_recipes(error: Error, source: Input) -> Error:
    """Return the error, with a hint about any shipped recipe that fits the input."""
    hints = [f"+recipe={recipe} fits this folder" for recipe in matching_recipes(source)]
    return error.with_hint(*hints, error.hint) if hints else error


def alternatives_hint(
    source: Input, known: dict[str, ListingSummary], plugins: Sequence[str] = ()
) -> str:
    """Return a hint with a line for each recipe and reader that can read the input.

    `known` has the readings that need not be made again, by the name of their reader. A reader
    that fails, or that would read images twice, is left out. `plugins` names the readers of other
    packages that have claimed the input, which are shown without a trial.
    """
    from tfrecipes.builtin.readers.review.names import repeated_images

    ways = [f"+recipe={recipe}, which fits this folder" for recipe in matching_recipes(source)]
    ways.append(f"tfrecipes init {shlex.join(source.given)}, which drafts a recipe for you to edit")
    ways += [f"reader={name}" for name in plugins]
    for name, reading in _possible_readings(source, known):
        if any(repeated_images(reading)):
            continue
        facts = [reading.summary(), *_unread_files(reading)]
        if name not in known:  # the error itself has the warnings about those
            facts += [f"but {note}" for note in reading.detection_warnings]
        ways.append(f"reader={name}, which would give {'; '.join(facts)}")
    if all(map(is_archive, source.paths)):
        ways.append("the unpacked archive as the input, since the readers of annotations need that")
    ways.append("'ignore=[GLOB]', to hide files that are no part of the dataset")
    return "\n  ".join(["say what the files mean, with one of these:", *map(printable, ways)])


def _unread_files(reading: ListingSummary) -> Iterator[str]:
    """Yield the number of unread files, if any, and some names, with images last."""
    if reading.unread:
        files = sorted(reading.unread, key=lambda f: paths.suffix(f.path) in SUFFIXES)
        examples = first_few(map(reading.source.relative, files), 3)
        yield f"{count(len(files), 'file')} unread ({examples})"


def _possible_readings(
    source: Input, known: dict[str, ListingSummary]
) -> Iterator[tuple[str, ListingSummary]]:
    """Yield what each built-in reader of files would give, if it can read most of its samples."""
    for name, entry in entries("reader").items():
        members = ReaderMembers.of(entry.value)
        if name in known:
            yield name, known[name]
        elif entry.package.name == BUILT_IN and members.detect and not members.with_container:
            try:
                with collecting(), using(files_read, None):
                    if name not in _ALWAYS_TRIED and not members.detect(source):
                        continue
                reading = trial_reading(entry.value(), source)
            except Error:
                continue
            if 2 * reading.failures < len(reading.items):
                yield name, reading
