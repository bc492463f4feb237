"""The built-in plugins and recipes, registered by the same hook as anyone else's."""

from tfrecipes.base.package import shipped
from tfrecipes.builtin.codecs import OpenCV, Pil, TensorFlow
from tfrecipes.builtin.containers.tfrecord.container import TFRecord
from tfrecipes.builtin.executors import Local
from tfrecipes.builtin.exporters.coco import Coco as CocoExporter
from tfrecipes.builtin.exporters.folders import Folders, Table
from tfrecipes.builtin.exporters.folders import Segmentation as SegmentationExporter
from tfrecipes.builtin.exporters.voc import Voc as VocExporter
from tfrecipes.builtin.exporters.yolo import Yolo as YoloExporter
from tfrecipes.builtin.metrics import Psnr, Ssim
from tfrecipes.builtin.readers.arrays import NumPy
from tfrecipes.builtin.readers.cifar import Cifar
from tfrecipes.builtin.readers.coco import Coco
from tfrecipes.builtin.readers.image_folder import Captions, ImageFolder
from tfrecipes.builtin.readers.imagenet import ImageNet
from tfrecipes.builtin.readers.labelme import LabelMe
from tfrecipes.builtin.readers.masks import Segmentation
from tfrecipes.builtin.readers.mnist import Mnist
from tfrecipes.builtin.readers.pattern.reader import Pattern
from tfrecipes.builtin.readers.records import Records, TFRecords
from tfrecipes.builtin.readers.tables.img2dataset import Img2Dataset
from tfrecipes.builtin.readers.tables.reader import BoxTable, Csv
from tfrecipes.builtin.readers.voc import Voc
from tfrecipes.builtin.readers.yolo import Yolo
from tfrecipes.builtin.schemas.named import Auto, Custom, DeepLab, Detection, Raw, Tfds
from tfrecipes.builtin.schemas.named import ImageNet as ImageNetSchema
from tfrecipes.builtin.schemas.named import Mnist as MnistSchema
from tfrecipes.builtin.transforms.editing import Relabel, Select
from tfrecipes.builtin.transforms.filters import Dedupe, Filter
from tfrecipes.builtin.transforms.pixels import CenterCrop, Color, Resize
from tfrecipes.contracts.registry import Registry


def tfrecipes_register(registry: Registry) -> None:
    """Add the built-in plugins and recipes to `registry`."""
    registry.add_codec("pil", Pil)
    registry.add_codec("opencv", OpenCV)
    registry.add_codec("tf", TensorFlow)

    registry.add_container("tfrecord", TFRecord)

    registry.add_executor("local", Local)

    registry.add_exporter("table", Table)
    registry.add_exporter("folders", Folders)
    registry.add_exporter("coco", CocoExporter)
    registry.add_exporter("yolo", YoloExporter)
    registry.add_exporter("voc", VocExporter)
    registry.add_exporter("segmentation", SegmentationExporter)

    registry.add_metric("ssim", Ssim)
    registry.add_metric("psnr", Psnr)

    registry.add_reader("tfrecord", TFRecords)
    registry.add_reader("records", Records)
    registry.add_reader("image_folder", ImageFolder)
    registry.add_reader("captions", Captions)
    registry.add_reader("img2dataset", Img2Dataset)
    registry.add_reader("imagenet", ImageNet)
    registry.add_reader("csv", Csv)
    registry.add_reader("box_table", BoxTable)
    registry.add_reader("mnist", Mnist)
    registry.add_reader("cifar", Cifar)
    registry.add_reader("numpy", NumPy)
    registry.add_reader("coco", Coco)
    registry.add_reader("voc", Voc)
    registry.add_reader("yolo", Yolo)
    registry.add_reader("labelme", LabelMe)
    registry.add_reader("segmentation", Segmentation)
    registry.add_reader("pattern", Pattern)

    registry.add_schema("auto", Auto)
    registry.add_schema("custom", Custom)
    registry.add_schema("imagenet", ImageNetSchema)
    registry.add_schema("detection", Detection)
    registry.add_schema("deeplab", DeepLab)
    registry.add_schema("tfds", Tfds)
    registry.add_schema("raw", Raw)
    registry.add_schema("mnist", MnistSchema)

    registry.add_transform("resize", Resize)
    registry.add_transform("center_crop", CenterCrop)
    registry.add_transform("color", Color)
    registry.add_transform("filter", Filter)
    registry.add_transform("dedupe", Dedupe)
    registry.add_transform("select", Select)
    registry.add_transform("relabel", Relabel)

    registry.add_recipes(shipped("recipes"))
    registry.add_recipes(shipped("recipes") / "datasets")
