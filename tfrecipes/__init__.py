"""Turn images into training shards, and resize, check, update and load them.

The names in __init__.pyi, with `tfrecipes.testing` and `tfrecipes.containers`, are the whole
public API. Each is imported on first use, so that a command pays only for what it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("__version__")
