"""Reads sidecars, which are annotation files for one image each, and matches them to images."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.readers.common.annotations import AnnotatedImage, Annotation, Shape
from tfrecipes.builtin.readers.common.finder import ImageFinder
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import folder_split
from tfrecipes.builtin.readers.common.mask_pairing import FolderRoles, folder_roles
from tfrecipes.builtin.readers.common.unannotated import report_unannotated, unannotated_splits
from tfrecipes.imaging.formats import SUFFIXES, Size
from tfrecipes.model.classes import ClassMap, note_similar_names
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads

F = TypeVar("F", bound=File | InputFile)
T = TypeVar("T")
_CONCURRENT_REQUESTS = 32


class Sidecar(NamedTuple):
    """A sidecar's path, stated image name and split, by which its image is found."""

    id: str  # the sidecar's path, without its extension
    image_name: str  # as the sidecar states it, or ""
    split: str


def read_each(files: Iterable[File]) -> Iterator[bytes | DataError]:
    """Yield the content of each file, or its error. Remote files are fetched concurrently."""

    def read(file: File) -> bytes | DataError:
        try:
            return file.read()
        except DataError as error:
            return error.at(paths.shown(file.path))

    return read_concurrently(read, files)


def read_concurrently(read: Callable[[F], T], files: Iterable[F]) -> Iterator[T]:
    """Yield `read(file)` for each file in order, with several remote files requested at once."""
    remaining: Iterator[F] = iter(files)
    for file in remaining:
        if (file.file if isinstance(file, InputFile) else file).is_remote:
            batch = [file, *islice(remaining, 4 * _CONCURRENT_REQUESTS)]
            yield from in_threads(read, batch, _CONCURRENT_REQUESTS)
        else:
            yield read(file)


def original_images(
    files: Iterable[InputFile], sidecars: Iterable[InputFile], roles: FolderRoles
) -> list[InputFile]:
    """Return the images among `files`, without masks and visualizations unless nothing else is."""
    sidecar_folders = {paths.parent(sidecar.name) for sidecar in sidecars}
    images = [file for file in files if file.is_image()]

    def is_derived(image: InputFile) -> bool:
        if paths.parent(image.name) in sidecar_folders:
            return False
        role = roles.of(image)
        return role.holds_visualizations or (
            role.holds_masks and paths.suffix(image.name) == ".png"
        )

    return [image for image in images if not is_derived(image)] or images


def match_images(finder: ImageFinder, sidecars: Sequence[Sidecar]) -> list[InputFile | DataError]:
    """Return each sidecar's image, or an error. A contested image goes to the closest sidecar."""
    sidecar_folders = {folder for sidecar in sidecars for folder in sidecar.id.split("/")[:-1]}
    matches = [_find_image(finder, sidecar, sidecar_folders) for sidecar in sidecars]
    ids_by_score: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for sidecar, (image, score) in zip(sidecars, matches, strict=True):
        if isinstance(image, InputFile):
            ids_by_score[image.name][score].add(sidecar.id)
    results: list[InputFile | DataError] = []
    for sidecar, (image, _) in zip(sidecars, matches, strict=True):
        if isinstance(image, InputFile):
            best_ids = ids_by_score[image.name][max(ids_by_score[image.name])]
            if best_ids != {sidecar.id}:
                other = next(id for id in best_ids if id != sidecar.id)
                message = f"it has no image of its own: {image.name} also goes with {other}"
                image = DataError(message, "add its image, or remove it")
        results.append(image)
    return results


