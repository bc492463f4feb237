"""Reads semantic segmentation datasets, where each image has a mask of class numbers or colours."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError, error_context
from tfrecipes.base.notes import note, warn_or_stop
from tfrecipes.base.text import count, first_few
from tfrecipes.builtin.readers.common import evidence, input_files
from tfrecipes.builtin.readers.common.image_sets import FilesById, read_image_sets
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import (
    WithDemo,
    failed_item,
    folder_split,
    read_or_fail,
    refuse_archive,
    with_distinct_keys,
)
from tfrecipes.builtin.readers.common.mask_pairing import (
    FolderRoles,
    MaskFinder,
    folder_roles,
    has_mask_folder,
    has_masks_beside_images,
    separate_masks,
)
from tfrecipes.builtin.readers.common.plausibility import check_masks, look_like_masks
from tfrecipes.builtin.readers.common.unannotated import may_be_unannotated, report_unannotated
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import Pixels
from tfrecipes.model.images.image import Image
from tfrecipes.model.labels import read_labels, setting_file
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import read_lines

# The label maps of CVAT, Roboflow, CamVid (two) and `extract`.
_LABEL_MAPS = ("labelmap.txt", "_classes.csv", "label_colors.txt", "class_dict.csv", "labels.txt")
_RGB = r"(?P<r>\d{1,3})[\s,]+(?P<g>\d{1,3})[\s,]+(?P<b>\d{1,3})"
_COLOUR_LINES = (
    re.compile(rf"(?P<name>[^:]+):(?:{_RGB})?:.*"),  # cat:10,200,90::
    re.compile(rf"{_RGB}[\s,]+(?P<name>\D.*)"),  # 10 200 90 cat
    re.compile(rf"(?P<name>[^,]+), *{_RGB}"),  # cat,10,200,90
)
_VALUE_LINE = re.compile(r"(\d{1,9})\s*,\s*(.+)")  # 1, cat

_MOST_SPLITS = 3  # for training, validation and testing
_IGNORE_LABEL = 255
_AMBIGUOUS = -1  # in place of the class of a colour that several classes have
_VOC_BORDER_COLOUR = 0xE0E0C0


class MaskClasses(NamedTuple):
    """The class names of a dataset's masks by pixel value, and their class numbers by colour."""

    names: dict[int, str]
    colours: dict[int, int]  # the class of each 0xRRGGBB


class _Pair(NamedTuple):
    image: InputFile
    mask: InputFile
    split: str


