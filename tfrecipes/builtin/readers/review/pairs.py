"""Finds samples that are really masks or other versions of other samples.

An image's partner is another whose name has the same numbers. Class folders often have partners
by chance, so the pixels decide. Only a few images are opened, however large the input is.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.builtin.readers.common.input_files import read_item
from tfrecipes.builtin.readers.common.plausibility import preview_pixels
from tfrecipes.imaging.flatness import is_mask_like
from tfrecipes.imaging.formats import SUFFIXES, Header, Pixels
from tfrecipes.imaging.probe import probe
from tfrecipes.model.reading import ListingSummary
from tfrecipes.storage import paths
from tfrecipes.storage.item import Item

_PROBES = 8
_MOST_VIEWS = 4
_MOST_CANDIDATES = 2000  # for each probe
_THUMBNAIL = 16  # pixels a side
_SAME_SCENE = 0.7  # the correlation of edges that two versions of a scene reach
_BEYOND_CHANCE = 0.95  # below this, one pair alone may be a coincidence
_ALL_ALIKE = 0.9  # where unrelated images reach this, it proves nothing


class Pair(NamedTuple):
    """The keys of two samples that belong together."""

    image: str
    partner: str
    is_mask: bool  # whether the partner is a mask or a depth map


def paired_images(reading: ListingSummary) -> Iterator[str]:
    """Yield a sentence if masks, or second versions of the images, would become samples."""
    pair = find_pair(reading)
    if pair and pair.is_mask:
        yield f"{pair.partner} looks like a mask or map of {pair.image}, but would become a sample"
    elif pair:
        both = f"{pair.image} and {pair.partner}"
        yield f"{both} seem to be versions of one image, but each would become a sample"


def find_pair(reading: ListingSummary) -> Pair | None:
    """Return a sample and its mask or second version, if the samples seem to come in such pairs."""
    picture = cache(lambda position: _Picture(reading.items[position]))
    probes = [p for p in sample_evenly(range(len(reading.items)), _PROBES) if picture(p).is_file]
    versions: list[tuple[_Picture, _Picture]] = []
    named_alike: list[tuple[_Picture, _Picture]] = []
    misses = 0
    for position in probes:
        one = picture(position)
        partners = list(map(picture, _partners_of(one.item.key, reading)))
        has_given_up = misses >= 2 and not versions
        # A mask is far smaller than its image, or stored otherwise, so the rest need no decoding.
        for partner in (t for t in partners if not has_given_up or one.is_stored_unlike(t)):
            for image, mask in ((one, partner), (partner, one)):
                if mask.is_mask_of(image):
                    return Pair(image.item.key, mask.item.key, is_mask=True)
        partners = [
            partner for partner in partners if _could_be_version(one.item, partner.item, reading)
        ]
        named_alike += [(one, t) for t in partners if _is_named_after(t.item, one.item, reading)][
            :1
        ]
        if partners and not has_given_up:
            others = (picture(p) for p in probes if _numbers(picture(p).stem) != _numbers(one.stem))
            unrelated = next(others, None)
            version = next(
                (partner for partner in partners if partner.is_version_of(one, unrelated)), None
            )
            if version:
                versions.append((one, version))
            else:
                misses += 1
    is_certain = len(set(map(frozenset, versions))) > 1 or any(
        one.likeness(partner) > _BEYOND_CHANCE for one, partner in versions
    )
    if not is_certain or len(versions) < misses:
        versions = named_alike if 3 * len(named_alike) > max(len(probes), 3) else []
    if not versions:
        return None
    one, partner = versions[0]
    return Pair(one.item.key, partner.item.key, is_mask=False)


def show_one_scene(image: Item, partner: Item, unrelated: Item | None) -> bool:
    """Return whether `partner` is a mask, a map or a version of `image`, by their pixels."""
    one, two = _Picture(image), _Picture(partner)
    return two.is_mask_of(one) or two.is_version_of(one, _Picture(unrelated) if unrelated else None)


def parallel_classes(reading: ListingSummary) -> list[str]:
    """Return the classes, if they are a few folders whose files match number for number.

    Cameras are stored so, but also classes that each count their images. Nothing tells them apart.
    """
    names = list(reading.classes)
    if reading.files_read or not 1 < len(names) <= _MOST_VIEWS:
        return []
    sizes = {sum(block.count(f"{name}/") for block in reading.key_blocks) for name in names}
    if len(sizes) > 1 or min(sizes) < _PROBES:
        return []
    for item in sample_evenly(reading.items, _PROBES // 2):
        if not (match := re.match(r"\D*\d+", paths.stem(item.key))):
            return []
        numbered_alike = islice(
            _search(rf"/{re.escape(match[0])}(?!\d)", reading), _MOST_CANDIDATES
        )
        if len({reading.items[position].label for position, _ in numbered_alike}) < len(names):
            return []
    return names


def _numbers(stem: str) -> list[str]:
    """Return the numbers in a stem, without their leading zeros."""
    return re.findall(r"0*(\d+)", stem)


def _partners_of(key: str, reading: ListingSummary) -> list[int]:
    """Return the likeliest partners' positions: two with the same stem, and two with another."""
    stem = paths.stem(key)
    numbers = _numbers(stem)
    pattern = r"[^\d/\0]+0*".join(numbers) + r"(?!\d)" if numbers else re.escape(stem)
    candidates = {
        position: set(re.split(r"[/_.-]", other))
        for position, other in islice(_search(pattern, reading), _MOST_CANDIDATES)
        if other != key and _numbers(paths.stem(other))[: len(numbers) or None] == numbers
    }
    # A partner shares the rarest words of the path, such as the name of a scene.
    words = set(re.split(r"[/_.-]", key))
    uses = Counter(word for each in candidates.values() for word in each & words)
    ranked = sorted(candidates, key=lambda p: -sum(1 / uses[w] for w in candidates[p] & words))
    same_stem = [p for p in ranked[:16] if paths.stem(reading.items[p].key) == stem]
    other_stem = [p for p in ranked[:16] if p not in same_stem]
    return other_stem[:2] + same_stem[:2]


