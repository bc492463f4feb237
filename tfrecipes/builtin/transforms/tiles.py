"""The transform `tile`, which cuts large images and their annotations into small ones."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError, Drop
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.imaging.geometry import Window, as_pair
from tfrecipes.model.boxes import corner_scale
from tfrecipes.model.images.image import Image, decoded
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import Bytes, as_feature
from tfrecipes.model.sample import Sample, moved, name_of

if TYPE_CHECKING:
    from numpy.random import Generator

_MAX_TILES = 2**18  # of one image
_ID_KEYS = "source_id", "image/source_id"
_PIXEL_DECIMALS = 2  # any more are the noise of 32-bit floats, and would give slivers of boxes


@dataclass(frozen=True)
class Tile:
    """Cut each image into tiles. Boxes, masks, points and aligned images follow."""

    size: int | tuple[int, int] = 512
    """A number or [height,width]. The last tile of a row or column moves back to end at the edge.
    A smaller image is not padded."""
    overlap: int = 0
    """Pixels that neighbouring tiles share."""
    min_visible: float = 0.1
    """Share of an object's area that must lie in a tile, or it is left out of that tile."""
    keep_empty: float = 1
    """Share of the tiles without objects to keep, chosen at random."""

    whole_record: ClassVar = True
    cuts_images: ClassVar = True

    def __post_init__(self) -> None:
        if (shorter := min(as_pair(self.size))) < 1:
            raise ConfigError("size must be at least 1")
        if not 0 <= self.overlap < shorter:
            raise ConfigError(f"overlap is in pixels, from 0 to {shorter - 1} for this size")
        if not (0 <= self.min_visible <= 1 and 0 <= self.keep_empty <= 1):
            raise ConfigError("min_visible and keep_empty are shares, from 0 to 1")

    def __call__(self, sample: Sample, rng: "Generator") -> list[Sample]:
        windows = self._windows(sample.image.size)
        if len(windows) == 1:  # so that it keeps its bytes
            tiles = [sample]
        else:
            source, cutter = _with_decoded_images(sample), _ObjectCutter(self.min_visible)
            tiles = [moved(source, window, cutter.cut) for window in windows]
            if cutter.has_lost_objects():
                note("objects were left out of every tile (lower tile.min_visible to keep them)")
        is_drawn = rng.random(len(tiles)) < self.keep_empty
        kept = [
            _with_tile_position(tile, window)
            for tile, window, keep in zip(tiles, windows, is_drawn, strict=True)
            if keep or _has_objects(tile)
        ]
        if not kept:
            raise Drop("no tile has an object, and tile.keep_empty kept none")
        return kept

    def _windows(self, image: Size) -> list[Window]:
        """Return the tiles of an image of this size, row by row."""
        height, width = map(min, as_pair(self.size), image)
        tops, lefts = map(self._starts, as_pair(self.size), image)
        if (count := len(tops) * len(lefts)) > _MAX_TILES:
            message = f"it would make {count:,} tiles, and the limit is {_MAX_TILES:,}"
            raise DataError(message, "raise tile.size, or lower tile.overlap")
        return [Window((top, left), (height, width)) for top in tops for left in lefts]

    def _starts(self, tile: int, image: int) -> list[int]:
        """Return where the tiles start along one side. The last ends at the image's edge."""
        last = max(0, image - tile)
        return [*range(0, last, tile - self.overlap), last]


def _with_decoded_images(sample: Sample) -> Sample:
    """Decode the images and class masks that will be cut, once for all tiles."""
    others = sample.others.items()
    return sample.replace(
        image=decoded(sample.image),
        masks={name: decoded(mask) for name, mask in sample.masks.items()},
        others={name: _with_decoded_images(o) if o.is_aligned else o for name, o in others},
    )


def _has_objects(tile: Sample) -> bool:
    """Return whether a tile has a box or, in a set without boxes, a mask that is not all 0."""
    if tile.objects is None:
        return any(mask.pixels().any() for mask in tile.masks.values())
    return any([tile.objects, *tile.more_objects.values()])


def _with_tile_position(tile: Sample, window: Window) -> Sample:
    """Return a tile with its source and corner as features, and the corner in its name and id."""
    top, left = window.corner
    suffix, (stem, extension) = f"_{top}_{left}", posixpath.splitext(tile.name or "")
    features = {**tile.features, "tile/source": name_of(tile), "tile/top": top, "tile/left": left}
    for key in _ID_KEYS:  # evaluation tells images apart by these
        if key in features and type(ids := as_feature(features[key])) is Bytes:
            features[key] = Bytes(id + to_bytes(suffix) for id in ids)
    return tile.replace(name=tile.name and stem + suffix + extension, features=features)


