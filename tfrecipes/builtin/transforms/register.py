from tfrecipes.builtin.transforms.color import Color
from tfrecipes.builtin.transforms.dedupe import Dedupe
from tfrecipes.builtin.transforms.editing.relabel import Relabel
from tfrecipes.builtin.transforms.editing.select import Select
from tfrecipes.builtin.transforms.resize import Resize
from tfrecipes.builtin.transforms.simple import CenterCrop, Filter
from tfrecipes.contracts.registry import Registry


def register(registry: Registry) -> None:
    registry.add_transform("resize", Resize)
    registry.add_transform("center_crop", CenterCrop)
    registry.add_transform("color", Color)
    registry.add_transform("filter", Filter)
    registry.add_transform("dedupe", Dedupe)
    registry.add_transform("select", Select)
    registry.add_transform("relabel", Relabel)
