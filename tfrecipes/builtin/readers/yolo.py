"""Reads YOLO datasets, where each image has a label file with a row for each object."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, first_few
from tfrecipes.builtin.readers.common import evidence, input_files
from tfrecipes.builtin.readers.common.annotations import (
    OUTLINES_LEFT_OUT,
    AnnotatedImage,
    Annotation,
    Shape,
    all_shapes,
    read_annotated,
    require_pycocotools,
    to_items,
)
from tfrecipes.builtin.readers.common.finder import file_at
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import (
    WithDemo,
    failed_item,
    folder_split,
    refuse_archive,
)
from tfrecipes.builtin.readers.common.mask_pairing import folder_roles, has_mask_folder
from tfrecipes.builtin.readers.common.matcher import NameMatcher
from tfrecipes.builtin.readers.common.sidecars import (
    original_images,
    read_each,
    with_unannotated_splits,
)
from tfrecipes.builtin.readers.common.unannotated import report_unannotated
from tfrecipes.builtin.readers.yolo_config import (
    CLASS_FILES,
    MAX_CLASSES,
    Skeleton,
    YoloConfig,
    read_config,
)
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.boxes import bounding_box, box_to_corners
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.ignore import is_ignored
from tfrecipes.storage.input import Input, is_clutter
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import store_for
from tfrecipes.storage.text import decode_text, read_lines


class _Example(NamedTuple):
    """An image's key, split and file, with its label file."""

    key: str
    split: str
    path: str
    file: File | None  # None: a list has the path, but there is no such image
    label_file: File | None


@dataclass(frozen=True)
class Yolo(WithDemo):
    """YOLO boxes, outlines or poses. Class 0 becomes label 1, since 0 means background."""

    images: str | None = None
    """The dataset's root, in place of the YAML's `path`."""
    labels: str | None = None
    """A file that names the classes, one a line from 0. Unset: the YAML's, or classes.txt."""
    masks: bool = False
    """Also store a PNG mask of each object, from its outline. Needs the extra `coco`."""

    demo_set: ClassVar = "yolo"

    def __post_init__(self) -> None:
        if self.masks:
            require_pycocotools()

    @staticmethod
    def detect(source: Input) -> bool:
        """Return whether the input has a YOLO YAML, or label files and no other annotations."""
        if evidence.yolo_yamls(source):
            return True
        return bool(evidence.darknet_files(source) or evidence.has_yolo_labels(source)) and not (
            evidence.has_self_describing_annotations(source)
            or evidence.has_labelme(source)
            or has_mask_folder(source)
        )

    def scan(self, source: Input) -> Listing:
        """List the images of each split. One whose label file is absent or empty has no boxes."""
        refuse_archive(source)
        config, index = read_config(source, self.images, self.labels), _FileIndex(source)
        root = paths.absolute(self.images) if self.images else source.root
        examples = [] if config.splits else _list_whole_input(source, index)
        for split, path in config.splits:
            examples += _list_split(path, split, root, source, index)
        _report_label_files(examples)
        images = with_unannotated_splits(source, list(self._annotate(examples, config, root)))
        names = config.names
        if names is None:
            classes = max((shape.label for shape in all_shapes(images)), default=0)
            names = {number: str(number) for number in range(classes)}
        return Listing(to_items(images), {number + 1: name for number, name in names.items()})

    def read(self, item: Item) -> Sample:
        """Return an image with its objects."""
        return read_annotated(item, {}, masks=self.masks, relative=True)

    def _annotate(
        self, examples: list[_Example], config: YoloConfig, root: str
    ) -> Iterator[AnnotatedImage | Item]:
        """Yield each image with the shapes of its label file, or a failed item."""
        contents = read_each(example.label_file for example in examples if example.label_file)
        for key, split, path, file, label_file in examples:
            data = next(contents) if label_file else b""
            try:
                if file is None:
                    raise DataError("no such file", "if it is elsewhere, give reader.images=ROOT")
                if isinstance(data, DataError):
                    raise data
                shapes = _parse_labels(data, label_file, config, self.masks) if label_file else ()
            except DataError as error:
                yield failed_item(key, file or File(path, 0, 0), split, error)
                continue
            name = paths.name(path)
            long_id = path.removeprefix(f"{root}/") if paths.is_within(path, root) else key
            annotation = Annotation(name, name, None, shapes)
            yield AnnotatedImage(InputFile(key, file), split, annotation, long_id)


