"""Contract checks for a plugin's own tests, under any test runner.

Each takes an instance of a plugin, and raises `AssertionError` at the first broken promise.
An exception from the plugin itself passes through.
"""

from tfrecipes.testing._container import check_container
from tfrecipes.testing._executor import check_executor
from tfrecipes.testing._exporter import check_exporter
from tfrecipes.testing._pixels import check_codec, check_metric
from tfrecipes.testing._samples import check_reader, check_schema, check_transform

__all__ = [
    "check_codec",
    "check_container",
    "check_executor",
    "check_exporter",
    "check_metric",
    "check_reader",
    "check_schema",
    "check_transform",
]
