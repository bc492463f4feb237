"""WebDataset and Parquet readers for tfrecipes."""

from pathlib import Path

from tfrecipes import Registry
from tfrecipes_datasets.parquet import Parquet
from tfrecipes_datasets.webdataset import WebDataset


def tfrecipes_register(registry: Registry) -> None:
    registry.add_reader("webdataset", WebDataset)
    registry.add_reader("parquet", Parquet)
    registry.add_recipes(Path(__file__).parent / "recipes")
