"""A tfrecipes codec that resizes a JPEG's own planes."""

from tfrecipes import Registry
from tfrecipes_turbo.codec import Turbo

tfrecipes_revision = "0.1.0"  # the last version that changed the bytes


def tfrecipes_register(registry: Registry) -> None:
    registry.add_codec("turbo", Turbo)
