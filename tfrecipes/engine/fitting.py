"""Starts a job's workers, lists its input, and fits the job to that input."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from tfrecipes.base.errors import DataError, Error, plugin_errors
from tfrecipes.base.hash_set import HashSet
from tfrecipes.base.limits import limits, using
from tfrecipes.base.notes import collecting, note
from tfrecipes.base.processes import usable_cores
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.base.text import count, first_few
from tfrecipes.contracts.conversion import pool_size, with_formats_of
from tfrecipes.contracts.file_formats import Container
from tfrecipes.engine.code_hash import code_hash
from tfrecipes.engine.context import Context, ListedInput, Observer, rank_of
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.identity import has_class_mask
from tfrecipes.engine.input_checks import check_inputs_read, reading_of
from tfrecipes.engine.item_table import ItemTable
from tfrecipes.engine.job import Job
from tfrecipes.engine.planning.preflight import with_fitted_container
from tfrecipes.engine.planning.quality import with_chosen_quality
from tfrecipes.engine.previous import PreviousOutput
from tfrecipes.model.classes import ClassMap, label_pairs
from tfrecipes.model.labels import without_label_files
from tfrecipes.model.reading import ListingSummary, describe_classes
from tfrecipes.model.records import roles
from tfrecipes.model.sample import Sample, Sizes, look_aligned
from tfrecipes.storage import paths
from tfrecipes.storage.file import files_read
from tfrecipes.storage.ignore import ignoring
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import scratch
from tfrecipes.stored.dataset import StoredDataset
from tfrecipes.stored.foreign import fitted_to_input, keeping_layout

_ALIGNMENT_SAMPLES = 64


@contextlib.contextmanager
def open_context(job: Job, source: Input, folder: str, observer: Observer) -> Iterator[Context]:
    """Yield a context whose job is fitted to its input, for a tool that writes no dataset."""
    with start_job(job, source, folder, observer) as context:
        yield replace(context, job=fit_job(context))


@contextlib.contextmanager
def start_job(job: Job, source: Input, folder: str, observer: Observer) -> Iterator[Context]:
    """Start the workers, list the input, and yield a context whose job is yet to be fitted.

    `folder` takes temporary files.
    """
    rank, workers = rank_of(job), job.settings.workers
    workers = workers if isinstance(workers, int) else usable_cores(rank.on_host)
    with contextlib.ExitStack() as stack:
        stack.enter_context(using(scratch, folder))
        stack.enter_context(using(limits, job.settings.limits))
        stack.enter_context(with_formats_of(job.codec.instance))
        with plugin_errors(job.executor):
            pool = stack.enter_context(job.executor.instance.open(workers))
        listed = ListedInput()
        with (
            _track_reads_and_notes(listed, observer),
            using(ignoring, source.ignore),
            plugin_errors(job.reader),
        ):
            if container := job.reader.optional.input_container:
                job, container = _fit_input_container(job, source, container)
                _list_shards(job, source, container, listed)
            else:
                list_items = partial(_list_items, job, source, listed)
                reading = job.review(list_items) if job.review else list_items()
                listed.summary = reading.summary()
                listed.may_be_misread = bool(reading.detection_warnings)
                del reading  # frees the memory
        job = replace(job, scratch=folder)
        yield Context(job, source, listed, pool, pool_size(pool, workers), rank, folder, observer)


@contextlib.contextmanager
def _track_reads_and_notes(listed: ListedInput, observer: Observer) -> Iterator[None]:
    """Record the files that a block reads, and turn its notes into warnings."""
    with collecting() as notes, using(files_read, listed.files_read):
        yield
    for message in notes:
        if message not in observer.warnings:  # a job may be fitted twice
            observer.report(message)


def _fit_input_container(job: Job, source: Input, container: Container) -> tuple[Job, Container]:
    """Fit the input's container, and return it with the job that uses it.

    A job that keeps the layout of someone else's shards writes through the same container.
    """
    reader = job.reader
    container = fitted_to_input(container, source, reader.optional.input_config)
    is_rewrite = type(container) is type(job.container.instance) and job.keeps_features
    if is_rewrite and (kept := keeping_layout(container, source, job.settings.keeps_shard_names)):
        container, job = kept, replace(job, container=job.container.with_instance(kept))
        if job.previous_container.name == job.container.name:
            job = replace(job, previous_container=job.container)
    if with_container := reader.optional.with_container:
        job = replace(job, reader=reader.with_instance(with_container(container)))
    return job, container


def _list_shards(job: Job, source: Input, container: Container, listed: ListedInput) -> None:
    limit = job.reader.optional.records_per_shard
    shards = StoredDataset(container, source, job.schema.instance, limit, str(job.schema))
    listed.shards = shards
    listed.labels, listed.roles = shards.sidecars().labels, shards.optional.input_roles
    _ = shards.schema  # fitting it reads sidecars, which must not be reported as unread
    used = HashSet(shard.file.path for shard in shards.files)
    check_inputs_read(job, source, used, listed.files_read, shards.metadata_paths())
    records = shards.stated_record_count()
    amount = "records" if records is None else count(records, "record")
    classes = describe_classes(list(listed.labels.values())) if listed.labels else "no class names"
    splits = first_few(sorted({shard.split for shard in shards.files}))
    listed.summary = f"{amount} in {count(len(shards.files), 'shard')} of {splits}, {classes}"


def _list_items(job: Job, source: Input, listed: ListedInput) -> ListingSummary:
    listings = {}
    if job.settings.join_classes and len(source.given) > 1:
        each = (job.reader.instance.scan(Input(given)) for given in source.given)
        listings = dict(zip(_distinct_names(source.given), each, strict=True))
    # Where no input has classes by itself, each may be one: input=[cat,dog].
    if any(listing.labels for listing in listings.values()):
        items: Iterable[Item] = (
            item._replace(key=f"{prefix}/{item.key}")
            for prefix, listing in listings.items()
            for item in listing.items
        )
        listed.labels_by_input = {prefix: listing.labels for prefix, listing in listings.items()}
        listed.has_others = any(listing.has_others for listing in listings.values())
    else:
        listing = job.reader.instance.scan(source)
        items, listed.labels, listed.has_others = listing.items, listing.labels, listing.has_others
        listed.sidecars, listed.roles = listing.sidecars, listing.roles
    listed.table = table = ItemTable(items, job.settings.seed)
    if not table.weights:
        raise DataError(f"{source}: {job.reader} found no samples")
    if key := table.find_repeated_key():
        raise Error(f"{job.reader} gave two samples the same key, {key}")
    unread = check_inputs_read(job, source, table.paths, listed.files_read)
    table.paths = HashSet()  # frees the memory
    joined = (name for labels in listed.labels_by_input.values() for name in labels.values())
    read = job.reader.instance.read if job.reader.is_built_in else None
    return reading_of(source, table, listed.labels.values() or dict.fromkeys(joined), unread, read)


def _distinct_names(inputs: Sequence[str]) -> list[str]:
    names = [paths.name(path) for path in inputs]
    return [name if names.count(name) == 1 else f"{name}-{n}" for n, name in enumerate(names, 1)]


def fit_job(context: Context, previous: PreviousOutput | None = None) -> Job:
    """Return the context's job, fitted to its input and to the output that it updates, if any.

    Only a fitted job has its final fingerprints. Each step may read samples through the job as the
    steps before it have left it.
    """
    with _track_reads_and_notes(context.listed, context.observer):
        job = _fit_schema(context)
        job = _number_input_classes(replace(context, job=job))
        if previous:
            job = _pin_classes(replace(context, job=previous.inherit_draw(job)), previous)
        job = _fit_transforms(replace(context, job=job))
        job = _find_aligned_images(replace(context, job=job))
        if previous:
            job = _restore_class_numbers(
                job, previous, previous.has_same_class_settings(context.job)
            )
    job = with_fitted_container(replace(context, job=job))
    return with_chosen_quality(replace(context, job=job))


def _fit_schema(context: Context) -> Job:
    job, shards = context.job, context.shards
    if shards is None:
        return replace(job, sidecars=context.listed.sidecars)
    schema = job.schema.with_instance(shards.schema)
    schema_hash = code_hash(schema.optional.conclusions or schema.instance)
    wanted = roles.LABELS, roles.TEXTS, roles.TARGET
    job = replace(job, label_roles={k: r for k, r in shards.feature_roles().items() if r in wanted})
    return replace(job, schema=schema, schema_hash=schema_hash, sidecars=shards.sidecars().texts)


def _number_input_classes(context: Context) -> Job:
    """Return the job with the input's class names: stated, joined, or inferred from samples."""
    job = context.job
    job = replace(job, classes=replace(job.classes, output=context.listed.labels))
    if labels_by_input := context.listed.labels_by_input or _labels_by_folder(context):
        # The first input keeps its numbers, and the classes of the others are found by name.
        labels, joined = ClassMap(), {}
        for prefix, input_labels in labels_by_input.items():
            labels, joined[prefix] = labels.merge(input_labels)
        unlabelled = [prefix or "." for prefix, names in labels_by_input.items() if not names]
        if labels and unlabelled:
            note(f"{first_few(unlabelled)}: no classes, although the other inputs have some")
        job = _with_classes(job, labels, joined=joined if any(joined.values()) else {})
    names = job.classes.output
    if not names and any(transform.optional.needs_labels for transform in job.transforms):
        names = _infer_class_names(context, context.items())
    return replace(job, classes=replace(job.classes, input=names, names=names, output=names))


