"""Exports records as a Pascal VOC root."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, TextIO
from xml.etree import ElementTree

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import first_few, printable
from tfrecipes.builtin.exporters import annotations
from tfrecipes.contracts.file_formats import BOXES, MASK, Export, ExportedSample, Save
from tfrecipes.imaging.formats import Pixels, canonical_format
from tfrecipes.model import labels as label_files
from tfrecipes.model.boxes import CORNERS, corner_scale
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths

_TORCHVISION_ROOT = "VOCdevkit", "VOC2012"
_BORDER = 255  # in a mask, the pixels that belong to no class


class _Mask(NamedTuple):
    file: Path
    values: tuple[int, ...] = ()  # those that it holds, if it is in colour


@dataclass(frozen=True)
class Voc:
    """A Pascal VOC root, with boxes in whole pixels and class masks."""

    importer: Literal["cvat", "torchvision"] | None = None
    """cvat: masks in colour, and labelmap.txt. torchvision: all under VOCdevkit/VOC2012, and every
    image called .jpg."""

    holds: ClassVar = (BOXES, MASK, "difficult", "truncated", "view")
    needs: ClassVar = (BOXES, MASK)

    def prepare(self, sample: Sample, features: Features, save: Save) -> _Mask | None:
        """Save a sample's class mask, if it has one."""
        if (mask := annotations.class_mask(sample)) is None:
            return None
        if self.importer != "cvat":
            return _Mask(save(mask))
        values = tuple(np.unique(pixels := mask.pixels()).tolist())
        if mask.channels > 1 or values[-1] > _BORDER:
            raise DataError("its mask is not one channel of numbers up to 255, as a palette needs")
        return _Mask(save(_with_palette(pixels[..., 0])), values)

    def write(self, export: Export) -> None:
        """Write the images, XML files, masks, lists of splits and label map."""
        root = _TORCHVISION_ROOT if self.importer == "torchvision" else ()
        names = self._class_names(export)
        mask_values: set[int] = set()
        with ExitStack() as stack:
            lists: dict[tuple[str, str], TextIO] = {}

            def add_to_list(task: str, split: str, id: str) -> None:
                if (task, split) not in lists:
                    name = export.unique("val" if split == "validation" else split, task)
                    file = export.create(*root, "ImageSets", task, f"{name}.txt")
                    lists[task, split] = stack.enter_context(file)
                lists[task, split].write(f"{id}\n")

            for sample in export.samples():
                id = export.unique(printable(sample.name))  # all splits share a folder
                image = export.place(self._renamed(sample.image), *root, "JPEGImages", id)
                if BOXES in export.parts:
                    add_to_list("Main", sample.split, id)
                    with export.create(*root, "Annotations", f"{id}.xml") as file:
                        file.write(_annotation_xml(sample, paths.name(image), names))
                if sample.prepared:
                    add_to_list("Segmentation", sample.split, id)
                    export.place(sample.prepared.file, *root, "SegmentationClass", id)
                    mask_values.update(sample.prepared.values)
        if names and BOXES in export.parts:
            with export.create(*root, label_files.LABEL_MAP) as file:
                file.write(label_files.as_label_map(names))
        elif names:
            with export.create(*root, label_files.TEXT_FILE) as file:
                file.write(label_files.as_text(names))
        if self.importer == "cvat":
            with export.create("labelmap.txt") as file:
                file.writelines(_cvat_label_map(names, mask_values))

    def _class_names(self, export: Export) -> dict[int, str]:
        """Return the names as XML can hold them, and as labelmap.txt can if that is written."""
        names = {n: printable(name).strip() or str(n) for n, name in export.labels.items()}
        if self.importer == "cvat":
            uses = Counter[str]()
            for number, name in names.items():
                safe_name = re.sub("^#|:", "_", name)
                uses[safe_name] += 1
                names[number] = safe_name if uses[safe_name] == 1 else f"{safe_name} {number}"
        if changed := [names[n] for n in names if names[n] != export.labels[n]]:
            note(f"VOC's files cannot hold these names as they were: {first_few(changed)}")
        return names

    def _renamed(self, image: Path) -> Path:
        """Give a JPEG the file extension .jpg, which loaders add to each id."""
        if canonical_format(image.suffix) == "jpeg" or self.importer == "torchvision":
            return image.rename(image.with_suffix(".jpg"))  # Pillow goes by the content
        if self.importer is None:
            note(
                "some images are not JPEGs, and most VOC loaders open only ID.jpg; "
                "exporter.importer=torchvision gives every image that name"
            )
        return image


def _colour(number: int) -> tuple[int, ...]:
    """Return VOC's colour for a class: its bits go in turn to red, green and blue, from the top."""
    return tuple(
        sum((number >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(8))
        for channel in range(3)
    )


@cache
def _palette() -> bytes:
    return bytes(level for number in range(256) for level in _colour(number))


def _with_palette(values: Pixels) -> Image:
    """Return a PNG that shows VOC's colours, and whose indices are still the class numbers."""
    import PIL.Image

    image = PIL.Image.fromarray(values.astype(np.uint8))
    image.putpalette(_palette())
    image.save(stream := io.BytesIO(), "PNG")
    return Image.from_bytes(stream.getvalue(), mask=True)


def _cvat_label_map(names: dict[int, str], mask_values: set[int]) -> Iterator[str]:
    """Yield the lines of labelmap.txt. CVAT refuses a class or a colour that it lacks."""
    # A line's position is its value in the masks, so there can be no gaps among those.
    gapless = range(max(mask_values - {_BORDER}, default=0) + 1)
    numbers = sorted({*gapless, *names, *mask_values})
    usual = {0: "background", _BORDER: "ignored"}
    taken = set(names.values())
    yield "# label:color_rgb:parts:actions\n"
    for number in numbers:
        name = usual.get(number, str(number))
        name = names.get(number) or (f"unnamed {number}" if name in taken else name)
        yield f"{name}:{','.join(map(str, _colour(number)))}::\n"


def _annotation_xml(sample: ExportedSample, image: str, names: dict[int, str]) -> str:
    """Return the text of a sample's XML file. `image` is the name of its image file."""
    root, (height, width) = ElementTree.Element("annotation"), sample.size
    _add_elements(root, folder="JPEGImages", filename=image)
    _add_elements(root, size={"width": width, "height": height, "depth": sample.channels})
    _add_elements(root, segmented=int(bool(sample.prepared)))
    if objects := sample.objects:
        corners = np.rint(objects.boxes * corner_scale(sample.size)).astype(int)
        # Rounding must not make a small box empty.
        corners[:, :2] = np.minimum(corners[:, :2], (width - 1, height - 1))
        corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2] + 1)
        poses = annotations.column(objects, "view", "Unspecified")
        truncated = annotations.column(objects, "truncated", 0)
        difficult = annotations.column(objects, "difficult", 0)
        for row, box in enumerate(corners.tolist()):
            fields = {
                "name": names[objects.columns["label"][row]],
                "pose": printable(poses[row]),
                "truncated": truncated[row],
                "difficult": difficult[row],
                "bndbox": dict(zip(CORNERS, box, strict=True)),
            }
            _add_elements(root, object=fields)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def _add_elements(parent: ElementTree.Element, **children: Any) -> None:
    """Add a child element for each keyword. A dict becomes nested elements."""
    for tag, value in children.items():
        child = ElementTree.SubElement(parent, tag)
        if isinstance(value, dict):
            _add_elements(child, **value)
        else:
            child.text = str(value)