@dataclass(frozen=True)
class Segmentation(WithDemo):
    """Images, and class masks that are named after them."""

    images: str | None = None
    """The folder of the images. Unset: one below the input, such as images or JPEGImages."""
    masks: str | None = None
    """The folder of the masks. Unset: one below the input, such as masks or SegmentationClass."""
    sets: tuple[str, ...] = ()
    """In a VOC root, the lists of ImageSets/Segmentation to convert."""
    labels: str | None = None
    """A file that names the classes, one a line from 0, perhaps with their colours. Unset: the
    input's own, such as labelmap.txt."""
    ending: str | None = None
    """What a mask's name has after its image's, such as _gtFine_labelTrainIds. Unset: nothing, or
    a usual one such as _mask."""
    binary: bool = False
    """Masks are black and white: store 0 for black and 1 for the rest."""

    demo_set: ClassVar = "segmentation"

    @staticmethod
    def detect(source: Input) -> bool:
        """Return whether the images have masks, in a folder or beside them."""
        return has_mask_folder(source) or (
            has_masks_beside_images(source) and not evidence.has_self_describing_annotations(source)
        )

    def scan(self, source: Input) -> Listing:
        """List the images that ImageSets/Segmentation lists, or else all, each with its mask."""
        refuse_archive(source)
        files, roles = list(input_files.files_in(source)), folder_roles(source)
        images, masks = self._images_and_masks(source, files)
        classes, finder = self._classes(files), MaskFinder(masks, images, roles, self.ending)
        by_id = FilesById(
            (f"{roles.of(image).subfolder}/{paths.stem(image.name)}".lstrip("/"), image)
            for image in images
        )
        listed = read_image_sets(files, "Segmentation", self.sets, by_id)
        every_image = (("", folder_split(source, image.name), image) for image in images)
        examples = list(listed or every_image)
        # Masks in a split's folder that fit no image are a fault, and not an unlabelled split.
        masked = {roles.of(mask).split or "train" for mask in masks}
        images_by_example = [_image_of(id, origin, by_id) for id, _, origin in examples]
        for (_, split, _), image in zip(examples, images_by_example, strict=True):
            if split not in masked and isinstance(image, InputFile) and finder.candidates(image):
                masked.add(split)
        items, pairs, unlabelled, unpaired = [], [], [], []
        for (id, split, origin), image in zip(examples, images_by_example, strict=True):
            if isinstance(image, DataError):
                items.append(failed_item(id, origin.file, split, image))
            elif split not in masked and may_be_unannotated(split):
                unlabelled.append((image, None, split))
            else:
                try:
                    pairs.append(_Pair(image, finder.find(image), split))
                except DataError as error:
                    items.append(failed_item(image.name, image.file, split, error))
                    unpaired.append(image)
        samples = [*pairs, *unlabelled]
        stems = Counter((split, paths.stem(image.name)) for image, _, split in samples)
        named_by_stem = []
        for image, mask, split in samples:
            stem = paths.stem(image.name)
            name = stem if stems[split, stem] == 1 else image.name.rpartition(".")[0]
            items.append(image.item(split, data=(name, mask, classes.colours)))
            if name == stem:
                named_by_stem.append((image, split))
        report_unannotated([(image.name, split) for image, _, split in unlabelled], masked, "mask")
        _note_shared_and_unused_masks(source, pairs, [] if listed else masks)
        _check_class_folders(pairs, roles)
        _check_rival_masks(pairs, unpaired)
        if not listed:
            _check_merged_roots(pairs, roles)
        _note_lost_folders(named_by_stem)
        if not self.binary:
            is_declared = bool(self.masks or self.ending or classes.colours)
            paired = [pair.mask for pair in pairs]
            check_masks(paired, pictures=not is_declared, palettes=not classes.colours)
        return Listing(with_distinct_keys(items), classes.names)

    def read(self, item: Item) -> Sample:
        """Return an image with its mask of class numbers, which must have the same size."""
        image = Image.from_bytes(read_or_fail(item))
        name, mask_file, colours = input_files.data_of(item)
        if mask_file is None:
            return Sample(image.upright(), name)
        image, mask = read_mask(image, mask_file, colours, self.binary)
        return Sample(image, name, masks={"mask": mask})

    def _images_and_masks(
        self, source: Input, files: list[InputFile]
    ) -> tuple[list[InputFile], list[InputFile]]:
        """Return the images and the masks, from the folders in the settings or else by name."""
        images, masks = separate_masks(files, folder_roles(source), self.ending)
        if self.images or self.masks:
            given_images, given_masks = _images_in(self.images), _images_in(self.masks)
            given = {image.file for image in given_images + given_masks}
            rest = [file for file in files if file.is_image() and file.file not in given]
            images, masks = given_images or images or rest, given_masks or masks or rest
            if not self.images:
                images = [image for image in images if image.file not in given]
        if not images or not masks:
            hint = "name them with reader.images=FOLDER and reader.masks=FOLDER"
            raise DataError(f"{source}: found no folder of {'masks' if images else 'images'}", hint)
        return images, masks

    def _classes(self, files: list[InputFile]) -> MaskClasses:
        """Read the label map that `labels` names, or else the input's."""
        if self.labels:
            return read_mask_classes(self.labels)
        for name in _LABEL_MAPS:
            maps = [
                f
                for f in files
                if paths.name(f.name) == name and not _is_unnumbered_labels_file(f.file)
            ]
            if maps:
                first, *others = (read_mask_classes(label_map.file.path) for label_map in maps)
                if any(other != first for other in others):
                    shown = first_few(label_map.where() for label_map in maps)
                    raise DataError(f"{shown} differ", "choose one with reader.labels=FILE")
                return first
        return MaskClasses({}, {})


def _image_of(id: str, origin: InputFile, by_id: FilesById) -> InputFile | DataError:
    """Return the image with an id from the list `origin`. With no id, `origin` is the image."""
    try:
        return (by_id.get(id) or DataError(f"there is no image {id}")) if id else origin
    except DataError as error:
        return error


def _images_in(folder: str | None) -> list[InputFile]:
    if not folder:
        return []
    with error_context("reader"):
        source = Input(folder)
    return [file for file in input_files.files_in(source) if file.is_image()]


def _note_shared_and_unused_masks(
    source: Input, pairs: list[_Pair], expected: list[InputFile]
) -> None:
    """Warn of masks that several images share, and of `expected` masks that no image uses."""
    uses = Counter(mask for _, mask in {(pair.image, pair.mask) for pair in pairs})
    if shared := sorted(mask.name for mask, times in uses.items() if times > 1):
        warn_or_stop(f"several images were given one mask: {first_few(shared, 3)}")
    # The engine reports unused files below the input.
    unused = {mask for mask in expected if mask not in uses}
    if outside := [m for m in unused if not source.holds_whole(paths.parent(m.file.path))]:
        note(f"{count(len(outside), 'mask')} with no image skipped")


