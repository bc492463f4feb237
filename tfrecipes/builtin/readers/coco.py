"""Reads COCO and LVIS datasets, where one JSON file annotates many images."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, ClassVar

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import first_few, to_bytes
from tfrecipes.builtin.readers.coco_json import ListedImage, parse_coco_file
from tfrecipes.builtin.readers.common import evidence
from tfrecipes.builtin.readers.common.annotations import (
    AnnotatedImage,
    Annotation,
    all_shapes,
    read_annotated,
    require_pycocotools,
    to_items,
    with_checked_boxes,
)
from tfrecipes.builtin.readers.common.finder import ImageFinder
from tfrecipes.builtin.readers.common.listing import (
    WithDemo,
    failed_item,
    refuse_archive,
)
from tfrecipes.builtin.readers.common.sidecars import with_unannotated_splits
from tfrecipes.builtin.rows.cells import parse_column
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.records.features import Bytes, Ints
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import store_for
from tfrecipes.storage.text import empty_file_error

_EXTRA_COLUMNS: dict[str, type] = {"is_crowd": Ints, "id": Ints}


@dataclass(frozen=True)
class Coco(WithDemo):
    """COCO or LVIS instances, keypoints or captions: a JSON file, or one for each split."""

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
        """Return whether the input has instances, or else keypoints or captions alone."""
        return evidence.has_coco(source) or (
            any(evidence.has_coco(source, task) for task in evidence.COCO_TASKS[1:])
            and not evidence.has_self_describing_annotations(source)
        )

    def scan(self, source: Input) -> Listing:
        """List the images of every annotation file. Category ids are the labels."""
        refuse_archive(source)
        splits = {file: _split_of(file, source) for file in _annotation_files(source)}
        if any(splits.values()) and (unsplit := [f.name for f in splits if not splits[f]]):
            note(f"{first_few(unsplit)} went into train, since no split is in the name")
        labels: dict[int, str] = {}
        images: list[AnnotatedImage | Item] = []
        by_image_folder: dict[str, list[ListedImage]] = defaultdict(list)
        for file, split in splits.items():
            listed, categories = parse_coco_file(file, split or "train", self.masks)
            _merge_categories(labels, categories, file)
            unique, failures = _separate_duplicate_ids(listed)
            by_image_folder[self.images or _image_folder(file)] += unique
            images += failures
        _add_caption_features(list(by_image_folder.values()))
        for folder, listed in by_image_folder.items():
            located = list(_find_images(ImageFinder.in_folder(folder), _merge_captions(listed)))
            where = first_few(
                dict.fromkeys(paths.shown(image.json_file.path) for image in listed), 3
            )
            images += with_checked_boxes(where, located)
        images = with_unannotated_splits(source, images)
        _drop_unused_category_0(labels, images)
        return Listing(to_items(images, ids_by_split=True), labels)

    def read(self, item: Item) -> Sample:
        """Return an image with its objects."""
        return read_annotated(item, _EXTRA_COLUMNS, masks=self.masks, areas=True)


def _annotation_files(source: Input) -> list[File]:
    """Return the files of instances or, if there are none, those of keypoints or captions."""
    for task in evidence.COCO_TASKS:
        jsons = evidence.files_with_suffix(source, ".json")
        recognised = set()
        for file in evidence.coco_candidates(source, jsons, task):
            if evidence.is_coco(file):
                recognised.add(file)
            elif evidence.is_empty(file):  # it may have been a whole split
                raise empty_file_error(paths.shown(file.path))
        if recognised:
            break
    # A JSON file that the user gave as input is read or refused, whatever it looks like.
    given = set(source.paths)
    files = [
        file
        for file in source.files
        if file in recognised
        or (file.path in given and (file.name.endswith(".json") or not recognised))
    ]
    if not files:
        raise DataError(f"{source}: holds no COCO annotation file", "give it as the input")
    return files


def _split_of(file: File, source: Input) -> str | None:
    """Return the split in the name of an annotation file, or of its folder."""
    folder = paths.parent(file.path)
    split_of_folder = paths.split_named if folder == source.root else paths.split_folder
    return paths.split_in(file.name) or split_of_folder(paths.name(folder))


def _image_folder(file: File) -> str:
    """Return a file's image folder, such as train2017 for annotations/instances_train2017.json."""
    here = paths.parent(file.path)
    name = re.sub(f"^({'|'.join(evidence.COCO_TASKS)})_", "", paths.stem(file.path))
    is_subfolder = paths.name(here).lower().startswith(("annotation", "label"))
    bases = [here, paths.parent(here)] if is_subfolder else [here]
    for base in bases:
        for folder in (name, f"images/{name}", f"{name}.zip", "images", "data"):
            if store_for(base).exists(path := paths.join(base, folder)):
                return path
    return bases[-1]


