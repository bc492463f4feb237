from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import some
from tfrecipes.builtin.readers.annotated.coco.parsing import DETAILS, Picture, parse
from tfrecipes.builtin.readers.annotated.shared import evidence
from tfrecipes.builtin.readers.annotated.shared.outlines import require_pycocotools
from tfrecipes.builtin.readers.annotated.shared.shapes import (
    Annotated,
    Found,
    as_items,
    read_annotated,
)
from tfrecipes.builtin.readers.common.base import WithDemo
from tfrecipes.builtin.readers.common.finder import Finder
from tfrecipes.builtin.readers.common.listing import failed, refuse_archive
from tfrecipes.builtin.readers.common.side_files import ending_in
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import store_for

_Listed = tuple[Picture, File, str]  # with its annotation file and its split


@dataclass(frozen=True)
class Coco(WithDemo):
    """COCO or LVIS instances and keypoints: one JSON file, or a folder with one for each split."""

    images: str | None = None
    """Folder or archive of the images. Unset: found near the annotation file."""
    masks: bool = False
    """Also store a PNG mask of each object. Needs the extra `coco`."""

    demo_set: ClassVar = "coco"
    libraries: ClassVar = ("pycocotools",)

    def __post_init__(self) -> None:
        if self.masks:
            require_pycocotools()

    @staticmethod
    def detect(source: Input) -> bool:
        return evidence.has_coco(source) or (
            evidence.has_coco(source, keypoints=True) and not evidence.is_described(source)
        )

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        files = _annotation_files(source)
        splits = [_split_of(file, source) for file in files]
        if any(splits) and (
            others := [f.name for f, s in zip(files, splits, strict=True) if not s]
        ):
            note(f"{some(others)} went into train, for want of a split in the name")
        labels: dict[int, str] = {}
        found: list[Found | Item] = []
        by_folder: dict[str, list[_Listed]] = defaultdict(list)
        for file, split in zip(files, splits, strict=True):
            pictures, classes = parse(file, self.masks)
            for number, name in classes.items():
                if labels.setdefault(number, name) != name:
                    raise DataError(
                        f"{paths.shown(file.path)}: category {number} is {name}, "
                        f"but {labels[number]} in another file",
                        "convert each by itself, and join the outputs with +recipe=merge",
                    )
            listed = by_folder[self.images or _image_folder(file)]
            for picture in _distinct(pictures, file, split or "train"):
                if isinstance(picture, Item):
                    found.append(picture)
                else:
                    listed.append((picture, file, split or "train"))
        for folder, listed in by_folder.items():
            found += _with_images(Finder.under(folder), listed)
        _mind_background(labels, found)
        return Listing(as_items(found, ids_by_split=True), labels)

    def read(self, item: Item) -> Sample:
        return read_annotated(item, DETAILS, masks=self.masks, areas=True)


def _annotation_files(source: Input) -> list[File]:
    for keypoints in (False, True):
        jsons = ending_in(source, ".json")
        if files := list(evidence.coco_files(source, jsons, keypoints=keypoints)):
            break
    named = set(source.paths)
    # A JSON file that the user names is read or refused, whatever it looks like.
    meant = {*files} | {
        f for f in source.files if f.path in named and (not files or f.name.endswith(".json"))
    }
    if not meant:
        raise DataError(f"{source}: holds no COCO annotation file", "give it as the input")
    return [file for file in source.files if file in meant]


def _split_of(file: File, source: Input) -> str | None:
    folder = paths.parent(file.path)
    named = paths.split_named if folder == source.root else paths.split_folder
    return paths.split_in(file.name) or named(paths.name(folder))


def _image_folder(file: File) -> str:
    """annotations/instances_train2017.json has its images in train2017 or images/train2017."""
    here = paths.parent(file.path)
    name = paths.stem(file.path).removeprefix("instances_").removeprefix("person_keypoints_")
    above = paths.parent(here)
    nested = paths.name(here).lower().startswith(("annotation", "label"))
    for base in [here, above] if nested else [here]:
        for folder in (name, f"images/{name}", f"{name}.zip", "images", "data"):
            if store_for(base).exists(path := paths.join(base, folder)):
                return path
    return above if nested else here


def _distinct(pictures: list[Picture], file: File, split: str) -> Iterator[Picture | Item]:
    """Where two images have one id, nothing tells whose the annotations are."""
    names: dict[str, dict[str, Picture]] = defaultdict(dict)
    for picture in pictures:
        if names[picture.id].setdefault(picture.path, picture) is not picture:
            note(f"{paths.shown(file.path)} lists an image twice, and it was taken once")
    for id, same in names.items():
        if len(same) == 1:
            yield from same.values()
            continue
        error = DataError(f"the id {id} is given to {some(same)}", "give each image its own id")
        yield from (failed(f"{split}/{p.name}", file, split, error) for p in same.values())


def _with_images(finder: Finder, listed: list[_Listed]) -> Iterator[Found | Item]:
    images = finder.find_all([(picture.path, split) for picture, _, split in listed])
    if all(isinstance(image, DataError) for image in images):  # LVIS's two folders, poured into one
        images = finder.find_all([(picture.name, split) for picture, _, split in listed])
    for (picture, file, split), image in zip(listed, images, strict=True):
        if isinstance(image, DataError):
            yield failed(f"image {picture.id}", file, split, image)
        else:
            annotated = Annotated(picture.name, picture.id, picture.size, picture.shapes)
            image = image._replace(name=f"{split}/{picture.name}")
            yield Found(image, split, annotated, f"{paths.stem(file.path)}/{picture.id}")


def _mind_background(labels: dict[int, str], found: list[Found | Item]) -> None:
    """The Object Detection API refuses a label map whose class 0 has any other name."""
    if labels.get(0, "background") == "background":
        return
    shapes = (shape for one in found if isinstance(one, Found) for shape in one.annotated.shapes)
    if any(shape.label == 0 for shape in shapes):
        note(
            f"{labels[0]} has the id 0, which the Object Detection API keeps for background; "
            "schema.label_offset=1 moves every id up"
        )
    else:
        del labels[0]
