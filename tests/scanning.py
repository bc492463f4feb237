"""Runs a reader in this process, where a whole job would only add time."""

from typing import NamedTuple

from helpers import encode, picture, save

from tfrecipes import DataError, Input
from tfrecipes.base.notes import collecting
from tfrecipes.config.detect import detect

JPEG = encode(picture(40, 60))


class Scanned(NamedTuple):
    reader: str
    items: list
    samples: list
    errors: list
    labels: dict
    notes: str

    @property
    def classes(self):
        return {sample.name: sample.text for sample in self.samples}


def images(names, folder="in"):
    for name in names.split():
        save(f"{folder}/{name}", JPEG)


def scan(given="in", reader=None, **settings):
    source = Input(given)
    reader = (reader or detect(source).value)(**settings)
    samples, errors = [], []
    with collecting() as notes:
        listing = reader.scan(source)
        items = list(listing.items)
        for item in items:
            try:
                samples.append(reader.read(item))
            except DataError as error:
                errors.append(f"{item.where()}: {error.message}")
    return Scanned(reader.demo_set, items, samples, errors, dict(listing.labels), "\n".join(notes))