def _check_class_folders(pairs: list[_Pair], roles: FolderRoles) -> None:
    """Warn if classes would be lost, as in COVID/images/COVID-1.png and Normal/images/..."""
    groups = set()
    for image, mask, _ in pairs:
        is_beside = paths.parent(image.name) == paths.parent(mask.name)
        group = paths.name(roles.of(image).root or (paths.parent(image.name) if is_beside else ""))
        if not group or re.search(r"\d", group) or not paths.name(image.name).startswith(group):
            return
        groups.add(group)
    if len(groups) > 1 and not any(map(paths.split_in, groups)):
        warn_or_stop(
            f"{first_few(sorted(groups), 3)} may be classes, which the records would not have"
        )


def _check_rival_masks(pairs: list[_Pair], unpaired: list[InputFile]) -> None:
    """Warn if the images that have no mask look like masks themselves."""
    if pairs and look_like_masks(unpaired) and not look_like_masks([p.image for p in pairs]):
        warn_or_stop(
            f"{pairs[0].mask.name} would be a mask, but {unpaired[0].name} looks like one too "
            "(reader.images, reader.masks and reader.ending say which are meant)"
        )


def _check_merged_roots(pairs: list[_Pair], roles: FolderRoles) -> None:
    """Warn if a single split is made of a few datasets, each with its own images and masks."""
    roots = {roles.of(pair.image).root for pair in pairs}
    # Numbered folders are parts or patients, and many folders are scenes.
    kinds = {re.sub(r"\d+", "", root) for root in roots}
    is_unsplit = not any(roles.of(pair.image).split for pair in pairs)
    if is_unsplit and 1 < len(kinds) == len(roots) <= _MOST_SPLITS:
        warn_or_stop(
            f"{first_few(sorted(roots))} may be splits, but all would be in {pairs[0].split}"
        )


def _note_lost_folders(images: list[tuple[InputFile, str]]) -> None:
    """Warn of folders that divide a split, if the stems that name the records do not tell them."""
    folders: dict[str, dict[str, str]] = defaultdict(dict)  # a file's name, by split and folder
    for image, split in images:
        folder, _, name = image.name.rpartition("/")
        folders[split][folder] = name
    lost: set[str] = set()
    for names in folders.values():
        shared = set.intersection(*(set(folder.split("/")) for folder in names))
        for folder, name in names.items():
            lost.update(part for part in set(folder.split("/")) - shared if part not in name)
    if len(lost) > 1:
        note(
            f"the records do not say which of the folders {first_few(sorted(lost), 4)} an image is "
            "from; to keep that, draft a recipe with `tfrecipes init`"
        )


def _is_unnumbered_labels_file(file: File) -> bool:
    """Return whether a labels.txt has names without numbers, which may count from 1, 0 or -1."""
    if file.name != "labels.txt":
        return False
    text = evidence.peek(file)
    return bool(text.strip()) and not re.match(r"\W*\d+ *:", text)


def read_mask_classes(path: str) -> MaskClasses:
    """Read class names with their colours or pixel values, or any file that `read_labels` takes."""
    lines = [line for line in read_lines(setting_file("reader.labels", path)) if line[0] != "#"]
    if path.endswith(".csv") and lines and not re.search(r"\d", lines[0]):
        del lines[0]  # the header
    for pattern in _COLOUR_LINES:
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        if lines and len(matches) == len(lines):
            colours: dict[int, int] = {}
            for number, match in enumerate(matches):
                if match["r"]:
                    colour = int(match["r"]) << 16 | int(match["g"]) << 8 | int(match["b"])
                    colours[colour] = _AMBIGUOUS if colour in colours else number
            names = dict(enumerate(m["name"].strip() for m in matches))
            if colours.get(_VOC_BORDER_COLOUR) == (last := len(names) - 1) > 0 and (
                names[last] == "ignored"  # how CVAT lists VOC's border, which is no class
            ):
                del names[last], colours[_VOC_BORDER_COLOUR]
            return MaskClasses(names, colours)
    matches = [match for line in lines if (match := _VALUE_LINE.fullmatch(line))]
    if lines and len(matches) == len(lines):
        return MaskClasses({int(match[1]): match[2] for match in matches}, {})
    return MaskClasses(read_labels(path), {})


def read_mask(
    image: Image, mask_file: InputFile, colours: Mapping[int, int], binary: bool
) -> tuple[Image, Image]:
    """Return an image, upright if its mask is, and its mask of class numbers of the same size."""
    with error_context(f"its mask {mask_file.where()}"):
        if paths.suffix(mask_file.name) == ".npy":
            raise DataError(
                "a mask must be an image file",
                "remove it from reader.masks, to store it as a further image",
            )
        stored = Image.from_bytes(mask_file.read(), mask=True).upright()
        mask = to_class_numbers(stored, colours, binary)
    if mask.size == image.upright().size:
        image = image.upright()
    if mask.size != image.size:
        (mask_height, mask_width), (height, width) = mask.size, image.size
        raise DataError(
            f"its mask is {mask_width}×{mask_height}, but it is {width}×{height}",
            "width and height look swapped" if mask.size == (width, height) else "",
        )
    return image, mask