def _find_image(
    finder: ImageFinder, sidecar: Sidecar, sidecar_folders: set[str]
) -> tuple[InputFile | DataError, int]:
    """Return a sidecar's image or an error, and a score: how many parts their paths share.

    The sidecar's file name is tried first, since the name inside it is often out of date.
    """
    *folders, stem = sidecar.id.split("/")
    stated = paths.name(sidecar.image_name.replace("\\", "/"))
    names_agree = paths.stem(stated) == stem and paths.suffix(stated) in SUFFIXES
    failure = None
    for name in dict.fromkeys([stated, stem] if names_agree else [stem, stated or stem]):
        for start in range(len(folders) + 1):
            try:
                image = finder.find("/".join([*folders[start:], name]), sidecar.split)
            except DataError as error:
                failure = error
                continue
            # south/1.jpg is not north/1.xml's image, if south has sidecars too.
            if not sidecar_folders.intersection(image.name.split("/")[:-1]).difference(folders):
                return image, len(folders) - start + 1 if names_agree or name == stem else 0
            failure = DataError(f"it has no image: {image.name} is in another folder")
    assert failure
    return DataError(failure.message, failure.hint), 0  # without its traceback


def annotate(
    image: InputFile, split: str, size: Size | None, shapes: Iterable[Shape]
) -> AnnotatedImage:
    """Return an image with these shapes, and with its file name as its source id."""
    name = paths.name(image.name)
    return AnnotatedImage(image, split, Annotation(name, name, size, tuple(shapes)), image.name)


def with_unannotated_splits(
    source: Input, images: list[AnnotatedImage | Item]
) -> list[AnnotatedImage | Item]:
    """Add the images of the splits that have no annotation files at all, with no boxes."""
    used = (i.file.file if isinstance(i, AnnotatedImage) else i.file for i in images)
    added = unannotated_splits(source, {image.split for image in images}, used)
    return [*images, *(annotate(image, split, None, ()) for image, split in added)]


def background_images(
    images: Iterable[InputFile],
    sidecars: Sequence[Sidecar],
    matches: Sequence[InputFile | DataError],
    source: Input,
    what: str,
) -> list[AnnotatedImage]:
    """Return the images that have no sidecar, with no objects, and report that they lack `what`.

    Images that an unmatched sidecar may refer to are left out, as are copies of matched images.
    """
    roles = folder_roles(source)
    matched = {image.name for image in matches if isinstance(image, InputFile)}
    matched_ids = {name.rpartition(".")[0] for name in matched}
    matched_folders = {paths.parent(name) for name in matched}
    matched_stems = {paths.stem(name) for name in matched}
    unmatched_stems = {
        stem
        for sidecar, image in zip(sidecars, matches, strict=True)
        if isinstance(image, DataError)
        for stem in (paths.name(sidecar.id), paths.stem(sidecar.image_name.replace("\\", "/")))
    }

    def is_background(image: InputFile) -> bool:
        name, stem = image.name, paths.stem(image.name)
        if name in matched or name.rpartition(".")[0] in matched_ids or stem in unmatched_stems:
            return False
        if paths.parent(name) in matched_folders:
            return True
        return stem not in matched_stems and not roles.of(image).holds_masks

    kept = [(image, folder_split(source, image.name)) for image in filter(is_background, images)]
    splits = {sidecar.split for sidecar in sidecars}
    report_unannotated([(image.name, split) for image, split in kept], splits, what)
    return [annotate(image, split, None, ()) for image, split in kept]


def checked_class_names(shapes: Iterable[Shape]) -> set[str]:
    """Return the shapes' class names, and warn of those that are nearly the same."""
    names = {shape.text for shape in shapes}
    note_similar_names(names)
    return names


def with_labels(
    images: Iterable[AnnotatedImage | Item], classes: ClassMap
) -> list[AnnotatedImage | Item]:
    """Give every shape the number of its class name. Failed items stay as they are."""
    numbers = classes.numbers_by_name()

    def labelled(image: AnnotatedImage) -> AnnotatedImage:
        shapes = tuple(s._replace(label=numbers[s.text]) for s in image.annotation.shapes)
        return image._replace(annotation=image.annotation._replace(shapes=shapes))

    return [labelled(image) if isinstance(image, AnnotatedImage) else image for image in images]
