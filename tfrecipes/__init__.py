"""Write, resize, re-encode, check and repair image TFRecords.

The names here, with `tfrecipes.testing`, are the whole public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfrecipes.base.version import __version__ as __version__

if TYPE_CHECKING:
    from tfrecipes.api import run as run
    from tfrecipes.base.errors import ConfigError as ConfigError
    from tfrecipes.base.errors import DataError as DataError
    from tfrecipes.base.errors import Drop as Drop
    from tfrecipes.base.errors import Error as Error
    from tfrecipes.base.notes import note as note
    from tfrecipes.config.registry import hookimpl as hookimpl
    from tfrecipes.config.registry import registry as registry
    from tfrecipes.contracts.reader import Listing as Listing
    from tfrecipes.contracts.registry import Registry as Registry
    from tfrecipes.engine.result import Result as Result
    from tfrecipes.imaging.formats import Encoding as Encoding
    from tfrecipes.imaging.formats import Header as Header
    from tfrecipes.loading.dataset import Dataset as Dataset
    from tfrecipes.model.features import Bytes as Bytes
    from tfrecipes.model.features import Floats as Floats
    from tfrecipes.model.features import Ints as Ints
    from tfrecipes.model.image import Image as Image
    from tfrecipes.model.objects import Objects as Objects
    from tfrecipes.model.sample import Sample as Sample
    from tfrecipes.storage.file import File as File
    from tfrecipes.storage.input import Input as Input
    from tfrecipes.storage.item import Item as Item
    from tfrecipes.storage.scratch import scratch_folder as scratch_folder

# Imported on first use, so that a command pays only for what it needs.
_HOMES = {
    "Bytes": "model.features",
    "ConfigError": "base.errors",
    "DataError": "base.errors",
    "Dataset": "loading.dataset",
    "Drop": "base.errors",
    "Encoding": "imaging.formats",
    "Error": "base.errors",
    "File": "storage.file",
    "Floats": "model.features",
    "Header": "imaging.formats",
    "Image": "model.image",
    "Input": "storage.input",
    "Ints": "model.features",
    "Item": "storage.item",
    "Listing": "contracts.reader",
    "Objects": "model.objects",
    "Registry": "contracts.registry",
    "Result": "engine.result",
    "Sample": "model.sample",
    "hookimpl": "config.registry",
    "note": "base.notes",
    "registry": "config.registry",
    "run": "api",
    "scratch_folder": "storage.scratch",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'tfrecipes' has no attribute {name!r}")
        return getattr(import_module(f"tfrecipes.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
