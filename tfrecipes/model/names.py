"""What a sample is called in lists, reports and ledgers."""

from contextvars import ContextVar

from tfrecipes.model.sample import Sample

# The key of the item that is being converted: SHARD#NUMBER, for a record.
current_key: ContextVar[str] = ContextVar("key", default="")


def name_of(sample: Sample) -> str:
    """Its stored file name, or else where it lies in the input."""
    return sample.name or current_key.get()