def _search(pattern: str, reading: ListingSummary) -> Iterator[tuple[int, str]]:
    """Yield the position and key of each item in whose file name the pattern occurs."""
    compiled, position = re.compile(pattern + r"[^/\0]*(?![^\0])"), 0
    for block in reading.key_blocks:
        counted = 0
        for match in compiled.finditer(block):
            position += block.count("\0", counted, match.start())
            counted = match.start()
            yield position, block[block.rfind("\0", 0, counted) + 1 : match.end()]
        position += block.count("\0", counted) + 1


def _could_be_version(one: Item, other: Item, reading: ListingSummary) -> bool:
    """Return whether it would be a misreading if two samples showed the same scene."""
    if reading.files_read or one.split != other.split:
        return False  # a table has declared them, or they are a leak, which `audit` finds
    # Within a real class, they are augmented copies.
    is_real_class = len(reading.classes) > 1 and len(reading.items) > 4 * len(reading.classes)
    return not (is_real_class and one.label == other.label)


def _is_named_after(partner: Item, image: Item, reading: ListingSummary) -> bool:
    """Return whether two names in different folders agree by more than a counter would explain."""
    stem, partner_stem = paths.stem(image.key), paths.stem(partner.key)
    if paths.parent(partner.key) == paths.parent(image.key) or not partner_stem.startswith(stem):
        return False
    is_counter = min(map(int, _numbers(stem)), default=0) <= len(reading.items)
    return partner_stem != stem or not is_counter  # as in 0001x2.png, or 20170326_77.png twice


class _Picture:
    """An item's image, which is read and decoded no further than is needed."""

    def __init__(self, item: Item) -> None:
        self.item, self.stem = item, paths.stem(item.key)
        self.is_file = paths.suffix(item.key) in SUFFIXES and not isinstance(item.data, DataError)

    @cached_property
    def _data_and_header(self) -> tuple[bytes, Header | None]:
        try:
            data = read_item(self.item)
            return data, probe(data)
        except DataError:  # the job reports it
            return b"", None

    @cached_property
    def _pixels(self) -> Pixels | None:
        return preview_pixels(self._data_and_header[0])

    @cached_property
    def _is_mask_like(self) -> bool:
        return self._pixels is not None and is_mask_like(self._pixels)

    def is_stored_unlike(self, other: "_Picture") -> bool:
        """Return whether the files differ in format, channels or type, or twofold in size."""
        smaller, larger = sorted((self.item.weight, other.item.weight))
        headers = self._data_and_header[1], other._data_and_header[1]
        forms = {header and (header.format, header.channels, header.dtype) for header in headers}
        return 2 * smaller < larger or len(forms) > 1

    def _has_shape_of(self, other: "_Picture") -> bool:
        """Return whether both are intact, and have the same aspect ratio, but for rounding."""
        one, two = self._data_and_header[1], other._data_and_header[1]
        if not (one and two):
            return False
        rounding = max(one.height, one.width, two.height, two.width)
        is_alike = abs(one.height * two.width - two.height * one.width) <= rounding
        return is_alike and self._pixels is not None and other._pixels is not None

    def is_mask_of(self, image: "_Picture") -> bool:
        """Return whether this is a mask or a depth map, and the other a picture of its shape."""
        if not self._has_shape_of(image) or image._is_mask_like:
            return False
        assert self._pixels is not None and image._pixels is not None
        is_depth = self._pixels.itemsize > image._pixels.itemsize and self._pixels.shape[2] == 1
        is_blank = self._pixels.min() == self._pixels.max()
        # A blank image may be a sample's placeholder, so it counts only if it is named like a mask.
        return is_depth or (self._is_mask_like and (not is_blank or self.stem != image.stem))

    def is_version_of(self, image: "_Picture", unrelated: "_Picture | None") -> bool:
        """Return whether this shows the same scene as `image`, as a blurred or darker copy does."""
        if not self._has_shape_of(image) or self._data_and_header == image._data_and_header:
            return False
        likeness = self.likeness(image)
        baseline = self.likeness(unrelated) if unrelated else 0
        # Aligned faces and scans all resemble each other, so a version must be far closer still.
        stands_out = baseline < _ALL_ALIKE and 1 - likeness < 0.4 * (1 - baseline)
        return likeness > _SAME_SCENE and stands_out

    def likeness(self, other: "_Picture") -> float:
        """Return the correlation of two pictures' edges, from -1 to 1."""
        return float(self._edges @ other._edges)

    @cached_property
    def _edges(self) -> Pixels:
        """The differences between neighbours in a grey thumbnail, as a unit vector."""
        grey = np.zeros((1, 1)) if self._pixels is None else self._pixels[..., :3].mean(axis=2)
        for axis, side in enumerate(grey.shape):
            # Repeating the pixels first gives every cell the same area, whatever the side is.
            cells = np.moveaxis(grey, axis, 0).repeat(_THUMBNAIL, axis=0)
            grey = np.moveaxis(cells.reshape(_THUMBNAIL, side, -1).mean(axis=1), 0, axis)
        edges = np.nan_to_num(np.concatenate([np.diff(grey, axis=a).ravel() for a in (0, 1)]))
        return np.asarray(edges / (np.linalg.norm(edges) or 1))
