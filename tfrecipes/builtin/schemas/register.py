from tfrecipes.builtin.schemas import named
from tfrecipes.contracts.registry import Registry


def register(registry: Registry) -> None:
    registry.add_schema("auto", named.Auto)
    registry.add_schema("custom", named.Custom)
    registry.add_schema("imagenet", named.ImageNet)
    registry.add_schema("detection", named.Detection)
    registry.add_schema("deeplab", named.DeepLab)
    registry.add_schema("tfds", named.Tfds)
    registry.add_schema("raw", named.Raw)
    registry.add_schema("mnist", named.Mnist)
