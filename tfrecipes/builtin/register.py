"""The built-in plugins and recipes, registered by the same hook as anyone else's."""

from tfrecipes.base.shipped import shipped
from tfrecipes.builtin.codecs import register as codecs
from tfrecipes.builtin.containers import register as containers
from tfrecipes.builtin.executors import register as executors
from tfrecipes.builtin.exporters import register as exporters
from tfrecipes.builtin.metrics import register as metrics
from tfrecipes.builtin.readers import register as readers
from tfrecipes.builtin.schemas import register as schemas
from tfrecipes.builtin.transforms import register as transforms
from tfrecipes.contracts.registry import Registry


def tfrecipes_register(registry: Registry) -> None:
    for kind in (codecs, containers, executors, exporters, metrics, readers, schemas, transforms):
        kind.register(registry)
    registry.add_recipes(shipped("recipes"))
