"""Defines `Sample`, which flows from a reader, through transforms, to a schema."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes, to_text
from tfrecipes.imaging.formats import TURNS, Pixels, Size
from tfrecipes.imaging.geometry import FILTERS, GeometryOp, Scale, Turn, Window
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects, moved_points
from tfrecipes.model.records.features import Bytes, Ints
from tfrecipes.model.records.keys import LABEL_KEYS

Sizes = tuple[Size, Size]  # of a record's main image, and of a further one

# Standard label keys that stay in `features` if an image has several labels or unparsed boxes.
_LABEL_LISTS = {"image/class/label", "image/object/class/label", "image/object/bbox/label"}


@dataclass(eq=False)
class Origin:
    """The base of a built-in schema's `Sample.origin`: the source record's images, by key."""

    images: Mapping[str, Sequence[Image]]  # by key, the main one first

    def images_in(self, sample: "Sample") -> Mapping[str, Sequence[Image]]:
        """Return the images by key as they are in `sample`, once transforms have changed it."""
        raise NotImplementedError

    def needs_no_correction(self) -> bool:
        """Return whether writing the unchanged sample would give the record's own features."""
        return False


@dataclass(eq=False)
class Sample:
    """An image with its annotations. Its methods return a new sample, and decode nothing.

    Attributes:
        image: The main image.
        name: Usually the name of its file.
        label: The number of its class.
        text: The name of its class.
        features: Further values by key, which go into the record as they are: numbers, strings,
            bytes, or lists of one of them.
        objects: Its boxes, with all that belongs to each.
        masks: Masks of the whole image, by name.
        points: Arrays of [points, 2] by name: x and y, from 0 to 1.
        more_objects: Further sets of boxes, by name.
        others: The record's other images, by name. One that `is_aligned` follows this image's
            geometry. The rest pass through the transforms alone, with the same random draws.
        origin: Any state that a schema's `read` passes to its `write`.
        is_moved: Whether it has been resized, cropped or turned.
        is_aligned: For one of `others`, whether it shows the same scene as the main image. It then
            keeps its size ratio, and shares every crop and turn.
        label_keys: If the label is not one class, the keys of `features` that hold it. They are
            those of the numbers and names of several classes, or that of a regression target.

    Raises:
        TypeError: `image` is no `Image`, or `label` is no integer.
    """

    image: Image
    name: str | None = None
    label: int | None = None
    text: str | None = None
    features: Mapping[str, Any] = field(default_factory=dict)
    objects: Objects | None = None
    masks: Mapping[str, Image] = field(default_factory=dict)
    points: Mapping[str, Pixels] = field(default_factory=dict)
    more_objects: Mapping[str, Objects] = field(default_factory=dict)
    others: Mapping[str, "Sample"] = field(default_factory=dict)
    origin: Any = None
    is_moved: bool = False
    is_aligned: bool = False
    label_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.image, Image):
            raise TypeError("a Sample needs an Image: use Image.from_bytes or Image.from_array")
        if not (self.label is None or isinstance(self.label, (int, Integral))):
            raise TypeError(f"a label is a whole number, not {self.label!r}: names go in text")

    @property
    def labels(self) -> tuple[int, ...]:
        """The numbers of all the image's classes, whether it has none, one or several."""
        numbers = [self.label] if self.label is not None else label_list(self) or ()
        return tuple(int(number) for number in numbers if number >= 0)

    def with_labels(self, labels: Iterable[int], texts: Iterable[str] | None = None) -> "Sample":
        """Return a copy with any number of classes, which are stored as lists.

        Args:
            labels: The class numbers. They take the place of `label`.
            texts: The name of each. Without them, no names are stored.

        Raises:
            ValueError: There are not as many names as numbers.
        """
        old_keys = () if label_list(self) is None else self.label_keys
        label_key, text_key = *old_keys, *LABEL_KEYS[len(old_keys) :]
        lists: dict[str, Any] = {label_key: Ints(map(int, labels))}
        if texts is not None:
            lists[text_key] = Bytes(map(to_bytes, texts))
            if len(lists[text_key]) != len(lists[label_key]):
                raise ValueError("with_labels needs one text for each label")
        features = {key: value for key, value in self.features.items() if key not in old_keys}
        return self.replace(label=None, text=None, features=features | lists, label_keys=(*lists,))

    def replace(self, **changes: Any) -> "Sample":
        """Return a copy with some attributes changed.

        Args:
            **changes: New values, by attribute. Annotations do not follow a new `image`.

        Raises:
            TypeError: There is no such attribute, or the image or label has a wrong type.
        """
        for name in changes:
            if name not in self.__dataclass_fields__:
                raise TypeError(f"a Sample has no attribute {name}")
        sample = object.__new__(Sample)  # matching keywords to arguments takes twice as long
        sample.__dict__ = self.__dict__ | changes
        sample.__post_init__()
        return sample

    def with_pixels(self, pixels: Pixels) -> "Sample":
        """Return a copy with new pixels of the same size, so that the annotations stay true.

        Args:
            pixels: An array of [height, width] or [height, width, channels], in RGB order. Its
                number type is the image's, or uint8.

        Raises:
            ValueError: The height or width differs from the image's.
            TypeError: The number type is another one.
        """
        if pixels.shape[:2] != self.image.size:
            raise ValueError("with_pixels keeps the size: change it with resize, crop or turn")
        # Floats have no fixed white, so a dark image would be taken to run from 0 to 1.
        if pixels.dtype.name not in (dtype := self.image.header.dtype, "uint8"):
            raise TypeError(f"with_pixels got {pixels.dtype}: clip it, and add .astype('{dtype}')")
        return self.replace(image=self.image.with_pixels(pixels))

    def resize(self, size: Size, filter: str = "bicubic") -> "Sample":
        """Scale the image and its annotations.

        Args:
            size: The new height and width.
            filter: The resampling filter, as for `resize.filter`. Masks always use nearest.

        Returns:
            The scaled sample, or this one if it has that size already.

        Raises:
            ValueError: A side is under 1, or the filter is unknown.
        """
        if filter not in FILTERS or min(size) < 1:
            raise ValueError(f"cannot resize to {size} with the filter {filter!r}")
        size = int(size[0]), int(size[1])
        return self if size == self.image.size else moved(self, Scale(size, filter))

    def crop(self, top: int, left: int, size: Size, fill: int = 0, mask_fill: int = 0) -> "Sample":
        """Cut a window out of the image and its annotations. What lies past an edge is padded.

        Args:
            top: The window's first row, which may be negative.
            left: Its first column, which may be negative.
            size: Its height and width.
            fill: The value of padding in the image.
            mask_fill: The value of padding in `masks`.

        Returns:
            The cropped sample, or this one if the window is the whole image. Boxes are clipped,
            and objects outside the window are dropped.

        Raises:
            ValueError: A side is under 1.
        """
        if min(size) < 1:
            raise ValueError(f"cannot crop to {size}")
        window = Window((int(top), int(left)), (int(size[0]), int(size[1])), fill, mask_fill)
        is_whole = window.corner == (0, 0) and window.size == self.image.size
        return self if is_whole else moved(self, window)

    def turn(self, orientation: int) -> "Sample":
        """Flip or rotate the image and its annotations.

        Args:
            orientation: An EXIF orientation. 2 mirrors left and right, and 4 top and bottom. 6, 3
                and 8 turn 90, 180 and 270° clockwise, and 5 and 7 mirror along a diagonal.

        Returns:
            The turned sample, or this one for orientation 1.

        Raises:
            ValueError: The orientation is not from 1 to 8.
        """
        if orientation not in TURNS:
            raise ValueError("an orientation is EXIF's, from 1 to 8: 2 mirrors, and 6 turns 90°")
        return self if orientation == 1 else moved(self, Turn(orientation))


