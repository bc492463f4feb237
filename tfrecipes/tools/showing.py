"""Chooses and draws the records of `show`, for the command and for the function."""

from collections.abc import Callable

from PIL.Image import Image

from tfrecipes.base.errors import DataError
from tfrecipes.model.sample import images_of
from tfrecipes.storage import paths
from tfrecipes.stored.dataset import StoredDataset
from tfrecipes.stored.sampling import sample_evenly
from tfrecipes.tools.sheet import contact_sheet


def sheet_of(
    records: StoredDataset, count: int, side: int, warn: Callable[[str], None]
) -> tuple[Image, int]:
    """The sheet, and how many images it has."""
    samples, errors = [], []
    for item, _, sample, error in records.parse(sample_evenly(records.sample()[0], count)):
        try:
            if sample is None:
                raise error or DataError("no image")
            for image in images_of(sample):
                image.check()
            samples += [sample, *list(sample.others.values())[:3]]
        except DataError as fault:
            where = f"{paths.shown(item.file.path)} at byte {item.offset:,}"
            errors.append(DataError(f"{where}: {fault.message}", fault.hint))
    if not samples:
        raise errors[0] if errors else DataError(f"{records.source}: there are no records")
    for failure in errors:
        warn(failure.message)
    return contact_sheet(samples, records.sidecars().labels, side), len(samples)
