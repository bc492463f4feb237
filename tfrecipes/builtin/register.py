"""The built-in plugins and recipes, registered by the same hook as anyone else's."""

from typing import TYPE_CHECKING

from tfrecipes.base.shipped import shipped
from tfrecipes.builtin.codecs.opencv import OpenCV
from tfrecipes.builtin.codecs.pil import Pil
from tfrecipes.builtin.codecs.tf import TensorFlow
from tfrecipes.builtin.executors.local import Local
from tfrecipes.builtin.readers.annotated.coco import Coco
from tfrecipes.builtin.readers.annotated.segmentation import Segmentation
from tfrecipes.builtin.readers.annotated.voc import Voc
from tfrecipes.builtin.readers.annotated.yolo import Yolo
from tfrecipes.builtin.readers.arrays.cifar import Cifar
from tfrecipes.builtin.readers.arrays.mnist import Mnist
from tfrecipes.builtin.readers.arrays.numpy import NumPy
from tfrecipes.builtin.readers.folders.image_folder import ImageFolder
from tfrecipes.builtin.readers.folders.imagenet import ImageNet
from tfrecipes.builtin.readers.records import TFRecords
from tfrecipes.builtin.readers.tables.csv import Csv
from tfrecipes.builtin.schemas import named
from tfrecipes.builtin.transforms.resize import Resize
from tfrecipes.builtin.transforms.simple import CenterCrop, Color, Dedupe, Filter

if TYPE_CHECKING:
    from tfrecipes.config.registry import Registry


def tfrecipes_register(registry: "Registry") -> None:
    registry.add_reader("tfrecord", TFRecords)
    registry.add_reader("image_folder", ImageFolder)
    registry.add_reader("imagenet", ImageNet)
    registry.add_reader("csv", Csv)
    registry.add_reader("mnist", Mnist)
    registry.add_reader("cifar", Cifar)
    registry.add_reader("numpy", NumPy)
    registry.add_reader("coco", Coco)
    registry.add_reader("voc", Voc)
    registry.add_reader("yolo", Yolo)
    registry.add_reader("segmentation", Segmentation)

    registry.add_codec("pil", Pil)
    registry.add_codec("opencv", OpenCV)
    registry.add_codec("tf", TensorFlow)

    registry.add_transform("resize", Resize)
    registry.add_transform("center_crop", CenterCrop)
    registry.add_transform("color", Color)
    registry.add_transform("filter", Filter)
    registry.add_transform("dedupe", Dedupe)

    registry.add_schema("auto", named.Auto)
    registry.add_schema("custom", named.Custom)
    registry.add_schema("imagenet", named.ImageNet)
    registry.add_schema("detection", named.Detection)
    registry.add_schema("deeplab", named.DeepLab)
    registry.add_schema("tfds", named.Tfds)
    registry.add_schema("raw", named.Raw)
    registry.add_schema("mnist", named.Mnist)

    registry.add_executor("local", Local)
    registry.add_recipes(shipped("recipes"))
