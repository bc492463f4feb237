from tfrecipes.builtin.exporters.coco import Coco
from tfrecipes.builtin.exporters.folders import Folders, Segmentation
from tfrecipes.builtin.exporters.table import Table
from tfrecipes.builtin.exporters.voc import Voc
from tfrecipes.builtin.exporters.yolo import Yolo
from tfrecipes.contracts.registry import Registry


def register(registry: Registry) -> None:
    registry.add_exporter("table", Table)
    registry.add_exporter("folders", Folders)
    registry.add_exporter("coco", Coco)
    registry.add_exporter("yolo", Yolo)
    registry.add_exporter("voc", Voc)
    registry.add_exporter("segmentation", Segmentation)
