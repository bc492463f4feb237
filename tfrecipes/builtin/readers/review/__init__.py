"""Reviews a detected reader's listing, for signs that it does not explain the input."""

from collections.abc import Iterator

from tfrecipes.base.limits import using
from tfrecipes.base.notes import collecting
from tfrecipes.builtin.readers.review import names, pairs, unread
from tfrecipes.model.reading import ListingSummary
from tfrecipes.storage.file import files_read


def review(reading: ListingSummary, *, draws_splits: bool) -> list[str]:
    """Return the reasons to stop. `draws_splits` says that the job has the setting `splits`."""
    lacks_splits = set(reading.splits) == {"train"} and not draws_splits

    def reasons() -> Iterator[str]:
        yield from unread.unread_annotations(reading, lacks_splits)
        yield from pairs.paired_images(reading)
        yield from reading.doubts
        yield from names.repeated_images(reading)
        yield from names.facts_in_names(reading, lacks_splits)

    with collecting(), using(files_read, None):  # what is only looked at here stays unread
        return list(reasons())
