"""Lists a job's input, and settles the names and numbers of its classes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from tfrecipes.base.errors import DataError, Error
from tfrecipes.base.hash_set import HashSet
from tfrecipes.base.notes import note
from tfrecipes.base.text import some
from tfrecipes.contracts.file_formats import Container
from tfrecipes.engine.code_hash import code_hash
from tfrecipes.engine.context import Context, asking
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.job import Classes
from tfrecipes.engine.source.checks import check_inputs_read
from tfrecipes.engine.source.table import ItemTable
from tfrecipes.model.classes import ClassMap, label_pairs
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.stored.dataset import StoredDataset


def list_input(context: Context) -> None:
    job = context.job
    if container := job.reader.optional.input_container:
        asking(job.reader, partial(_open_shards, context, container))
    else:
        asking(job.reader, partial(_scan, context))
    if not context.labels and any(t.optional.needs_labels for t in job.transforms):
        context.labels = _infer_class_names(context, context.items())
    _fit_transforms(context)


def _open_shards(context: Context, container: Container) -> None:
    job = context.job
    shards = StoredDataset(
        container, context.source, job.schema.instance, job.reader.optional.records_per_shard
    )
    context.shards = shards
    context.labels, context.sidecars = shards.sidecars()
    schema = asking(job.schema, lambda: shards.schema)
    held = job.schema.holding(schema)
    context.job = replace(job, schema=held, layout=code_hash(held.optional.conclusions or schema))
    used = HashSet(shard.file.path for shard in shards.files)
    check_inputs_read(job, context.source, used, context.files_read, shards.metadata_paths())
    if len(shards.by_folder) == 1:
        return
    each = {folder: found.labels for folder, found in shards.folder_sidecars.items()}
    if job.settings.join_classes:
        for folder in [folder for folder, labels in each.items() if not labels]:
            items = [item for shard in shards.by_folder[folder] for item in shards.records(shard)]
            each[folder] = _infer_class_names(context, items)
        _join(context, {paths.parent(shards.by_folder[f][0].key): each[f] for f in each})
    elif context.labels and (bare := [paths.shown(f) for f, labels in each.items() if not labels]):
        note(f"{some(bare)}: no class names, so its labels are taken to mean what the others' do")


def _scan(context: Context) -> None:
    job, source = context.job, context.source
    listings = {}
    if job.settings.join_classes and len(source.given) > 1:
        apart = (job.reader.instance.scan(Input(given)) for given in source.given)
        listings = dict(zip(_distinct_names(source.given), apart, strict=True))
    # Where none has classes by itself, each may be one: input=[cat,dog].
    if any(listing.labels for listing in listings.values()):
        items: Iterator[Item] = (
            item._replace(key=f"{start}/{item.key}")
            for start, listing in listings.items()
            for item in listing.items
        )
        _join(context, {start: listing.labels for start, listing in listings.items()})
    else:
        listing = job.reader.instance.scan(source)
        items, context.labels = iter(listing.items), listing.labels
    context.table = table = ItemTable(items, job.settings.seed)
    if not table.weights:
        raise DataError(f"{source}: {job.reader} found no samples")
    if key := table.repeated_key():
        raise Error(f"{job.reader} gave two samples the same key, {key}")
    check_inputs_read(job, source, table.paths, context.files_read)
    table.paths = HashSet()  # frees the memory


def _infer_class_names(context: Context, items: Sequence[Item]) -> ClassMap:
    """Read every sample for its classes. A bad one is skipped, to be reported later."""
    results = (result for result in context.map(_label_pairs, items) if isinstance(result, set))
    return ClassMap.from_pairs(chain.from_iterable(results))


def _label_pairs(converter: Converter, item: Item) -> set[tuple[int, str | None]]:
    sample = converter.load(item).sample
    return set() if sample is None else label_pairs(sample)


def _distinct_names(inputs: Sequence[str]) -> list[str]:
    names = [paths.name(path) for path in inputs]
    return [name if names.count(name) == 1 else f"{name}-{n}" for n, name in enumerate(names, 1)]


def _join(context: Context, each: Mapping[str, Mapping[int, str]]) -> None:
    """The first input keeps its numbers, and the classes of the others are found by name."""
    labels = ClassMap()
    numbers = {}
    for start, own in each.items():
        labels, numbers[start] = labels.merge(own)
    context.rename_classes(labels)
    if labels and (bare := [start or "." for start, own in each.items() if not own]):
        note(f"{some(bare)}: no classes, although the other inputs have some")
    if any(numbers.values()):
        context.job = replace(context.job, classes=Classes(joined=numbers))


def _first_sample(context: Context) -> Sample | None:
    shards = context.shards
    items = chain.from_iterable(map(shards.records, shards.files)) if shards else context.items()
    found = (next(context.map(_sample, [item])) for item in items)
    return next((sample for sample in found if isinstance(sample, Sample)), None)


def _sample(converter: Converter, item: Item) -> Sample | None:
    sample = converter.load(item).sample
    return sample and sample.replace(origin=None)


def _fit_transforms(context: Context) -> None:
    job, labels = context.job, context.labels
    transforms, fitted = list(job.transforms), []
    for position, transform in enumerate(transforms):
        if (with_sample := transform.optional.with_sample) and (first := _first_sample(context)):
            transform = transform.holding(asking(transform, partial(with_sample, first)))
            transforms[position] = transform
        if map_labels := transform.optional.map_labels:
            instance, labels = asking(transform, partial(map_labels, labels))
            transforms[position] = transform.holding(instance)
            fitted.append(code_hash(instance))
    classes = replace(job.classes, names=dict(context.labels))
    context.job = replace(job, transforms=tuple(transforms), fitted=tuple(fitted), classes=classes)
    context.rename_classes({int(n) + job.label_offset: name for n, name in labels.items()})
