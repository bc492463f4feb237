"""Turns a stream's records into batches, in worker processes or in this one."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future
from copy import copy
from functools import partial
from typing import Any, NamedTuple, TypeVar

from tfrecipes.base.errors import ConfigError, DataError, Error
from tfrecipes.base.notes import collecting
from tfrecipes.base.processes import ProcessPool
from tfrecipes.contracts.file_formats import Container
from tfrecipes.loading.augmentation import Augmentation
from tfrecipes.loading.batching import BatchSpec, collate, infer_batch_spec
from tfrecipes.loading.decoder import Decoder
from tfrecipes.loading.fetching import Fetched, Pending
from tfrecipes.loading.options import StreamOptions
from tfrecipes.model.records.example import Record
from tfrecipes.storage.item import Item

T = TypeVar("T")


class BatchRequest(NamedTuple):
    """One rank's part of a step."""

    stop: int  # the stream's position after the step
    positions: list[int]  # of its records in the dataset
    seeds: list[int]  # for the augmentation of each
    fetched: Pending


class Batch(NamedTuple):
    """A batch of `size` examples, with the warnings and errors of its records."""

    value: Any
    size: int
    notes: list[str]
    damaged: dict[int, DataError]  # by the record's number in the step


class Batcher:
    """Decodes, augments, transforms and collates records. Each worker has a copy."""

    def __init__(self, container: Container, decoder: Decoder, options: StreamOptions) -> None:
        self._container, self._decoder, self._options = container, decoder, options
        self._augmentation = None
        if options.size or options.flip:
            if not decoder.builder.decode:
                raise ConfigError("size and flip cannot be applied, since decode is False")
            self._augmentation = Augmentation(options.sides, options.crop, options.flip)
        if options.crop == "random":
            self._decoder = copy(decoder)
            self._decoder.builder = decoder.builder.for_random_crops()

    def infer_batch_spec(self, payloads: Sequence[bytes]) -> BatchSpec:
        """Return the spec in which the examples of these records can be batched."""
        examples, _ = self._examples(payloads, range(len(payloads)))
        ragged, is_ragged = self._options.ragged, self._decoder.is_ragged
        return infer_batch_spec(examples, lambda key: key in ragged or is_ragged(key))

    def batch(self, fetched: Fetched, seeds: Sequence[int], spec: BatchSpec) -> Batch:
        """Return the batch of some records, without those that are damaged."""
        with collecting() as notes:
            examples, damaged = self._examples(fetched, seeds)
        if not examples:
            return Batch(None, 0, notes, damaged)
        options = self._options
        value = (
            collate(examples, spec, tensors=options.tensors) if options.batch_size else examples[0]
        )
        if options.as_supervised:
            value = tuple(value.values())
        return Batch(value, len(examples), notes, damaged)

    def _examples(
        self, fetched: Fetched, seeds: Sequence[int]
    ) -> tuple[list[Any], dict[int, DataError]]:
        """Return the examples of the intact records, and the errors of the others by number."""
        records = [
            Record(f) if isinstance(f, bytes) else f for f in fetched if not isinstance(f, Item)
        ]
        records += self._container.read([f for f in fetched if isinstance(f, Item)])
        augmentation = self._augmentation
        augments = [partial(augmentation.apply, seed=s) if augmentation else None for s in seeds]
        results = self._decoder.examples(records, augments)
        damaged = {n: result for n, result in enumerate(results) if isinstance(result, DataError)}
        intact = (result for result in results if not isinstance(result, DataError))
        examples = map(self._decoder.transformed, intact)
        is_supervised = self._options.as_supervised
        return list(map(self._image_and_target, examples) if is_supervised else examples), damaged

    def _image_and_target(self, example: Any) -> dict[str, Any]:
        keys = example if isinstance(example, Mapping) else {}
        targets = (
            ["label"] if "label" in keys else [k for k in self._decoder.mask_keys if k in keys]
        )
        image = self._decoder.image_key
        if image not in keys or len(targets) != 1:
            hint = "leave it out, and take what the model needs from each batch"
            raise ConfigError("as_supervised needs an image, and a label or one mask", hint)
        return {key: example[key] for key in (image, *targets)}


class Workers:
    """Runs a `Batcher` in a pool of worker processes, or else in this process."""

    def __init__(self, batcher: Batcher, count: int) -> None:
        self._batcher, self._count = batcher, count
        self._pool: ProcessPool | None = None
        self._tasks: weakref.WeakSet[Future[Any]] = weakref.WeakSet()

    def start(self) -> None:
        """Start the workers, unless they are running."""
        self.cancel()
        if self._pool or not self._count:
            return
        self._pool = ProcessPool(self._count)
        try:
            self._pool.start([__name__], partial(_install, self._batcher))
        except BaseException:
            self.close()
            raise

    def submit(self, step: BatchRequest, spec: BatchSpec) -> Callable[[], Batch]:
        """Start to make a step's batch, and return a function that waits for it."""
        if self._pool is None:
            return lambda: self._batcher.batch(step.fetched(), step.seeds, spec)
        task: Future[Batch] = self._pool.submit_when_ready(
            lambda: partial(_call_installed, Batcher.batch, step.fetched(), step.seeds, spec)
        )
        self._tasks.add(task)
        return partial(self._result, task)

    def run(self, method: Callable[..., T], *arguments: Any) -> T:
        """Return the result of one method of the batcher."""
        if self._pool is None:
            return method(self._batcher, *arguments)
        task: Future[T] = self._pool.submit(_call_installed, method, *arguments)
        return self._result(task)

    def _result(self, task: Future[T]) -> T:
        """Wait for a task, and turn a worker's death into an `Error`."""
        try:
            return task.result()
        except BrokenExecutor as error:
            self.close()  # the next iteration starts new ones
            hint = "check that memory suffices; with workers=0, a crash shows its cause"
            raise Error(f"a worker of the stream died: {error}", hint) from None

    def cancel(self) -> None:
        """Cancel the batches that have not been begun."""
        for task in list(self._tasks):
            task.cancel()

    def close(self) -> None:
        """End the workers at once."""
        if self._pool:
            self._pool.shutdown(wait=False)  # its threads may be waiting for a slow store
        self._pool = None


_installed: list[Batcher] = []  # in a worker


def _install(batcher: Batcher) -> None:
    _installed.append(batcher)


def _call_installed(method: Callable[..., T], *arguments: Any) -> T:
    return method(_installed[0], *arguments)
