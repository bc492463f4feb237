from tfrecipes.builtin.containers.tfrecord.container import TFRecord
from tfrecipes.contracts.registry import Registry


def register(registry: Registry) -> None:
    registry.add_container("tfrecord", TFRecord)