def _labels_by_folder(context: Context) -> dict[str, Mapping[int, str]]:
    """Return the classes of each folder of shards by its key prefix, if they are to be joined."""
    shards = context.shards
    if shards is None or len(shards.by_folder) == 1:
        return {}
    stated = {folder: sidecars.labels for folder, sidecars in shards.folder_sidecars.items()}
    if not context.job.settings.join_classes:
        unnamed = [paths.shown(folder) for folder, labels in stated.items() if not labels]
        if context.listed.labels and unnamed:
            note(
                f"{first_few(unnamed)}: no class names, "
                "so its labels are taken to mean what the others' do"
            )
        return {}
    by_prefix = {}
    for folder, labels in stated.items():
        files = shards.by_folder[folder]
        records = chain.from_iterable(map(shards.records, files))
        by_prefix[paths.parent(files[0].key)] = labels or _infer_class_names(context, list(records))
    return by_prefix


def _infer_class_names(context: Context, items: Sequence[Item]) -> ClassMap:
    """Return the class names found by reading every item. Bad items are reported later."""
    context = context.without_requests()
    results = (result for result in context.map(_label_pairs, items) if isinstance(result, set))
    return ClassMap.from_pairs(chain.from_iterable(results))


def _label_pairs(converter: Converter, item: Item) -> set[tuple[int, str | None]]:
    sample = converter.load(item).sample
    return set() if sample is None else label_pairs(sample)


