"""Hugging Face style Parquet: a reader of samples, and a container of records."""

from tfrecipes_datasets.parquet.reader import Parquet

__all__ = ["Parquet"]
