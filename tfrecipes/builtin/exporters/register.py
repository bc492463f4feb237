from tfrecipes.contracts.registry import Registry


def register(registry: Registry) -> None:
    pass
