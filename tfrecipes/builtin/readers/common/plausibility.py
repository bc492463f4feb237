"""Checks that a dataset's boxes and masks, taken together, can mean what its format says."""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.file_names import USUAL_JPEG_EXTENSIONS
from tfrecipes.base.notes import collecting, warn_or_stop
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.imaging.flatness import is_mask_like
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.imaging.probe import probe
from tfrecipes.model.boxes import Corners, are_relative, is_outside
from tfrecipes.model.images.decoding import decode
from tfrecipes.storage import paths

_OVERHANG = 0.1  # of the image; a careless box stays within this
_PREVIEW_SIDE = 128
_PROBED_MASKS = 12


class BoxFindings(NamedTuple):
    """The units of a file's boxes, and why their numbers seem to mean something else, or ""."""

    are_relative: bool
    fault: str


def inspect_boxes(boxes: Sequence[Corners], sizes: Sequence[Size | None] = ()) -> BoxFindings:
    """Return the units of one table's or dataset's boxes, and any sign of a wrong order.

    `sizes` has the stated size of each box's image.
    """
    corners = np.array(boxes, np.float64).reshape(-1, 4)
    inverted = (corners[:, 2:] < corners[:, :2]).any(axis=1).sum()
    sides = np.array([size or (np.nan, np.nan) for size in sizes], np.float64).reshape(-1, 2)
    # Another order shows in the far corner, which then holds a sum of two coordinates.
    with np.errstate(all="ignore"):
        outside = is_outside(corners[: len(sides), 2:] / sides[:, ::-1], _OVERHANG).sum()
    fault = ""
    if 2 * inverted > max(len(boxes), 2):
        fault = "most of its boxes end before they begin"
    elif 3 * outside > max(len(boxes), 6):
        fault = "many of its boxes reach far outside their images"
    return BoxFindings(are_relative(corners), fault)


def preview_pixels(data: bytes) -> Pixels | None:
    """Return an image's pixels, thinned to a few hundred a side, or None if it is damaged."""
    try:
        header = probe(data)
        factor = min(header.height, header.width) // _PREVIEW_SIDE
        reduce = max(n for n in (1, 2, 4, 8) if n <= max(1, factor))
        with collecting():
            pixels = decode(data, header, reduce if header.format == "jpeg" else 1)
    except DataError:
        return None
    step = max(1, min(pixels.shape[:2]) // _PREVIEW_SIDE)
    return pixels[::step, ::step]


def _intact_sample(
    images: Sequence[InputFile], number: int
) -> Iterator[tuple[InputFile, bytes, Pixels]]:
    """Yield a few of the images with their bytes and preview. The job reports damaged ones."""
    for image in sample_evenly(images, number):
        try:
            data = image.read()
        except DataError:
            continue
        if (pixels := preview_pixels(data)) is not None:
            yield image, data, pixels


def previews(images: Sequence[InputFile], number: int = _PROBED_MASKS) -> list[Pixels]:
    """Return the pixels of a few of the images, without any that are damaged."""
    return [pixels for _, _, pixels in _intact_sample(images, number)]


def are_black_and_white(masks: Sequence[InputFile]) -> bool:
    """Return whether a sample of masks has black and white, and no other shade or colour."""
    is_lossy = all(
        paths.suffix(mask.name) in USUAL_JPEG_EXTENSIONS for mask in masks[:_PROBED_MASKS]
    )
    # JPEG blurs the values, most of all along the outlines.
    tolerance, least_share = (32, 0.9) if is_lossy else (0, 1)
    has_white = False
    for pixels in previews(masks, 32):
        colour = pixels[..., : 3 if pixels.shape[2] > 2 else 1].astype(np.int64)
        is_black = (colour <= tolerance).all(axis=2)
        is_white = (np.abs(colour - 255) <= tolerance).all(axis=2)
        if (is_black | is_white).mean() < least_share:
            return False
        has_white |= bool(is_white.any())
    return has_white


def look_like_masks(images: Sequence[InputFile]) -> bool:
    """Return whether most of a sample of images are like masks, and not blank."""
    sample = previews(images)
    return 2 * sum(is_mask_like(p) and bool((p != p[0, 0]).any()) for p in sample) > len(sample)


def check_masks(masks: Sequence[InputFile], *, pictures: bool, palettes: bool) -> None:
    """Warn if sampled masks look like `pictures`, or have conflicting `palettes`."""
    if not (pictures or palettes):
        return
    verdicts: dict[str, bool] = {}  # whether each is like a mask
    numbering: dict[tuple[int, ...], tuple[int, InputFile]] = {}
    for mask, data, pixels in _intact_sample(masks, _PROBED_MASKS):
        has_palette = probe(data).quirk == "palette"
        verdicts[mask.name] = has_palette or is_mask_like(pixels)
        if not (has_palette and palettes):
            continue
        for colour, index in _palette_in_use(data).items():
            first_index, first = numbering.setdefault(colour, (index, mask))
            if first_index != index:
                warn_or_stop(
                    f"the palettes of {first.name} and {mask.name} give the colour "
                    f"{','.join(map(str, colour))} the numbers {first_index} and {index} "
                    "(reader.labels=FILE can give each colour its class)"
                )
                return
    unlike = [name for name, is_like in verdicts.items() if not is_like]
    if pictures and 2 * len(unlike) > len(verdicts):
        warn_or_stop(f"{unlike[0]} would become a mask, but looks like a picture or a depth map")


def _palette_in_use(data: bytes) -> dict[tuple[int, ...], int]:
    """Return the index of each colour that an image shows, unless its palette repeats it."""
    from PIL import Image

    with Image.open(io.BytesIO(data)) as image:
        palette = list(map(tuple, np.reshape(image.getpalette() or [], (-1, 3)).tolist()))
        used = np.unique(np.asarray(image)).tolist()
    # Unused entries are often black, like the first.
    return {palette[i]: i for i in used if i < len(palette) and palette.index(palette[i]) == i}
