from tfrecipes.builtin.executors.local import Local
from tfrecipes.contracts.registry import Registry


def register(registry: Registry) -> None:
    registry.add_executor("local", Local)
