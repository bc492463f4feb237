"""The built-in plugins and recipes, registered by the same hook as anyone else's."""

from tfrecipes.base.package import data_folder
from tfrecipes.builtin.codecs import OpenCV, Pil, TensorFlow
from tfrecipes.builtin.containers.tfrecord.container import TFRecord
from tfrecipes.builtin.executors import Local
from tfrecipes.builtin.metrics import Psnr, Ssim
from tfrecipes.builtin.schemas.named import Auto, Custom, DeepLab, Detection, Raw, Tfds
from tfrecipes.builtin.schemas.named import ImageNet as ImageNetSchema
from tfrecipes.builtin.schemas.named import Mnist as MnistSchema
from tfrecipes.builtin.transforms.editing import Relabel, Select
from tfrecipes.builtin.transforms.filters import Dedupe, Filter
from tfrecipes.builtin.transforms.pixels import CenterCrop, Color, Resize
from tfrecipes.builtin.transforms.tiles import Tile
from tfrecipes.contracts.registry import Registry

# These are many and large, and a job uses one at most, so each is imported when it is looked at.
_READERS = {
    "tfrecord": "records:TFRecords",
    "records": "records:Records",
    "image_folder": "image_folder:ImageFolder",
    "captions": "image_folder:Captions",
    "img2dataset": "tables.img2dataset:Img2Dataset",
    "imagenet": "imagenet:ImageNet",
    "csv": "tables.reader:Csv",
    "box_table": "tables.reader:BoxTable",
    "mnist": "mnist:Mnist",
    "cifar": "cifar:Cifar",
    "numpy": "arrays:NumPy",
    "coco": "coco:Coco",
    "voc": "voc:Voc",
    "yolo": "yolo:Yolo",
    "labelme": "labelme:LabelMe",
    "segmentation": "masks:Segmentation",
    "pattern": "pattern.reader:Pattern",
}
_EXPORTERS = {
    "table": "folders:Table",
    "folders": "folders:Folders",
    "coco": "coco:Coco",
    "yolo": "yolo:Yolo",
    "voc": "voc:Voc",
    "segmentation": "folders:Segmentation",
}


def tfrecipes_register(registry: Registry) -> None:
    """Add the built-in plugins and recipes to `registry`."""
    registry.add_codec("pil", Pil)
    registry.add_codec("opencv", OpenCV)
    registry.add_codec("tf", TensorFlow)

    registry.add_container("tfrecord", TFRecord)

    registry.add_executor("local", Local)

    registry.add_metric("ssim", Ssim)
    registry.add_metric("psnr", Psnr)

    for kind, classes in (("reader", _READERS), ("exporter", _EXPORTERS)):
        for name, location in classes.items():
            registry._store(kind, name, f"tfrecipes.builtin.{kind}s.{location}")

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
    registry.add_transform("tile", Tile)
    registry.add_transform("color", Color)
    registry.add_transform("filter", Filter)
    registry.add_transform("dedupe", Dedupe)
    registry.add_transform("select", Select)
    registry.add_transform("relabel", Relabel)

    registry.add_recipes(data_folder("recipes"))
    registry.add_recipes(data_folder("recipes") / "datasets")
