"""Export records as a Pascal VOC root."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TextIO
from xml.etree import ElementTree

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.base.text import printable, some
from tfrecipes.builtin.exporters import annotations
from tfrecipes.contracts.file_formats import BOXES, MASK, Export, ExportedSample, Save
from tfrecipes.model import labels as label_files
from tfrecipes.model.boxes import CORNERS
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample


@dataclass(frozen=True)
class Voc:
    """A Pascal VOC root, with boxes in whole pixels and class masks."""

    holds: ClassVar = (BOXES, MASK, "difficult", "truncated", "view")
    needs: ClassVar = (BOXES, MASK)

    def prepare(self, sample: Sample, features: Features, save: Save) -> Path | None:
        """Save a sample's class mask, if it has one."""
        return annotations.save_class_mask(sample, save)

    def write(self, export: Export) -> None:
        """Write the images, XML files, masks, lists of splits and label map."""
        names = {n: printable(name).strip() or str(n) for n, name in export.labels.items()}
        if changed := [names[n] for n in names if names[n] != export.labels[n]]:
            note(f"XML cannot hold these names as they were: {some(changed)}")
        with ExitStack() as stack:
            lists: dict[tuple[str, str], TextIO] = {}

            def add_to_list(task: str, split: str, id: str) -> None:
                if (task, split) not in lists:
                    name = export.unique("val" if split == "validation" else split, task)
                    file = export.create("ImageSets", task, f"{name}.txt")
                    lists[task, split] = stack.enter_context(file)
                lists[task, split].write(f"{id}\n")

            for sample in export.samples():
                id = export.unique(printable(sample.name))  # all splits share a folder
                image = export.place(sample.image, "JPEGImages", id).rpartition("/")[2]
                if BOXES in export.parts:
                    add_to_list("Main", sample.split, id)
                    with export.create("Annotations", f"{id}.xml") as file:
                        file.write(_annotation_xml(sample, image, names))
                if sample.prepared:
                    add_to_list("Segmentation", sample.split, id)
                    export.place(sample.prepared, "SegmentationClass", id)
        if names and BOXES in export.parts:
            with export.create(label_files.LABEL_MAP) as file:
                file.write(label_files.as_label_map(names))
        elif names:
            with export.create(label_files.TEXT_FILE) as file:
                file.write(label_files.as_text(names))


def _annotation_xml(sample: ExportedSample, image: str, names: dict[int, str]) -> str:
    """Return the text of a sample's XML file. `image` is the name of its image file."""
    root, (height, width) = ElementTree.Element("annotation"), sample.size
    _add_elements(root, folder="JPEGImages", filename=image)
    _add_elements(root, size={"width": width, "height": height, "depth": sample.channels})
    _add_elements(root, segmented=int(bool(sample.prepared)))
    if objects := sample.objects:
        corners = np.rint(objects.boxes * (width, height, width, height)).astype(int)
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
