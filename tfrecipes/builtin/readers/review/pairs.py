"""Finds samples that are really masks or other versions of other samples.

An image's partner is another whose name has the same numbers. Class folders often have partners
by chance, so the pixels decide. Only a few images are opened, however large the input is.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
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
_MOST_MISSES = 2  # probes without a version, after which the search for one ends
_THUMBNAIL = 16  # pixels a side
_SAME_SCENE = 0.7  # the correlation of edges that two versions of a scene reach
_BEYOND_CHANCE = 0.95  # below this, one pair alone may be a coincidence
_ALL_ALIKE = 0.9  # where unrelated images reach this, it proves nothing
_NUMBER = re.compile(r"0*(\d+)")

_PicturePair = tuple["_Picture", "_Picture"]


class Pair(NamedTuple):
    """The keys of two samples that belong together."""

    image: str
    partner: str
    is_mask: bool  # whether the partner is a mask or a depth map


def paired_images(listing: ListingSummary) -> Iterator[str]:
    """Yield a sentence if masks, or second versions of the images, would become samples."""
    pair = find_pair(listing)
    if pair and pair.is_mask:
        yield f"{pair.partner} looks like a mask or map of {pair.image}, but would become a sample"
    elif pair:
        both = f"{pair.image} and {pair.partner}"
        yield f"{both} seem to be versions of one image, but each would become a sample"


def find_pair(listing: ListingSummary) -> Pair | None:
    """Return a sample and its mask or second version, if the samples seem to come in such pairs."""
    picture = cache(lambda position: _Picture(listing.items[position]))
    sampled = map(picture, sample_evenly(range(len(listing.items)), _PROBES))
    probes = [one for one in sampled if one.is_file]
    versions: list[_PicturePair] = []
    named_alike: list[_PicturePair] = []
    misses = 0
    for one in probes:
        partners = list(map(picture, _partners_of(one.item.key, listing)))
        has_given_up = misses >= _MOST_MISSES and not versions
        # A mask is far smaller than its image, or stored otherwise, so the rest need no decoding.
        possible_masks = (p for p in partners if not has_given_up or one.is_stored_unlike(p))
        if pair := _find_mask_pair(one, possible_masks):
            return pair
        partners = [p for p in partners if _could_be_version(one.item, p.item, listing)]
        if namesakes := [p for p in partners if _is_named_after(p.item, one.item, listing)]:
            named_alike.append((one, namesakes[0]))
        if partners and not has_given_up:
            if version := _find_version(one, partners, probes):
                versions.append((one, version))
            else:
                misses += 1
    if _are_beyond_chance(versions) and len(versions) >= misses:
        one, partner = versions[0]
    elif len(named_alike) > max(1, len(probes) / 3):  # the names alone are evidence
        one, partner = named_alike[0]
    else:
        return None
    return Pair(one.item.key, partner.item.key, is_mask=False)


def _find_mask_pair(one: "_Picture", partners: Iterable["_Picture"]) -> Pair | None:
    """Return a picture and its first partner of which one is the other's mask, or None."""
    for partner in partners:
        for image, mask in ((one, partner), (partner, one)):
            if mask.is_mask_of(image):
                return Pair(image.item.key, mask.item.key, is_mask=True)
    return None


def _find_version(
    one: "_Picture", partners: list["_Picture"], probes: list["_Picture"]
) -> "_Picture | None":
    """Return the first partner that is far more like a picture than like an unrelated probe."""
    unrelated = next((p for p in probes if numbers_in(p.stem) != numbers_in(one.stem)), None)
    return next((partner for partner in partners if partner.is_version_of(one, unrelated)), None)


def _are_beyond_chance(versions: list[_PicturePair]) -> bool:
    """Return whether there are several distinct pairs, or one that is very alike."""
    are_several = len(set(map(frozenset, versions))) > 1
    return are_several or any(
        one.edge_correlation(other) > _BEYOND_CHANCE for one, other in versions
    )


def are_same_scene(image: Item, partner: Item, unrelated: Item | None) -> bool:
    """Return whether `partner` is a mask, a map or a version of `image`, by their pixels."""
    one, two = _Picture(image), _Picture(partner)
    return two.is_mask_of(one) or two.is_version_of(one, _Picture(unrelated) if unrelated else None)


