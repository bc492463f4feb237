"""The samples of a previous output."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.engine.context import Context
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.convert.traits import Traits, image_hash
from tfrecipes.engine.output.contents import Contents
from tfrecipes.engine.output.folder import Receipt
from tfrecipes.engine.output.ledger import WRITTEN, Entry
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads
from tfrecipes.stored.dataset import read_sample


class OldSample(NamedTuple):
    entry: Entry  # has no key, if the shard has no ledger
    receipt: Receipt
    number: int  # of its record in the shard, if it has one


def old_samples(context: Context, previous: Contents, splits: Iterable[str]) -> list[OldSample]:
    folder, chosen = previous.folder, set(splits)
    receipts = [
        receipt for _, receipt in sorted(previous.receipts.items()) if receipt.split in chosen
    ]
    found = []
    ledgers = in_threads(folder.entries, receipts, folder.threads)
    for receipt, entries in zip(receipts, ledgers, strict=True):
        number = 0
        for entry in _from_records(context, previous, receipt) if entries is None else entries:
            found.append(OldSample(entry, receipt, number))
            number += entry.fate == WRITTEN
    return found


def records_of(context: Context, previous: Contents, receipt: Receipt) -> list[Item]:
    file = File.at(previous.folder.at(receipt.name))
    shard = ShardFile(file, receipt.name, receipt.split)
    return list(context.job.previous_container.instance.list_records(shard, whole=False))


def _from_records(context: Context, previous: Contents, receipt: Receipt) -> Iterator[Entry]:
    """Release 0.1.0 kept no ledgers, so all that is known is what the records themselves hold."""
    records = records_of(context, previous, receipt)
    for record, traits in zip(records, context.map(_stored_traits, records), strict=True):
        if isinstance(traits, DataError):
            where = context.job.previous_container.optional.locate(record)
            raise DataError(
                f"{where}: {traits.message}, so the split of its sample cannot be kept",
                "update with the schema that wrote it; or add overwrite=true, without update",
            )
        assert isinstance(traits, Traits)
        yield Entry("", 0, WRITTEN, *traits)


def _stored_traits(converter: Converter, item: Item) -> Traits:
    job = converter.job
    (record,) = job.previous_container.instance.read([item])
    sample = read_sample(record, job.writing_schema.instance)
    return Traits(sample.name, image_hash(sample.image))