def label_list(sample: Sample) -> Ints | None:
    """Return the class numbers of a multi-label sample, or None for any other sample."""
    if not sample.label_keys or sample.label is not None:
        return None
    numbers = sample.features.get(sample.label_keys[0])
    return numbers if type(numbers) is Ints else None


def text_list(sample: Sample) -> list[str] | None:
    """Return the name of each class in `label_list`, or None if the sample does not store them."""
    numbers = label_list(sample)
    if numbers is None or len(sample.label_keys) < 2:
        return None
    texts = sample.features.get(sample.label_keys[1])
    if type(texts) is not Bytes or len(texts) != len(numbers):
        return None
    return list(map(to_text, texts))


def has_constant_ratio(sizes: Sequence[Sizes]) -> bool:
    """Return whether further images keep their size ratio, given their sizes in some records.

    That is so if one ratio for each axis gives every size, to within the rounding of the smaller.
    """

    def bounds(main: int, other: int) -> tuple[float, float]:
        if other <= main:
            return (other - 1) / main, (other + 1) / main
        return other / (main + 1), other / max(main - 1, 0.5)

    def is_constant(axis: int) -> bool:
        lows, highs = zip(*(bounds(main[axis], other[axis]) for main, other in sizes), strict=True)
        return bool(max(lows) < min(highs))

    return bool(sizes) and is_constant(0) and is_constant(1)


def look_aligned(sizes: Sequence[Sizes]) -> bool:
    """Return whether further images show the main one's scene: one ratio gives all their sides.

    Two cameras each have a constant size too, but seldom the same aspect ratio.
    """
    return has_constant_ratio([*sizes, *((main[::-1], other[::-1]) for main, other in sizes)])


