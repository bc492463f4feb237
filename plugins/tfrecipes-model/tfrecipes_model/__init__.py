"""A tfrecipes metric that asks a model what an image has lost."""

from tfrecipes import Registry
from tfrecipes_model.metric import Model

__all__ = ["Model"]


def tfrecipes_register(registry: Registry) -> None:
    registry.add_metric("model", Model)