class _FileIndex:
    """Looks up files by path. Remote ones come from folder listings, not from a request each."""

    def __init__(self, source: Input) -> None:
        self._listed_folders: set[str] = set()
        self._files: dict[str, File] = {}
        self._texts: dict[str, list[str]] = defaultdict(list)  # by folder
        self._folders: set[str] = set()
        self._ask_is_folder = cache(lambda path: store_for(path).is_folder(path))
        if paths.is_url(source.root):
            self._add(source.folders, source.files)

    def prefetch(self, wanted: Iterable[str]) -> None:
        """List the remote folders of these paths, in one walk if they have a common parent."""
        folders = {paths.parent(path) for path in wanted if paths.is_url(path)}
        unlisted = {folder for folder in folders if not self._is_listed(folder)}
        if not unlisted:
            return
        common = min(unlisted)
        while common and not all(paths.is_within(folder, common) for folder in unlisted):
            common = paths.parent(common)
        to_walk = [common] if "://" in common else unlisted
        for folder in to_walk:
            self._add([folder], (File(*row) for row in store_for(folder).walk(folder, is_clutter)))

    def get(self, path: str) -> File | None:
        """Return the file at `path`, or None."""
        if is_ignored(path):
            return None
        if self._is_listed(paths.parent(path)):
            return self._files.get(path)
        return file_at(path) if store_for(path).exists(path) else None

    def texts_in(self, folder: str) -> list[str]:
        """Return the paths of the .txt files directly in a folder, which need not exist."""
        if self._is_listed(folder):
            return self._texts.get(folder, [])
        names = store_for(folder).sizes(folder) if self.is_folder(folder) else ()
        return [f"{folder}/{name}" for name in sorted(names) if paths.suffix(name) == ".txt"]

    def is_folder(self, path: str) -> bool:
        return path in self._folders if self._is_listed(path) else self._ask_is_folder(path)

    def in_labels_folder(self, path: str) -> str:
        """Return `path` with its last `images` folder replaced by `labels`, if that exists."""
        for folder in ("/images/", "/JPEGImages/"):  # Darknet knows both
            before, separator, after = path.rpartition(folder)
            if separator and self.is_folder(f"{before}/labels"):
                return f"{before}/labels/{after}"
        return path

    def _add(self, folders: Iterable[str], files: Iterable[File]) -> None:
        self._listed_folders.update(folders)
        for file in files:
            self._files[file.path] = file
            folder = paths.parent(file.path)
            if paths.suffix(file.path) == ".txt":
                self._texts[folder].append(file.path)
            while folder and folder not in self._folders:
                self._folders.add(folder)
                folder = paths.parent(folder)

    def _is_listed(self, folder: str) -> bool:
        while self._listed_folders and "://" in folder:
            if folder in self._listed_folders:
                return True
            folder = paths.parent(folder)
        return False


def _list_split(
    location: str, split: str, root: str, source: Input, index: _FileIndex
) -> list[_Example]:
    """Return the images at `location`, which is a folder or a list of paths."""
    images: list[tuple[str, str, File | None]]  # the name, path and file of each
    if index.is_folder(location):
        files = input_files.files_in(Input(location))
        images = [(file.name, file.file.path, file.file) for file in files if file.is_image()]
    else:
        listed = [p for p in _read_image_list(location, root, index) if not is_ignored(p)]
        index.prefetch(listed)
        images = [(paths.name(path), path, index.get(path)) for path in listed]
    label_files = _find_label_files([path for _, path, _ in images], index)
    folder = index.in_labels_folder(f"{location}/").rstrip("/")
    # The engine reports unused files below the input.
    if index.is_folder(folder) and not source.holds_whole(folder):
        texts = evidence.files_with_suffix(Input(folder), ".txt")
        if unused := {file for file in texts if file.name not in CLASS_FILES} - set(label_files):
            note(f"{paths.shown(folder)}: {count(len(unused), 'label file')} with no image skipped")
    return [
        _Example(f"{split}/{name}", split, path, file, label_file)
        for (name, path, file), label_file in zip(images, label_files, strict=True)
    ]


def _report_label_files(examples: list[_Example]) -> None:
    """Warn of images without a label file, and of label files that several images share."""
    without = [(e.key, e.split) for e in examples if e.file and not e.label_file]
    report_unannotated(without, {e.split for e in examples if e.label_file}, "label file")
    uses = Counter(file.path for _, file in {(e.path, e.label_file) for e in examples} if file)
    if shared := sorted(paths.shown(path) for path, times in uses.items() if times > 1):
        note(f"several images were given one label file: {first_few(shared, 3)}")


