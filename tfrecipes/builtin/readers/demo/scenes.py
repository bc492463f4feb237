"""Pictures of one coloured shape on a textured ground, with its box and mask."""

import io
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

CLASSES = ("circle", "square", "triangle")
_SIZES = ((500, 375), (375, 500), (500, 333), (400, 400))


class Scene(NamedTuple):
    name: str
    split: str
    label: int
    image: Image.Image
    box: tuple[int, int, int, int]  # xmin, ymin, xmax, ymax in pixels
    outline: list[tuple[float, float]]

    @property
    def text(self) -> str:
        return CLASSES[self.label]

    @property
    def synset(self) -> str:
        return f"n9000000{self.label}"

    def jpeg(self) -> bytes:
        stream = io.BytesIO()
        self.image.save(stream, "JPEG", quality=95)
        return stream.getvalue()

    def mask(self) -> Image.Image:
        mask = Image.new("L", self.image.size)
        ImageDraw.Draw(mask).polygon(self.outline, self.label + 1)
        return mask


def scenes(count: int = 24) -> Iterator[Scene]:
    rng = random.Random(0)
    grain = Image.frombytes("L", (500, 500), rng.randbytes(500 * 500)).convert("RGB")
    grain = grain.filter(ImageFilter.BoxBlur(0.6))
    for number in range(count):
        width, height = size = _SIZES[number % len(_SIZES)]
        ground = Image.frombytes("RGB", (4, 3), rng.randbytes(36))
        image = ground.resize(size, Image.Resampling.BILINEAR)
        side = rng.randrange(120, 240)
        left, top = rng.randrange(width - side), rng.randrange(height - side)
        label = number % len(CLASSES)
        outline = [(left + x * side, top + y * side) for x, y in _unit_shape(label)]
        ImageDraw.Draw(image).polygon(outline, tuple(rng.randbytes(3)), "white", 3)
        image = Image.blend(image, grain.crop((0, 0, width, height)), 0.2)
        split = "train" if number < count * 3 // 4 else "validation"
        yield Scene(
            f"{number:06d}", split, label, image, (left, top, left + side, top + side), outline
        )


def _unit_shape(label: int) -> list[tuple[float, float]]:
    if CLASSES[label] == "circle":
        angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)
        return [(0.5 + float(np.cos(a)) / 2, 0.5 + float(np.sin(a)) / 2) for a in angles]
    return (
        [(0, 0), (1, 0), (1, 1), (0, 1)]
        if CLASSES[label] == "square"
        else [(0.5, 0), (1, 1), (0, 1)]
    )


def save(path: Path, content: bytes | str) -> None:
    """Adds to the file if it is there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(content.encode() if isinstance(content, str) else content)
