"""A reader, a transform, a schema and a recipe for tfrecipes."""

from pathlib import Path

from tfrecipes import Registry
from tfrecipes_example.compact import Compact
from tfrecipes_example.mirror import Mirror
from tfrecipes_example.prefixed import Prefixed

tfrecipes_revision = "0.1.0"  # the last version that changed the bytes


def tfrecipes_register(registry: Registry) -> None:
    registry.add_reader("prefixed", Prefixed)
    registry.add_transform("mirror", Mirror)
    registry.add_schema("compact", Compact)
    registry.add_recipes(Path(__file__).parent / "recipes")
