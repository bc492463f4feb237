"""A tfrecipes codec that resizes a JPEG's own planes."""

from tfrecipes import Registry
from tfrecipes_turbo.codec import Turbo


def tfrecipes_register(registry: Registry) -> None:
    registry.add_codec("turbo", Turbo)
