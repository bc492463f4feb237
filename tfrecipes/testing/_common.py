"""Helpers for the contract checks: rules for every plugin, a test sample, and comparison."""

import dataclasses
import io
import pickle
from collections.abc import Mapping
from typing import Any, TypeVar

import cloudpickle
import numpy as np
import PIL.Image

from tfrecipes.base.errors import describe
from tfrecipes.contracts.registry import KINDS
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.sample import Sample

T = TypeVar("T")


def require(condition: object, message: str) -> None:
    """Raise `AssertionError` unless `condition` holds. `python -O` would switch `assert` off."""
    if not condition:
        raise AssertionError(message)


def check_and_copy(plugin: T, kind: str) -> T:
    """Check the rules for every kind of plugin, and return a copy as a worker receives it."""
    require(
        dataclasses.is_dataclass(plugin) and not isinstance(plugin, type),
        f"the {kind} must be an instance of a dataclass",
    )
    missing = [member for member in KINDS[kind].required if not hasattr(plugin, member)]
    require(not missing, f"the {kind} has no {', '.join(missing)}")
    misspelt = KINDS[kind].misspellings(type(plugin))
    require(not misspelt, f"in the {kind}, {' '.join(misspelt)}")
    try:
        copy: T = pickle.loads(cloudpickle.dumps(plugin))
    except Exception as error:
        raise AssertionError(f"the {kind} cannot be pickled: {describe(error)}") from error
    return copy


def pillow_encode(pixels: Pixels, kind: str, **options: Any) -> bytes:
    """Return pixels as an image file, encoded by Pillow and so by no code under test."""
    stream = io.BytesIO()
    image = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.save(stream, kind.upper(), **options)
    return stream.getvalue()


def patch_sample(size: Size) -> Sample:
    """Return a test sample: an off-centre orange patch on blue, with a box, masks and a point."""
    height, width = size
    top, bottom, left, right = height // 4, height * 9 // 20, width // 5, width * 9 // 20
    pixels = np.full((*size, 3), (30, 40, 90), np.uint8)
    pixels[top:bottom, left:right] = 230, 140, 30
    patch = np.zeros((*size, 1), np.uint8)
    patch[top:bottom, left:right] = 1
    mask = Image.from_bytes(pillow_encode(patch, "png"), mask=True)
    boxes = np.array([[left / width, top / height, right / width, bottom / height]])
    return Sample(
        Image.from_bytes(pillow_encode(pixels, "png")),
        name="scene.png",
        label=3,
        text="patch",
        objects=Objects(boxes, {"label": [3]}, masks=[mask]),
        masks={"mask": mask},
        points={"centre": boxes.reshape(2, 2).mean(axis=0, keepdims=True)},
    )


def comparable(value: Any) -> Any:
    """Return a sample, or a part of one, in a form that `==` compares by value."""
    if isinstance(value, Image):
        return comparable(value.pixels())
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.name, value.tobytes()
    if isinstance(value, Sample | Objects):
        return {name: comparable(part) for name, part in vars(value).items() if name != "origin"}
    if isinstance(value, Mapping):
        return {key: comparable(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [comparable(part) for part in value]
    return repr(value)  # so that NaN equals NaN, and 1 does not equal 1.0
