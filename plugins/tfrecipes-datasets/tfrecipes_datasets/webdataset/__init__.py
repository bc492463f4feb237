"""WebDataset tars: a reader of samples, and a container of records."""

from tfrecipes_datasets.webdataset.reader import WebDataset

__all__ = ["WebDataset"]