def _read_image_list(list_path: str, root: str, index: _FileIndex) -> list[str]:
    """Return the image paths in a list file, rebased if the dataset has been moved."""
    lines = [line.replace("\\", "/") for line in read_lines(File.at(list_path))]
    folders = list(dict.fromkeys(map(paths.parent, lines)))
    prefix = folders[0].split("/") if folders else []
    for parts in (folder.split("/") for folder in folders):
        while prefix != parts[: len(prefix)]:
            prefix.pop()
    bases = list(dict.fromkeys([paths.parent(list_path), root]))
    # Only folders that all lines share are dropped, so north/1.jpg never becomes south/1.jpg.
    moves = [(base, dropped) for dropped in range(len(prefix) + 1) for base in bases]

    def moved(line: str, base: str, dropped: int) -> str:
        return paths.join(base, "/".join(line.split("/")[dropped:]))

    # Not `sample_evenly`: these lines choose the folder, and so the images of a released output.
    probes = lines[:: max(1, len(lines) // 4)]
    working = (move for move in moves if any(index.get(moved(line, *move)) for line in probes))
    move = next(working, moves[0])
    return [moved(line, *move) for line in lines]


def _list_whole_input(source: Input, index: _FileIndex) -> list[_Example]:
    """Return all images with their label files, for a dataset whose config names no splits."""
    files = list(input_files.files_in(source))
    texts = [file for file in files if paths.suffix(file.name) == ".txt"]
    images = original_images(files, texts, folder_roles(source))
    label_files = _find_label_files([image.file.path for image in images], index)
    if not any(label_files):
        raise DataError(
            f"{source}: holds no dataset YAML, and no image with a label file",
            "a.jpg needs a.txt beside it, and images/a.jpg needs labels/a.txt",
        )
    pairs = list(zip(images, label_files, strict=True))
    labelled_folders = {paths.parent(image.name) for image, label_file in pairs if label_file}
    examples = []
    for image, label_file in pairs:
        folder = paths.parent(image.name)
        # Another folder without any label file may hold copies, which would count as background.
        if folder in labelled_folders or paths.split_in(folder) or "/images/" in f"/{folder}/":
            split = folder_split(source, image.name)
            examples.append(_Example(image.name, split, image.file.path, image.file, label_file))
    return examples


def _find_label_files(images: list[str], index: _FileIndex) -> list[File | None]:
    """Return each image's label file: under `labels` or, if none is there, beside the image."""
    for places in (list(map(index.in_labels_folder, images)), images):
        index.prefetch(places)
        folders = list(map(paths.parent, places))
        texts = (path for folder in dict.fromkeys(folders) for path in index.texts_in(folder))
        matcher = NameMatcher((paths.parent(path), paths.stem(path), path) for path in texts)
        matches = matcher.match_each(list(zip(folders, map(paths.name, images), strict=True)))
        if any(matches):
            return [index.get(path) if path else None for path in matches]
    return [None] * len(images)


def _parse_labels(data: bytes, file: File, config: YoloConfig, masks: bool) -> tuple[Shape, ...]:
    """Parse the content of a label file. Raises `DataError`, with the line, for a bad row."""
    shapes = []
    for number, line in enumerate(decode_text(data).splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                shapes.append(_parse_row(line, config, masks))
            except DataError as error:
                message = f"{paths.shown(file.path)}: line {number} {error.message}"
                raise DataError(message, error.hint) from None
    return tuple(shapes)


def _parse_row(line: str, config: YoloConfig, masks: bool) -> Shape:
    """Parse a class number followed by a box, an outline, or a box with keypoints."""
    try:
        # Five numbers or more that commas separate, or else commas are decimal ones.
        has_columns = line.count(",") >= 4 and all(len(c.split()) == 1 for c in line.split(","))
        first, *values = map(float, line.replace(",", " " if has_columns else ".").split())
    except ValueError:
        raise DataError(f"is not a row of numbers: {line[:60]}") from None
    number = int(first) if first.is_integer() else -1
    if number not in (range(MAX_CLASSES) if config.names is None else config.names):
        raise DataError(f"has the class {first:g}, which is not among the classes")
    skeleton = config.skeleton or _infer_skeleton(values[4:])
    keypoints = _parse_keypoints(values[4:], skeleton) if skeleton and len(values) > 5 else ()
    is_outline = len(values) >= 6 and len(values) % 2 == 0 and not skeleton
    if is_outline:
        box = bounding_box(values)
        if not masks:
            note(OUTLINES_LEFT_OUT)
    elif len(values) in (4, 5) or keypoints:
        box = box_to_corners(values[:4], "cxcywh")
        if len(values) == 5:
            note("a sixth number in a row, such as a confidence, was left out")
    else:
        raise DataError("is neither a box nor an outline", "for keypoints, state kpt_shape")
    if max(box) > 2:
        raise DataError("is in pixels, but YOLO's coordinates run from 0 to 1")
    return Shape(
        str(number) if config.names is None else config.names[number],
        box,
        number + 1,
        outline=[values] if is_outline and masks else None,
        keypoints=keypoints,
        keypoint_names=skeleton.names.get(number, ()) if skeleton else (),
    )


def _infer_skeleton(values: list[float]) -> Skeleton | None:
    """Return a skeleton if the numbers after a box can only be (x, y, visibility) keypoints.

    An outline never has a coordinate of 2, nor an odd count of numbers.
    """
    flags = set(values[2::3])
    if values and len(values) % 3 == 0 and flags <= {0, 1, 2} and (2 in flags or len(values) % 2):
        return Skeleton(len(values) // 3, 3, {})
    return None


def _parse_keypoints(values: list[float], skeleton: Skeleton) -> tuple[float, ...]:
    """Return the x, y and visibility of each point, from the numbers after a box."""
    expected = skeleton.points * skeleton.values_per_point
    if len(values) not in (expected, expected + 1):  # a prediction ends with its confidence
        raise DataError(
            f"has {len(values)} numbers after its box, but kpt_shape calls for {expected}"
        )
    if skeleton.values_per_point == 3:
        return tuple(values[:expected])
    points = zip(values[:expected:2], values[1:expected:2], strict=True)
    return tuple(v for x, y in points for v in (x, y, 2 if min(x, y) >= 0 and (x or y) else 0))