def to_class_numbers(mask: Image, colours: Mapping[int, int], binary: bool) -> Image:
    """Return a mask as one channel of class numbers.

    Args:
        mask: The mask as it is stored: grey, palette or colour.
        colours: The class of each 0xRRGGBB, if the label map gives colours.
        binary: Whether to store 0 for black and 1 for all else.

    Raises:
        DataError: The mask has a colour that belongs to no class, or to several.
    """
    if binary:
        pixels = mask.pixels()[..., : 3 if mask.channels > 2 else 1].max(axis=2)
        is_object = pixels > (127 if mask.format == "jpeg" else 0)
        if mask.format != "jpeg" and _has_soft_edges(pixels):
            note("a mask has soft edges, and its objects grew: reader.binary stores any grey as 1")
        return Image.from_array(is_object.astype(np.uint8), mask=True)
    if mask.format == "jpeg":
        note(
            "a mask is a JPEG, whose compression has added values that are not classes; "
            "if the masks are black and white, add reader.binary=true"
        )
    if mask.header.quirk == "1-bit":  # decoders would read its 1 as 255
        return Image.from_array(np.minimum(mask.pixels(), 1), mask=True)
    pixels = mask.pixels()
    is_grey = mask.channels < 3 or not (pixels[..., :3] != pixels[..., :1]).any()
    if colours and (classes := _look_up_colours(mask, pixels, colours, is_grey)) is not None:
        unchanged = mask.channels == 1 and np.array_equal(classes, pixels[..., 0])
        return mask if unchanged else Image.from_array(classes, mask=True)
    if not is_grey:
        raise DataError("it is in colour", "give each colour's class with reader.labels=FILE")
    grey = pixels[..., 0]
    if mask.header.quirk != "palette" and grey.max() == _IGNORE_LABEL:
        if not _is_between_black_and_white(grey).any():
            note(
                "a mask holds only 0 and 255, and DeepLab ignores 255; if white is the object and "
                "no mask has greys, add reader.binary=true, which stores all but black as 1"
            )
        elif mask.format != "jpeg" and _has_soft_edges(grey):
            note(
                "a mask has soft edges, whose greys are stored as they are; "
                "reader.binary would store any grey as 1, and so grow the objects"
            )
    return mask if mask.channels == 1 else Image.from_array(pixels[..., :1], mask=True)


def _is_between_black_and_white(grey: Pixels) -> Pixels:
    return (grey > 0) & (grey < _IGNORE_LABEL)


def _has_soft_edges(grey: Pixels) -> bool:
    """Return whether a mask's greys are thin bands beside white. Classes would fill regions."""
    inner = grey[1:, 1:]
    is_between = _is_between_black_and_white(inner)
    greys = np.count_nonzero(is_between)
    if not 0 < 2 * greys < inner.size or grey.max() != _IGNORE_LABEL:
        return False
    is_filled = is_between & (inner == grey[:-1, 1:]) & (inner == grey[1:, :-1])
    return bool(2 * np.count_nonzero(is_filled) < greys)


def _look_up_colours(
    mask: Image, pixels: Pixels, colours: Mapping[int, int], is_grey: bool
) -> Pixels | None:
    """Return the class of each pixel's colour, or None if the mask holds class numbers already."""
    if mask.header.quirk == "palette":
        pixels = Image.from_bytes(mask.source).upright().pixels()
    elif mask.channels == 1 and pixels.max() <= max(colours.values()):
        return None
    weights = (0x10000, 0x100, 1) if pixels.shape[2] > 2 else (0x10101,)
    packed = sum(pixels[..., i].astype(np.int64) * weight for i, weight in enumerate(weights))
    present, positions = np.unique(packed, return_inverse=True)
    classes = {_VOC_BORDER_COLOUR: _IGNORE_LABEL, **colours}
    for colour in present.tolist():
        if classes.get(colour, _AMBIGUOUS) == _AMBIGUOUS:
            if is_grey:
                return None
            owners = "several classes have" if colour in classes else "no class has"
            raise DataError(
                f"{owners} its colour {colour >> 16},{colour >> 8 & 255},{colour & 255}",
                "fix the label map, or the mask",
            )
    dtype = np.uint8 if max(colours.values()) < 256 else np.uint16
    numbers = np.array([classes[colour] for colour in present.tolist()]).astype(dtype)
    return np.asarray(numbers[positions].reshape(pixels.shape[:2]))