class _ObjectCutter:
    """Cuts each set of objects in one sample to any number of windows."""

    def __init__(self, min_visible: float) -> None:
        self._min_visible = min_visible
        self._sets: dict[Objects, _ObjectSet] = {}

    def cut(self, objects: Objects, window: Window, size: Size) -> Objects:
        """Return the objects of which a window shows enough, as they lie in it."""
        if objects not in self._sets:
            self._sets[objects] = _ObjectSet(objects, size)
        return self._sets[objects].cut(window, self._min_visible)

    def has_lost_objects(self) -> bool:
        """Return whether some object has been in none of the windows."""
        return not all(one.is_shown.all() for one in self._sets.values())


class _ObjectSet:
    """The objects of an image, prepared so that a tile costs little more than its own objects."""

    def __init__(self, objects: Objects, size: Size) -> None:
        masks = None if objects.masks is None else list(map(_cropped_to_extent, objects.masks))
        # Selecting makes features of the columns, which then need no converting for each tile.
        self._objects = replace(objects, masks=masks).select(range(len(objects)))
        self._mask_areas = np.array([np.count_nonzero(mask.source) for mask in masks or ()])
        corners = objects.boxes.clip(0, 1) * corner_scale(size)
        self._corners = np.ascontiguousarray(corners.round(_PIXEL_DECIMALS).T)
        self._size = size
        self.is_shown = np.zeros(len(objects), bool)

    def cut(self, window: Window, min_visible: float) -> Objects:
        """Return the objects with at least `min_visible` of their area in a window."""
        (top, left), (height, width) = window.corner, window.size
        xmin, ymin, xmax, ymax = self._corners
        rows = np.flatnonzero((xmax >= left) & (xmin <= left + width))
        rows = rows[(ymax[rows] >= top) & (ymin[rows] <= top + height)]
        shares = _share_within(xmin[rows], xmax[rows], left, width)
        shares *= _share_within(ymin[rows], ymax[rows], top, height)
        # A box says too little about the share of a mask.
        is_candidate = _meets_min_visible(shares, 0 if self._objects.masks else min_visible)
        rows, shares = rows[is_candidate], shares[is_candidate]
        chosen = self._objects.select(rows.tolist())
        # A crop would measure each mask over the whole image to shrink its area, so that is done
        # here. `fixed` stops `moved` from dropping objects, so the rows still match `shares`.
        cut = replace(chosen, areas=None, fixed=True).moved(window, self._size)
        if cut.masks:
            _fit_to_masks(cut.boxes, shares, cut.masks, self._mask_areas[rows])
        areas = None if chosen.areas is None else chosen.areas * shares
        is_kept = _meets_min_visible(shares, min_visible)
        self.is_shown[rows[is_kept]] = True
        cut = replace(cut, areas=areas, fixed=chosen.fixed)
        return cut if is_kept.all() else cut.select(np.flatnonzero(is_kept).tolist())


def _meets_min_visible(shares: Pixels, least: float) -> Pixels:
    """Return which shares are above 0 and, but for rounding, at least `least`."""
    return (shares > 0) & (shares >= least - 1e-9)


def _share_within(low: Pixels, high: Pixels, start: int, length: int) -> Pixels:
    """Return the share of each interval that lies in another, which it touches. A point has 1."""
    inside = np.minimum(high, start + length) - np.maximum(low, start)
    return np.asarray(np.divide(inside, high - low, out=np.ones(len(low)), where=high > low))


def _fit_to_masks(boxes: Pixels, shares: Pixels, masks: Sequence[Image], areas: Pixels) -> None:
    """Set the share and the box of each object that was cut to those of its mask's pixels.

    `areas` are the pixels of the whole masks. An object whose mask is blank goes by its box.
    """
    for row in np.flatnonzero((shares < 1) & (areas > 0)).tolist():
        pixels = masks[row].pixels()
        shares[row] = np.count_nonzero(pixels) / areas[row]
        if shares[row]:
            extent = _extent(pixels)
            (top, left), (height, width) = extent.corner, extent.size
            corners = left, top, left + width, top + height
            boxes[row] = np.divide(corners, corner_scale(masks[row].size))


def _cropped_to_extent(mask: Image) -> Image:
    """Return an object's mask decoded, with only the pixels around the object in memory."""
    whole = decoded(mask)
    extent = _extent(whole.source)
    (top, left), (height, width) = extent.corner, extent.size
    patch = whole._replace(
        header=whole.header._replace(height=height, width=width),
        source=extent.move_pixels(whole.source, alpha=False).copy(),
        size=extent.size,
    )
    return patch.moved(Window((-top, -left), whole.size))


def _extent(pixels: Pixels) -> Window:
    """Return the smallest window around the values that are not 0, or one pixel if all are."""
    rows = np.flatnonzero(pixels.any(axis=(1, 2))).tolist() or [0]
    columns = np.flatnonzero(pixels[rows[0] : rows[-1] + 1].any(axis=(0, 2))).tolist() or [0]
    return Window((rows[0], columns[0]), (rows[-1] + 1 - rows[0], columns[-1] + 1 - columns[0]))
