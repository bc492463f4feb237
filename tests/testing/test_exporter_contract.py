"""`check_exporter` passes every built-in exporter, and fails each kind of broken one."""

from dataclasses import dataclass
from typing import ClassVar

import pytest

from tfrecipes.builtin.exporters.coco import Coco
from tfrecipes.builtin.exporters.voc import Voc
from tfrecipes.builtin.exporters.yolo import Yolo
from tfrecipes.config.registry import entries
from tfrecipes.testing import check_exporter

BUILT_IN = [e.value() for e in entries("exporter").values() if e.package.name == "tfrecipes"]


@pytest.mark.parametrize(
    "exporter",
    [*BUILT_IN, Coco("cvat"), Coco("label_studio"), Voc("cvat"), Yolo(importer="label_studio")],
    ids=repr,
)
def test_built_in_exporters_keep_the_contract(exporter):
    check_exporter(exporter)


@dataclass(frozen=True)
class Broken:
    fault: str
    holds: tuple[str, ...] = ("label",)

    needs: ClassVar = ("label",)

    def write(self, export):
        samples = list(export.samples())
        if self.fault == "keyed by name":
            samples = {sample.name: sample for sample in samples}.values()
        with export.create("labels.txt") as file:
            for sample in samples:
                path = export.place(sample.image, sample.name)
                print(sample.image if self.fault == "temporary" else path, sample.label, file=file)


@pytest.mark.parametrize(
    ("exporter", "message"),
    [
        (Broken("temporary"), "differ from run to run"),
        (Broken("keyed by name"), "an image is lost"),
        (Broken("", ("label", "boxes")), "`holds` boxes, but its files stay the same"),
        (Broken("", "label"), "not a string"),
        (Broken("", ()), "`needs` a part that it does not hold"),
    ],
)
def test_a_broken_exporter_fails(exporter, message):
    with pytest.raises(AssertionError, match=message):
        check_exporter(exporter)