def _pin_classes(context: Context, previous: PreviousOutput) -> Job:
    """Return the job with its classes given their previous numbers before any transform runs."""
    job, labels = context.job, context.job.classes.input
    if not labels:
        return job
    known, reserved = previous.known_classes(job)
    renamed = {
        number: name
        for number, name in labels.items()
        if number in known and name not in known.values() and known[number] not in labels.values()
    }
    # A mask's values cannot move, so a new name for one of them is a correction, not a new class.
    if renamed and (first := _first_sample(context)) and has_class_mask(first):
        known |= renamed
    placeholders = {number: f"\0{number}" for number in reserved}
    merged, pinned = ClassMap(known | placeholders).merge(labels)
    names = {number: name for number, name in merged.items() if number not in reserved}
    if pinned and not all(transform.is_built_in for transform in job.transforms):
        # Release 0.2.0 showed such transforms the input's numbers, so its records are not ours.
        job = replace(job, transform_hashes=("pinned",))
    return _with_classes(job, names, pinned=pinned, names=names)


def _fit_transforms(context: Context) -> Job:
    """Return the job with each transform fitted to the first sample and to the class names."""
    job, labels = context.job, context.job.classes.names
    transforms, hashes = [], list(job.transform_hashes)
    for transform in job.transforms:
        if (with_sample := transform.optional.with_sample) and (first := _first_sample(context)):
            with plugin_errors(transform):
                transform = transform.with_instance(with_sample(first))
        if map_labels := transform.optional.map_labels:
            with plugin_errors(transform):
                instance, labels = map_labels(labels)
            transform = transform.with_instance(instance)
            hashes.append(code_hash(instance))
        transforms.append(transform)
    job = replace(job, transforms=tuple(transforms), transform_hashes=tuple(hashes))
    return _with_classes(job, {int(n) + job.label_offset: name for n, name in labels.items()})


