"""Reviews a detected reader's listing, for signs that it does not explain the input."""

from collections.abc import Iterator

from tfrecipes.base.limits import using
from tfrecipes.base.notes import collecting
from tfrecipes.builtin.readers.review import names, pairs, unread
from tfrecipes.model.reading import ListingSummary
from tfrecipes.storage.file import files_read


def review(listing: ListingSummary, *, draws_splits: bool) -> list[str]:
    """Return the reasons to stop. `draws_splits` says that the job has the setting `splits`."""
    lacks_splits = set(listing.splits) == {"train"} and not draws_splits

    def reasons() -> Iterator[str]:
        yield from unread.unread_annotations(listing, lacks_splits)
        yield from pairs.paired_images(listing)
        yield from listing.detection_warnings
        yield from names.repeated_images(listing)
        yield from names.unread_labels_and_splits(listing, lacks_splits)

    with collecting(), using(files_read, None):  # what is only looked at here stays unread
        return list(reasons())
