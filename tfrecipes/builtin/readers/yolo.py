"""The rows of a YOLO label file: boxes, outlines or poses."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count
from tfrecipes.builtin.readers.common import entries, evidence, sidecars
from tfrecipes.builtin.readers.common.annotations import (
    OUTLINES_LEFT_OUT,
    Annotated,
    Found,
    Shape,
    as_items,
    box_around,
    read_annotated,
    require_pycocotools,
)
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.evidence import ending_in
from tfrecipes.builtin.readers.common.listing import WithDemo, failed, folder_split, refuse_archive
from tfrecipes.builtin.readers.common.mask_pairing import has_masks
from tfrecipes.builtin.readers.yolo_config import (
    MOST_CLASSES,
    NAME_FILES,
    Description,
    Files,
    Pose,
    describe,
    listed_images,
)
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import decode_text, read_lines


class _Image(NamedTuple):
    key: str
    split: str
    path: str
    file: File | None
    label: File | None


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
        if evidence.yolo_yamls(source):
            return True
        return bool(evidence.darknet_files(source) or evidence.has_yolo_rows(source)) and not (
            evidence.is_described(source) or evidence.has_labelme(source) or has_masks(source)
        )

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        description, files = describe(source, self.images, self.labels), Files(source)
        root = paths.absolute(self.images) if self.images else source.root
        images: list[_Image] = []
        for split, place in description.places:
            images += _images_of(place, split, root, source, files)
        if not description.places:
            images = _all_images(source, files)
        found = list(self._annotated(images, description, root))
        names = description.names
        if names is None:
            shapes = (s for one in found if isinstance(one, Found) for s in one.annotated.shapes)
            names = {n: str(n) for n in range(max((shape.label for shape in shapes), default=0))}
        return Listing(as_items(found), {number + 1: name for number, name in names.items()})

    def _annotated(
        self, images: list[_Image], description: Description, root: str
    ) -> Iterator[Found | Item]:
        contents = sidecars.parse(image.label for image in images if image.label)
        for key, split, path, file, label in images:
            data = next(contents) if label else b""
            try:
                if file is None:
                    raise DataError("no such file", "if it is elsewhere, give reader.images=ROOT")
                if isinstance(data, DataError):
                    raise data
                shapes: tuple[Shape, ...] = ()
                if label:
                    _, names, pose = description
                    where = paths.shown(label.path)
                    shapes = parse_rows(decode_text(data), where, names, pose, self.masks)
            except DataError as error:
                yield failed(key, file or File(path, 0, 0), split, error)
                continue
            name = paths.name(path)
            full_id = path.removeprefix(f"{root}/") if paths.is_within(path, root) else key
            yield Found(Entry(key, file), split, Annotated(name, name, None, shapes), full_id)

    def read(self, item: Item) -> Sample:
        return read_annotated(item, {}, masks=self.masks, relative=True)


def _images_of(place: str, split: str, root: str, source: Input, files: Files) -> list[_Image]:
    """Of a folder, or of a list of images."""
    found: list[tuple[str, str, File | None]]
    if files.is_folder(place):
        inside = (entry for entry in entries.plain_entries(Input(place)) if entry.is_image())
        found = [(entry.name, entry.file.path, entry.file) for entry in inside]
    else:
        listed = listed_images(place, read_lines(File.at(place)), root, files)
        files.expect(listed)
        found = [(paths.name(path), path, files.get(path)) for path in listed]
    labels = _labels_for([path for _, path, _ in found], files)
    if not any(labels) and split != "test":
        note(f"no image in {paths.shown(place)} has a label file, so none has boxes")
    folder = files.label_path(f"{place}/").rstrip("/")
    if files.is_folder(folder) and not source.holds_whole(folder):  # the job names the input's own
        texts = {f for f in ending_in(Input(folder), ".txt") if f.name not in NAME_FILES}
        if spare := len(texts.difference(labels)):
            note(f"{paths.shown(folder)}: {count(spare, 'label file')} with no image passed over")
    return [
        _Image(f"{split}/{name}", split, path, file, label)
        for (name, path, file), label in zip(found, labels, strict=True)
    ]


def _all_images(source: Input, files: Files) -> list[_Image]:
    everything = list(entries.plain_entries(source))
    texts = [entry for entry in everything if paths.suffix(entry.name) == ".txt"]
    images = sidecars.photos_among(everything, texts)
    labels = _labels_for([image.file.path for image in images], files)
    if not any(labels):
        raise DataError(
            f"{source}: holds no dataset YAML, and no image with a label file",
            "a.jpg needs a.txt beside it, and images/a.jpg needs labels/a.txt",
        )
    # A folder without one label file may hold copies, and those would be taken to show nothing.
    labelled = {paths.parent(i.name) for i, label in zip(images, labels, strict=True) if label}
    kept = (
        (image, label)
        for image, label in zip(images, labels, strict=True)
        if (folder := paths.parent(image.name)) in labelled
        or paths.split_in(folder)
        or "/images/" in f"/{folder}/"
    )
    return [
        _Image(image.name, folder_split(source, image.name), image.file.path, image.file, label)
        for image, label in kept
    ]


def _labels_for(images: list[str], files: Files) -> list[File | None]:
    beside = [path.removesuffix(paths.name(path)) + paths.stem(path) + ".txt" for path in images]
    wanted = list(map(files.label_path, beside))
    files.expect(wanted)
    found = list(map(files.get, wanted))
    return found if any(found) or wanted == beside else list(map(files.get, beside))


def parse_rows(
    text: str, where: str, names: Mapping[int, str] | None, pose: Pose | None, masks: bool
) -> tuple[Shape, ...]:
    shapes = []
    for line_number, line in enumerate(text.splitlines(), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            try:
                shapes.append(_shape(line, names, pose, masks))
            except DataError as error:
                raise DataError(
                    f"{where}: line {line_number} {error.message}", error.hint
                ) from None
    return tuple(shapes)


def _shape(line: str, names: Mapping[int, str] | None, pose: Pose | None, masks: bool) -> Shape:
    try:
        first, *values = map(float, line.replace(",", ".").split())
    except ValueError:
        raise DataError(f"is not a row of numbers: {line[:60]}") from None
    number = int(first) if first.is_integer() else -1
    if number not in (range(MOST_CLASSES) if names is None else names):
        raise DataError(f"has the class {first:g}, which is not among the classes")
    pose = pose or _evident_pose(values[4:])
    keypoints = _keypoints(values[4:], pose) if pose and len(values) > 5 else ()
    is_outline = len(values) >= 6 and len(values) % 2 == 0 and not pose
    if is_outline:
        box = box_around(values)
        if not masks:
            note(OUTLINES_LEFT_OUT)
    elif len(values) in (4, 5) or keypoints:
        x, y, width, height = values[:4]
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        if len(values) == 5:
            note("a sixth number in a row, such as a confidence, was left out")
    else:
        raise DataError("is neither a box nor an outline", "for keypoints, state kpt_shape")
    if max(box) > 2:
        raise DataError("is in pixels, but YOLO's coordinates run from 0 to 1")
    return Shape(
        str(number) if names is None else names[number],
        box,
        number + 1,
        outline=[values] if is_outline and masks else None,
        keypoints=keypoints,
        keypoint_names=pose.names.get(number, ()) if pose else (),
    )


def _evident_pose(rest: list[float]) -> Pose | None:
    """No outline has a 2 in it, nor an odd count of numbers."""
    flags = set(rest[2::3])
    if rest and len(rest) % 3 == 0 and flags <= {0, 1, 2} and (2 in flags or len(rest) % 2):
        return Pose(len(rest) // 3, 3, {})
    return None


def _keypoints(rest: list[float], pose: Pose) -> tuple[float, ...]:
    expected = pose.points * pose.values
    if len(rest) not in (expected, expected + 1):  # a prediction ends with its confidence
        raise DataError(
            f"has {len(rest)} numbers after its box, but kpt_shape calls for {expected}"
        )
    if pose.values == 3:
        return tuple(rest[:expected])
    pairs = zip(rest[:expected:2], rest[1:expected:2], strict=True)
    return tuple(v for x, y in pairs for v in (x, y, 2 if min(x, y) >= 0 and (x or y) else 0))