def _find_aligned_images(context: Context) -> Job:
    """Return the job with the names of the aligned images of files. A schema marks a record's."""
    job = context.job
    if job.transforms and job.schema.optional.scaled_images:
        return _with_scaled_images(job, job.schema.optional.scaled_images)
    if not (context.listed.has_others and job.transforms and job.schema.optional.aligned is None):
        return job
    sizes: dict[str, list[Sizes]] = {}
    for result in context.map(_image_sizes, sample_evenly(context.items(), _ALIGNMENT_SAMPLES)):
        if isinstance(result, dict):
            for name, pair in result.items():
                sizes.setdefault(name, []).append(pair)
    aligned = frozenset(name for name, pairs in sizes.items() if look_aligned(pairs))
    for name in sorted(sizes.keys() - aligned):
        if _is_mostly_scaled(sizes[name]):
            note(
                f"{name} has one size ratio to most images but not to all, so it is transformed "
                "by itself; if it shows the same scene, add schema.aligned=true"
            )
    # Images of equal size come out the same either way, so they keep their fingerprint.
    scaled = [name for name in sorted(aligned) if any(a != b for a, b in sizes[name])]
    return _with_scaled_images(replace(job, aligned=aligned), scaled)


def _with_scaled_images(job: Job, names: Sequence[str]) -> Job:
    """Return the job with a new fingerprint, since release 0.2.0 resized such images alone."""
    hashes = (*job.transform_hashes, *(f"aligned {name}" for name in names))
    return replace(job, transform_hashes=hashes)


def _is_mostly_scaled(pairs: Sequence[Sizes]) -> bool:
    """Return whether nearly all further images have the median size ratio, and that is not 1."""
    by_ratio = sorted(pairs, key=lambda pair: pair[1][0] / pair[0][0])
    main, other = median = by_ratio[len(pairs) // 2]
    return main != other and sum(look_aligned([median, pair]) for pair in pairs) > 0.8 * len(pairs)


def _image_sizes(converter: Converter, item: Item) -> dict[str, Sizes]:
    if (sample := converter.load(item).sample) is None:
        return {}
    return {name: (sample.image.size, other.image.size) for name, other in sample.others.items()}


def _restore_class_numbers(job: Job, previous: PreviousOutput, same_settings: bool) -> Job:
    """Return the job with its output classes renumbered to match the previous output's.

    Pinning is not always enough: a transform that closes gaps or adds a class numbers by what it
    is given, so a new class can shift its results.
    """
    old, new, offset = previous.labels, job.classes.output, job.label_offset
    old_names = set(old.values())
    moved = [name for n, name in new.items() if old.get(n) != name and name in old_names]
    if not moved:
        return job
    transforms_renumber = any(job.classes.names.get(n - offset) != name for n, name in new.items())
    if previous.label_offset(job) == offset and (same_settings or not transforms_renumber):
        merged, numbers = ClassMap(old).merge(new)
        restored = {before - offset: after - offset for before, after in numbers.items()}
        return _with_classes(job, merged, restored=restored)
    note(f"the settings give these classes other numbers than they had before: {first_few(moved)}")
    return job


def _with_classes(job: Job, labels: Mapping[int, str], **numbering: object) -> Job:
    """Return the job with other output classes, and without the sidecars that list the old ones."""
    old = job.classes.output
    sidecars = job.sidecars if labels == old else without_label_files(job.sidecars, old)
    classes = replace(job.classes, output=labels, **numbering)  # type: ignore[arg-type]
    return replace(job, classes=classes, sidecars=sidecars)


def _first_sample(context: Context) -> Sample | None:
    """Return the input's first sample that can be read, or None."""
    shards = context.shards
    items = chain.from_iterable(map(shards.records, shards.files)) if shards else context.items()
    context = context.without_requests()
    results = (next(context.map(_load_sample, [item])) for item in items)
    return next((sample for sample in results if isinstance(sample, Sample)), None)


def _load_sample(converter: Converter, item: Item) -> Sample | None:
    sample = converter.load(item).sample
    return sample and sample.replace(origin=None)