def parallel_classes(listing: ListingSummary) -> list[str]:
    """Return the classes, if they are a few folders whose files match number for number.

    Cameras are stored so, but also classes that each count their images. Nothing tells them apart.
    """
    names = list(listing.classes)
    if listing.files_read or not 1 < len(names) <= _MOST_VIEWS:
        return []
    sizes = {sum(block.count(f"{name}/") for block in listing.key_blocks) for name in names}
    if len(sizes) > 1 or min(sizes) < _PROBES:
        return []
    for item in sample_evenly(listing.items, _PROBES // 2):
        if not (match := re.match(r"\D*\d+", paths.stem(item.key))):
            return []
        numbered_alike = islice(
            _search(rf"/{re.escape(match[0])}(?!\d)", listing), _MOST_CANDIDATES
        )
        if len({listing.items[position].label for position, _ in numbered_alike}) < len(names):
            return []
    return names


def numbers_in(stem: str) -> list[str]:
    """Return the numbers in a stem, without their leading zeros."""
    return _NUMBER.findall(stem)


def _partners_of(key: str, listing: ListingSummary) -> list[int]:
    """Return the likeliest partners' positions: two with the same stem, and two with another."""
    stem = paths.stem(key)
    numbers = numbers_in(stem)
    pattern = r"[^\d/\0]+0*".join(numbers) + r"(?!\d)" if numbers else re.escape(stem)
    candidates = {
        position: set(re.split(r"[/_.-]", other))
        for position, other in islice(_search(pattern, listing), _MOST_CANDIDATES)
        if other != key and numbers_in(paths.stem(other))[: len(numbers) or None] == numbers
    }
    # A partner shares the rarest words of the path, such as the name of a scene.
    words = set(re.split(r"[/_.-]", key))
    uses = Counter(word for each in candidates.values() for word in each & words)
    ranked = sorted(candidates, key=lambda p: -sum(1 / uses[w] for w in candidates[p] & words))
    same_stem = [p for p in ranked[:16] if paths.stem(listing.items[p].key) == stem]
    other_stem = [p for p in ranked[:16] if p not in same_stem]
    return other_stem[:2] + same_stem[:2]


def _search(pattern: str, listing: ListingSummary) -> Iterator[tuple[int, str]]:
    """Yield the position and key of each item in whose file name the pattern occurs.

    One search of a block of NUL-joined keys is far quicker than a search of each key. The NULs
    before a match give its position.
    """
    # The rest of the key must hold no slash, which confines a match to the file's name.
    compiled, position = re.compile(pattern + r"[^/\0]*(?![^\0])"), 0
    for block in listing.key_blocks:
        counted = 0
        for match in compiled.finditer(block):
            position += block.count("\0", counted, match.start())
            counted = match.start()
            yield position, block[block.rfind("\0", 0, counted) + 1 : match.end()]
        position += block.count("\0", counted) + 1


def _could_be_version(one: Item, other: Item, listing: ListingSummary) -> bool:
    """Return whether two samples may be versions: same split, no table, no shared class."""
    if listing.files_read or one.split != other.split:
        return False  # a table has declared them, or they are a leak, which `audit` finds
    # Within a real class, they are augmented copies.
    is_real_class = len(listing.classes) > 1 and len(listing.items) > 4 * len(listing.classes)
    return not (is_real_class and one.label == other.label)


def _is_named_after(partner: Item, image: Item, listing: ListingSummary) -> bool:
    """Return whether two names in different folders agree by more than a counter would explain."""
    stem, partner_stem = paths.stem(image.key), paths.stem(partner.key)
    if paths.parent(partner.key) == paths.parent(image.key) or not partner_stem.startswith(stem):
        return False
    is_counter = min(map(int, numbers_in(stem)), default=0) <= len(listing.items)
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
        correlation = self.edge_correlation(image)
        baseline = self.edge_correlation(unrelated) if unrelated else 0
        # Aligned faces and scans all resemble each other, so a version must be far closer still.
        stands_out = baseline < _ALL_ALIKE and 1 - correlation < 0.4 * (1 - baseline)
        return correlation > _SAME_SCENE and stands_out

    def edge_correlation(self, other: "_Picture") -> float:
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
