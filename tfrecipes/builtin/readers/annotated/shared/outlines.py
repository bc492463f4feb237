"""The mask of one object, drawn as pycocotools draws it."""

from importlib.util import find_spec
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.imaging.probe import check_size
from tfrecipes.model.boxes import Corners
from tfrecipes.model.images.image import Image
from tfrecipes.model.sample import Sample

OUTLINES_LEFT_OUT = "outlines were reduced to their boxes; reader.masks=true stores them as masks"
_REACH = 16  # image sides. Drawing takes memory for the whole outline, however far it goes.


class RunLengths(NamedTuple):
    size: Size
    counts: list[int] | str

    def code(self) -> Any:
        """As pycocotools takes it."""
        require_pycocotools()
        from pycocotools import mask as codes

        check_size(*self.size)
        if isinstance(self.counts, str):
            return self._asdict()
        if sum(self.counts) != self.size[0] * self.size[1] or min(self.counts) < 0:
            raise DataError("the run lengths of a mask do not add up to its size")
        return codes.frPyObjects(self._asdict(), *self.size)

    def box(self) -> Corners:
        code = self.code()
        from pycocotools import mask as codes

        x, y, width, height = codes.toBbox(code).tolist()
        return x, y, x + width, y + height


class Patch(NamedTuple):
    """A small image of the object, and where its corner lies."""

    left: int
    top: int
    png: bytes


Polygon: TypeAlias = list[float]  # x, y, x, y and so on
Outline: TypeAlias = RunLengths | list[Polygon | Patch] | None


def require_pycocotools() -> None:
    if find_spec("pycocotools") is None:
        raise ConfigError("masks need pycocotools", "pip install 'tfrecipes[coco]'")


def mask_of(outline: Outline, box: Corners, units: Size, frame: Size, size: Size) -> Image:
    """Coordinates run to `units`. They are drawn on `frame`, which is then scaled to `size`."""
    if isinstance(outline, RunLengths):
        pixels = _decoded(outline, frame)
    else:
        patches = [part for part in outline or () if isinstance(part, Patch)]
        polygons = [part for part in outline or () if isinstance(part, list) and len(part) >= 6]
        if not polygons and not patches:
            note("an object had no outline, so its mask is its box")
            left, top, right, bottom = np.nan_to_num(box).clip(0, units[::-1] * 2)
            polygons = [[left, top, right, top, right, bottom, left, bottom]]
        pixels = _drawn(polygons, units, frame)
        for patch in patches:
            _paste(patch, pixels)
    mask = Image.from_array(pixels, mask=True)
    if frame == size:
        return mask
    return Image.from_array(Sample(mask).resize(size, "nearest").image.pixels(), mask=True)


def _drawn(polygons: list[Polygon], units: Size, frame: Size) -> Pixels:
    from pycocotools import mask as codes

    if not polygons:
        return np.zeros(frame, np.uint8)
    scale = np.divide(frame, units)[::-1]
    scaled = [(np.reshape(p[: len(p) // 2 * 2], (-1, 2)) * scale).ravel() for p in polygons]
    if not all((abs(polygon) <= _REACH * max(frame)).all() for polygon in scaled):
        raise DataError("an outline reaches far outside the image", "mend the annotation")
    code = codes.merge(codes.frPyObjects([polygon.tolist() for polygon in scaled], *frame))
    return np.ascontiguousarray(codes.decode(code))


def _decoded(runs: RunLengths, frame: Size) -> Pixels:
    from pycocotools import mask as codes

    if runs.size != frame:
        raise DataError("the mask of an object is not of the image's size")
    return np.ascontiguousarray(codes.decode(runs.code()))


def _paste(patch: Patch, pixels: Pixels) -> None:
    rows, columns = np.nonzero(Image.from_bytes(patch.png, mask=True).pixels()[..., 0])
    rows, columns = rows + patch.top, columns + patch.left
    inside = (rows >= 0) & (rows < len(pixels)) & (columns >= 0) & (columns < pixels.shape[1])
    pixels[rows[inside], columns[inside]] = 1
