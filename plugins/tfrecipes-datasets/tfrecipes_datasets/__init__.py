"""WebDataset and Parquet for tfrecipes: a reader and a container for each."""

from pathlib import Path

from tfrecipes import Registry
from tfrecipes_datasets.parquet.container import ParquetFiles
from tfrecipes_datasets.parquet.reader import Parquet
from tfrecipes_datasets.webdataset.container import WebDatasetTars
from tfrecipes_datasets.webdataset.reader import WebDataset

tfrecipes_revision = "0.1.0"  # the last version that changed the bytes


def tfrecipes_register(registry: Registry) -> None:
    registry.add_reader("webdataset", WebDataset)
    registry.add_reader("parquet", Parquet)
    registry.add_container("webdataset", WebDatasetTars)
    registry.add_container("parquet", ParquetFiles)
    registry.add_recipes(Path(__file__).parent / "recipes")
