"""The ArrayRecord container for tfrecipes."""

from tfrecipes import Registry
from tfrecipes_arrayrecord.container import ArrayRecord


def tfrecipes_register(registry: Registry) -> None:
    registry.add_container("arrayrecord", ArrayRecord)