def _merge_categories(labels: dict[int, str], categories: dict[int, str], file: File) -> None:
    for number, name in categories.items():
        if labels.setdefault(number, name) != name:
            raise DataError(
                f"{paths.shown(file.path)}: category {number} is {name}, "
                f"but {labels[number]} in another file",
                "convert each by itself, and join the outputs with +recipe=merge",
            )


def _separate_duplicate_ids(listed: list[ListedImage]) -> tuple[list[ListedImage], list[Item]]:
    """Return the images whose id is unique, and failed items for those that share one."""
    by_id: dict[str, dict[str, ListedImage]] = defaultdict(dict)
    for image in listed:
        if by_id[image.id].setdefault(image.path, image) is not image:
            note(f"{paths.shown(image.json_file.path)} lists an image twice, and it was taken once")
    unique: list[ListedImage] = []
    failures = []
    for id, by_path in by_id.items():
        if len(by_path) == 1:
            unique += by_path.values()
            continue
        error = DataError(
            f"the id {id} is given to {first_few(by_path)}", "give each image its own id"
        )
        for image in by_path.values():
            key = f"{image.split}/{image.name}"
            failures.append(failed_item(key, image.json_file, image.split, error))
    return unique, failures


def _add_caption_features(lists: list[list[ListedImage]]) -> None:
    """Give each image the feature `caption/FIELD` for each further field of any caption."""
    captions = [caption for listed in lists for image in listed for caption in image.captions]
    names = sorted({name for caption in captions for name in caption.fields})
    columns = {
        f"{CAPTION}/{name}": _parse_caption_field(name, [c.fields.get(name) for c in captions])
        for name in names
    }
    rest = {key: iter(column) for key, column in columns.items()}
    for listed in lists:
        for position, image in enumerate(listed):
            if columns and (number := len(image.captions)):
                features = {key: type(columns[key])(islice(rest[key], number)) for key in columns}
                listed[position] = image._replace(features=features)


def _parse_caption_field(name: str, cells: list[Any]) -> Any:
    """Return a feature with one value for each cell: numbers if all are, and otherwise text."""
    if all(isinstance(cell, int | float) for cell in cells):
        features: list[Any] = parse_column(name, cells)
        return type(features[0])(chain.from_iterable(features))
    texts = ("" if c is None else c if isinstance(c, str) else json.dumps(c) for c in cells)
    return Bytes(map(to_bytes, texts))


def _merge_captions(listed: list[ListedImage]) -> list[ListedImage]:
    """Give the captions of one file to the same images in another, so that each is one sample."""
    captioned = {(image.split, image.path): image for image in listed if image.captions}
    caption_files = {image.json_file for image in listed if image.captions}
    caption_files -= {image.json_file for image in listed if image.shapes}
    others = {(i.split, i.path) for i in listed if i.json_file not in caption_files}

    def with_captions(image: ListedImage) -> ListedImage:
        source = image if image.captions else captioned.get((image.split, image.path), image)
        return image._replace(captions=source.captions, features=source.features)

    return [
        with_captions(image)
        for image in listed
        if image.json_file not in caption_files or (image.split, image.path) not in others
    ]


def _find_images(finder: ImageFinder, listed: list[ListedImage]) -> Iterator[AnnotatedImage | Item]:
    """Yield each listed image with its file, or a failed item if that is missing."""
    files = finder.find_all([(image.path, image.split) for image in listed])
    if all(isinstance(file, DataError) for file in files):  # LVIS's two folders, merged into one
        files = finder.find_all([(image.name, image.split) for image in listed])
    for image, file in zip(listed, files, strict=True):
        if isinstance(file, DataError):
            yield failed_item(f"image {image.id}", image.json_file, image.split, file)
        else:
            yield AnnotatedImage(
                file._replace(name=f"{image.split}/{image.name}"),
                image.split,
                Annotation(image.name, image.id, image.size, image.shapes),
                long_id=f"{paths.stem(image.json_file.path)}/{image.id}",
                captions=tuple(caption.text for caption in image.captions),
                features=image.features,
            )


def _drop_unused_category_0(labels: dict[int, str], images: list[AnnotatedImage | Item]) -> None:
    """Remove category 0 if no box uses it, or else warn that it is reserved for the background."""
    if labels.get(0, "background") == "background":
        return
    if any(shape.label == 0 for shape in all_shapes(images)):
        note(
            f"{labels[0]} has the id 0, which the Object Detection API keeps for background; "
            "schema.label_offset=1 moves every id up"
        )
    else:
        del labels[0]
