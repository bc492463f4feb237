"""Annotations that come as a file for each image: reading them, and finding their images."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import some
from tfrecipes.builtin.readers.common.annotations import Annotated, Found, Shape
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.finder import Finder
from tfrecipes.builtin.readers.common.mask_pairing import holds_masks, is_drawn_on
from tfrecipes.imaging.formats import SUFFIXES, Size
from tfrecipes.model.classes import ClassMap
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads

_REQUESTS = 32


class Claim(NamedTuple):
    id: str  # the annotation's path, without its ending
    stated: str  # what it calls its image
    split: str


def parse(files: Iterable[File]) -> Iterator[bytes | DataError]:
    """One request a file, and many at a time."""

    def read(file: File) -> bytes | DataError:
        try:
            return file.read()
        except DataError as error:
            return DataError(f"{paths.shown(file.path)}: {error.message}", error.hint)

    rest = iter(files)
    for first in rest:
        batch = [first, *islice(rest, 4 * _REQUESTS if first.is_remote else 0)]
        yield from in_threads(read, batch, _REQUESTS) if first.is_remote else [read(first)]


def photos_among(files: Iterable[Entry], annotations: Iterable[Entry]) -> list[Entry]:
    """The images, without masks and without copies that have the boxes drawn on."""
    annotated = {paths.parent(entry.name) for entry in annotations}
    images = [entry for entry in files if entry.is_image()]

    def is_derived(name: str) -> bool:
        folder = paths.parent(name)
        is_mask = paths.suffix(name) == ".png" and holds_masks(folder)
        return folder not in annotated and (is_mask or is_drawn_on(folder))

    return [entry for entry in images if not is_derived(entry.name)] or images


def images_for(finder: Finder, claims: Sequence[Claim]) -> list[Entry | DataError]:
    """An image belongs to the one annotation that fits it best."""
    folders = {folder for claim in claims for folder in claim.id.split("/")[:-1]}
    found = [_image_for(finder, claim, folders) for claim in claims]
    rivals: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for claim, (image, fit) in zip(claims, found, strict=True):
        if isinstance(image, Entry):
            rivals[image.name][fit].add(claim.id)
    for position, (image, fit) in enumerate(found):
        if isinstance(image, Entry):
            best = rivals[image.name][max(rivals[image.name])]
            if len(best) > 1 or claims[position].id not in best:
                others = some(islice((id for id in best if id != claims[position].id), 1))
                message = f"it has no image of its own: {image.name} also goes with {others}"
                found[position] = DataError(message, "add its image, or remove it"), fit
    return [image for image, _ in found]


def _image_for(finder: Finder, claim: Claim, folders: set[str]) -> tuple[Entry | DataError, int]:
    """By the annotation's own name first, since the name inside is often out of date.

    Also gives how many parts of the two paths agree.
    """
    *above, own = claim.id.split("/")
    stated = paths.name(claim.stated.replace("\\", "/"))
    agrees = paths.stem(stated) == own and paths.suffix(stated) in SUFFIXES
    names = dict.fromkeys([stated, own] if agrees else [own, stated or own])
    failure = None
    for name in names:
        for start in range(len(above) + 1):
            try:
                image = finder.find("/".join([*above[start:], name]), claim.split)
            except DataError as error:
                failure = error
                continue
            # south/1.jpg is not for north/1.xml, where south has annotations too.
            if not folders.intersection(image.name.split("/")[:-1]).difference(above):
                return image, len(above) - start + 1 if agrees or name == own else 0
            failure = DataError(f"it has no image: {image.name} is in another folder")
    assert failure
    return DataError(failure.message, failure.hint), 0


def described(image: Entry, split: str, size: Size | None, shapes: Iterable[Shape]) -> Found:
    name = paths.name(image.name)
    return Found(image, split, Annotated(name, name, size, tuple(shapes)), image.name)


def unannotated(
    images: Iterable[Entry], claims: Sequence[Claim], matches: Sequence[Entry | DataError]
) -> list[Entry]:
    """Images that show no objects: not those of a faulty annotation, nor copies of others."""
    used = {image.name for image in matches if isinstance(image, Entry)}
    folders = {paths.parent(name) for name in used}
    stems = {paths.stem(name) for name in used}
    doubtful = {
        stem
        for claim, image in zip(claims, matches, strict=True)
        if isinstance(image, DataError)
        for stem in (paths.name(claim.id), paths.stem(claim.stated.replace("\\", "/")))
    }
    taken = {name.rpartition(".")[0] for name in used}

    def is_plain(name: str) -> bool:
        folder, stem = paths.parent(name), paths.stem(name)
        if name in used or name.rpartition(".")[0] in taken or stem in doubtful:
            return False
        return folder in folders or not (stem in stems or holds_masks(folder))

    return [image for image in images if is_plain(image.name)]


def class_names(found: Iterable[Found | Item]) -> set[str]:
    """People type the name into every file, and not always alike."""
    names = {s.text for one in found if isinstance(one, Found) for s in one.annotated.shapes}
    spellings = defaultdict(list)
    for name in sorted(names):
        spellings[" ".join(unicodedata.normalize("NFKC", name).casefold().split())].append(name)
    if alike := [" and ".join(map(ascii, same)) for same in spellings.values() if same[1:]]:
        note(f"classes that differ only in spelling were kept apart: {some(alike)}")
    return names


def numbered(found: Iterable[Found | Item], labels: dict[int, str]) -> list[Found | Item]:
    numbers = ClassMap(labels).numbers_by_name()

    def with_numbers(one: Found) -> Found:
        shapes = tuple(s._replace(label=numbers[s.text]) for s in one.annotated.shapes)
        return one._replace(annotated=one.annotated._replace(shapes=shapes))

    return [with_numbers(one) if isinstance(one, Found) else one for one in found]
