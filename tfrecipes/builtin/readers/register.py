from tfrecipes.builtin.readers.annotated.coco.reader import Coco
from tfrecipes.builtin.readers.annotated.labelme import LabelMe
from tfrecipes.builtin.readers.annotated.masks.reader import Segmentation
from tfrecipes.builtin.readers.annotated.voc.reader import Voc
from tfrecipes.builtin.readers.annotated.yolo.reader import Yolo
from tfrecipes.builtin.readers.arrays.cifar import Cifar
from tfrecipes.builtin.readers.arrays.mnist import Mnist
from tfrecipes.builtin.readers.arrays.numpy import NumPy
from tfrecipes.builtin.readers.folders.image_folder import ImageFolder
from tfrecipes.builtin.readers.folders.imagenet import ImageNet
from tfrecipes.builtin.readers.records import Records, TFRecords
from tfrecipes.builtin.readers.tables.csv import BoxTable, Csv
from tfrecipes.contracts.registry import Registry


def register(registry: Registry) -> None:
    registry.add_reader("tfrecord", TFRecords)
    registry.add_reader("records", Records)
    registry.add_reader("image_folder", ImageFolder)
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
