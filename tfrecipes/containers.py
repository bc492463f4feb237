"""The public types and helpers for writing a container plugin."""

from tfrecipes.base.limits import check_expansion, check_record_size
from tfrecipes.builtin.containers.foreign.input import ForeignInput
from tfrecipes.builtin.containers.foreign.layout import ForeignLayout
from tfrecipes.builtin.containers.foreign.rows import ForeignRow
from tfrecipes.builtin.containers.helpers import class_names, read_sidecars, record_of
from tfrecipes.builtin.readers.common.archives import resolve_tar_links
from tfrecipes.builtin.tfds_metadata import tfds_files
from tfrecipes.contracts.file_formats import (
    Assembled,
    Container,
    FinishedDataset,
    NewShard,
    Part,
    ShardFile,
    Sidecars,
)
from tfrecipes.model.boxes import BoxOrder
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.roles import Role
from tfrecipes.storage.checksum_file import ChecksumFile
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.file import damage_error
from tfrecipes.storage.item import read_ahead
from tfrecipes.storage.parquet import open_parquet, parquet_batches
from tfrecipes.stored.sampling import sample_shards

__all__ = [
    "Assembled",
    "BoxOrder",
    "ChecksumFile",
    "Container",
    "DiskList",
    "FinishedDataset",
    "ForeignInput",
    "ForeignLayout",
    "ForeignRow",
    "NewShard",
    "Part",
    "Record",
    "Role",
    "ShardFile",
    "Sidecars",
    "check_expansion",
    "check_record_size",
    "class_names",
    "damage_error",
    "open_parquet",
    "parquet_batches",
    "read_ahead",
    "read_sidecars",
    "record_of",
    "resolve_tar_links",
    "sample_shards",
    "tfds_files",
]
