"""A libvips codec for tfrecipes."""

from tfrecipes import Registry
from tfrecipes_vips.codec import Vips

tfrecipes_revision = "0.1.0"  # the last version that changed the bytes


def tfrecipes_register(registry: Registry) -> None:
    registry.add_codec("vips", Vips)