def moved(
    sample: Sample, step: GeometryOp, move: Callable[[Objects, Any, Size], Objects] = Objects.moved
) -> Sample:
    """Return the sample with a resize, crop or turn applied to it, and to its aligned images.

    `move` applies a step to a set of objects, given the size of their image.
    """
    size, masks, points, more = sample.image.size, sample.masks, sample.points, sample.more_objects
    return sample.replace(
        others=sample.others
        and {
            k: moved(o, step.for_aligned(size, o.image.size), move) if o.is_aligned else o
            for k, o in sample.others.items()
        },
        image=sample.image.moved(step.for_mask(size, size) if sample.image.is_mask else step),
        is_moved=True,
        objects=None if sample.objects is None else move(sample.objects, step, size),
        masks={k: m.moved(step.for_mask(size, m.size)) for k, m in masks.items()} if masks else {},
        points={k: moved_points(xy, step, size) for k, xy in points.items()} if points else {},
        more_objects={k: move(one, step, size) for k, one in more.items()} if more else {},
    )


def images_of(sample: Sample) -> list[Image]:
    """Return every image and mask of a sample, and of its other images."""
    images = [sample.image]
    if sample.masks:
        images += sample.masks.values()
    if sample.objects is not None:
        images += sample.objects.masks or ()
    for name in sample.more_objects:
        images += sample.more_objects[name].masks or ()
    for name in sample.others:
        images += images_of(sample.others[name])
    return images


def object_sets(sample: Sample, *, of_others: bool) -> list[Objects]:
    """Return a sample's sets of objects, but for empty ones, and its other images' if asked."""
    sets = [objects for objects in (sample.objects, *sample.more_objects.values()) if objects]
    if of_others:
        for other in sample.others.values():
            sets += object_sets(other, of_others=True)
    return sets


def map_images(sample: Sample, change: Callable[[Image], Image]) -> Sample:
    """Return the sample with `change` applied to every image and mask. It must keep their sizes."""

    def change_masks(objects: Objects) -> Objects:
        return (
            replace(objects, masks=list(map(change, objects.masks))) if objects.masks else objects
        )

    masks, more, others = sample.masks, sample.more_objects, sample.others
    return sample.replace(
        image=change(sample.image),
        objects=None if sample.objects is None else change_masks(sample.objects),
        masks={key: change(mask) for key, mask in masks.items()} if masks else {},
        more_objects={key: change_masks(one) for key, one in more.items()} if more else {},
        others={key: map_images(one, change) for key, one in others.items()} if others else {},
    )


def images_by_key(sample: Sample) -> Mapping[str, Sequence[Image]]:
    """Return the images and masks of a sample that was just read, by key, the main one first.

    Where its schema does not say which features they were, they go by their names in the sample.
    """
    if isinstance(sample.origin, Origin):
        return sample.origin.images
    by_key = {"image": [sample.image]} | {name: [mask] for name, mask in sample.masks.items()}
    if sample.objects is not None and sample.objects.masks:
        by_key["objects/mask"] = list(sample.objects.masks)
    return by_key | {name: [other.image] for name, other in sample.others.items()}


def relabelled(sample: Sample, offset: int) -> Sample:
    """Return the sample with `offset` added to its label, and to that of each object."""

    def shifted(label: int) -> int:
        if 0 <= label < -offset:
            note("label_offset made a label negative, which reads as unlabelled")
        return label + offset if label >= 0 else label  # -1 stands for "unlabelled"

    return _map_labels(sample, shifted, {})


def renumbered(
    sample: Sample, numbers: Mapping[int, int], names: Mapping[int, str] | None = None
) -> Sample:
    """Return the sample with its labels mapped by `{old: new}`. Other labels are unchanged.

    `names` are by the new numbers. They replace the class text of whatever has one.
    """
    return _map_labels(sample, lambda label: numbers.get(label, label), names or {})


def _map_labels(sample: Sample, new: Callable[[int], int], names: Mapping[int, str]) -> Sample:
    label = None if sample.label is None else new(sample.label)
    lists = _LABEL_LISTS | {"label"} if label is None else _LABEL_LISTS
    if (numbers := label_list(sample)) is not None:
        texts = text_list(sample)
        # Classes that have been merged are listed once.
        by_number = dict(zip(map(new, numbers), texts or [""] * len(numbers), strict=True))
        renamed = None if texts is None else [names.get(n, text) for n, text in by_number.items()]
        sample, lists = sample.with_labels(by_number, renamed), lists - {*sample.label_keys}
    return sample.replace(
        label=label,
        features={
            key: Ints(map(new, value)) if key in lists and type(value) is Ints else value
            for key, value in sample.features.items()
        },
        text=sample.text if sample.text is None or label is None else names.get(label, sample.text),
        objects=None if sample.objects is None else sample.objects.with_labels(new, names),
        more_objects={k: more.with_labels(new, names) for k, more in sample.more_objects.items()},
        others={key: _map_labels(other, new, names) for key, other in sample.others.items()},
    )


# The key of the item that is being converted: SHARD#NUMBER, for a record.
current_key: ContextVar[str] = ContextVar("key", default="")


def name_of(sample: Sample) -> str:
    """Return a sample's name for reports: its file name, or else the key of its item."""
    return sample.name or current_key.get()
