"""A libvips codec for tfrecipes."""

from tfrecipes import Registry
from tfrecipes_vips.codec import Vips


def tfrecipes_register(registry: Registry) -> None:
    registry.add_codec("vips", Vips)
