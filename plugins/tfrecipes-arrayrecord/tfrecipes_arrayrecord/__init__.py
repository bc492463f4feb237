"""The ArrayRecord container for tfrecipes."""

from tfrecipes import Registry
from tfrecipes_arrayrecord.container import ArrayRecord

tfrecipes_revision = "0.1.0"  # the last version that changed the bytes


def tfrecipes_register(registry: Registry) -> None:
    registry.add_container("arrayrecord", ArrayRecord)
