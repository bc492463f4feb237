"""Passes a sample through a job's transforms, any of which may turn it into several."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

from tfrecipes.base.errors import DataError, Drop, Error, call_plugin
from tfrecipes.base.hashing import stable_hash
from tfrecipes.base.notes import note
from tfrecipes.contracts.conversion import Transform, TransformMembers
from tfrecipes.engine.aligned import with_aligned_transformed
from tfrecipes.engine.identity import has_class_mask
from tfrecipes.engine.job import BUILT_IN, Job, Plugin
from tfrecipes.engine.private_copy import PrivateCopy
from tfrecipes.model.images.encoder import Encoder
from tfrecipes.model.sample import Sample, current_key, renumbered

# What has become of one sample. Several are made one at a time, as they are taken, so that their
# pixels are never in memory together. Taking them raises `Drop` if none is left.
Samples: TypeAlias = list[Sample] | Iterator[Sample]
# A sample's position in each list that a transform has returned on the way to it.
# It seeds the random draws of the later transforms.
Branch: TypeAlias = tuple[int, ...]
_Transform: TypeAlias = Plugin[Transform, TransformMembers]


class Transformer(NamedTuple):
    """Applies a job's transforms to each image of a sample, and then restores its class numbers."""

    job: Job
    encoder: Encoder

    def transform(self, sample: Sample, key: str) -> Samples:
        """Return what the transforms make of the sample of the item with this key."""
        if not self.job.transforms:
            restored = self.job.classes.restored
            return [renumber(sample, restored) if restored else sample]
        current_key.set(key)
        if sample.others:
            others = {name: self._prepared(name, one, key) for name, one in sample.others.items()}
            sample = sample.replace(others=others)
        return self._continue(sample, key, 0, ())

    def _prepared(self, name: str, other: Sample, key: str) -> Sample:
        """Return a further image marked as aligned, or else transformed by itself."""
        is_aligned = self.job.schema.optional.aligned
        if is_aligned is None:
            is_aligned = other.is_aligned or name in self.job.aligned
        other = other.replace(is_aligned=is_aligned)
        if is_aligned:
            return other
        for transform in self.job.transforms:
            if not transform.optional.whole_record:
                result = self._apply(transform, key, (), other)
                results = result if isinstance(result, list) else [result]
                # Nothing says which of its parts would belong with which of the main image's.
                other = results[0] if len(results) == 1 else other
        return self.encoder.capped(other)

    def _continue(self, sample: Sample, key: str, done: int, branch: Branch) -> Samples:
        """Apply the transforms that follow the first `done`."""
        for transform in self.job.transforms[done:]:
            result, done = self._apply(transform, key, branch, sample), done + 1
            if sample.others and not transform.optional.whole_record:
                apply = partial(self._apply, transform, key, branch)
                result = _with_aligned(sample, result, apply, str(transform))
            if type(result) is list:
                return self._continue_each(result, key, done, branch)
            sample = result  # type: ignore[assignment]
        sample, restored = self.encoder.capped(sample), self.job.classes.restored
        return [renumber(sample, restored) if restored else sample]

    def _continue_each(
        self, samples: list[Sample], key: str, done: int, branch: Branch
    ) -> Iterator[Sample]:
        """Yield what the later transforms make of each sample that one transform returned."""
        name, reasons = self.job.transforms[done - 1].name, []
        if not samples:
            raise Drop(f"{name} returned no samples")
        if len(samples) > 1:
            _note_unaligned(samples[0], name)
        for position, sample in enumerate(samples):
            current_key.set(key)  # other items may have been begun since
            try:
                yield from self._continue(sample, key, done, (*branch, position))
            except Drop as drop:
                reasons.append(str(drop))
        if len(reasons) == len(samples):
            raise Drop(reasons[0])
        for reason in dict.fromkeys(reasons):
            note(f"some results of {name} were dropped ({reason})")

    def _apply(
        self, transform: _Transform, key: str, branch: Branch, sample: Sample
    ) -> Sample | list[Sample]:
        """Call one transform with its random generator, and check what it returns."""
        rng = None
        if not transform.optional.ignores_rng:
            from numpy.random import default_rng

            rng = default_rng(stable_hash(self.job.settings.seed, transform.name, key, *branch))
        if transform.package == BUILT_IN:  # which spares the call of `is_built_in`
            result = call_plugin(transform, transform.instance, sample, rng)
        else:
            result = _call_with_copy(transform, sample, rng)
        if type(result) is Sample and result.origin is not None:
            return result
        if isinstance(result, list | tuple):
            return [_checked(transform, one, sample, "a list with ") for one in result]
        return _checked(transform, result, sample, "")


def _note_unaligned(sample: Sample, transform_name: str) -> None:
    """Warn of each further image that a transform's several results all hold whole."""
    for name, other in sample.others.items():
        if not other.is_aligned:
            note(
                f"{name} is not aligned with the main image, so each sample from {transform_name} "
                "holds all of it (add schema.aligned=true if it shows the same scene)"
            )


def _call_with_copy(transform: _Transform, sample: Sample, rng: object) -> Any:
    """Call a transform that may change its sample in place."""
    private = PrivateCopy(sample)
    result = call_plugin(transform, transform.instance, private.sample, rng)
    if isinstance(result, list | tuple):
        return list(map(private.restored, result))
    return private.restored(result)


def _checked(transform: _Transform, result: object, sample: Sample, within: str) -> Sample:
    """Return a transform's result with its input's origin, or raise if it is not a `Sample`."""
    if not isinstance(result, Sample):
        hint = "return the sample or a list of samples, or raise tfrecipes.Drop(reason)"
        raise Error(f"{transform} returned {within}{type(result).__name__}, not a Sample", hint)
    return result.replace(origin=sample.origin) if result.origin is None else result


def _with_aligned(
    before: Sample,
    result: Sample | list[Sample],
    apply: Callable[[Sample], Sample | list[Sample]],
    name: str,
) -> Sample | list[Sample]:
    """Return a transform's result, with the aligned images of each sample transformed too."""
    results, apply_once = result if isinstance(result, list) else [result], cache(apply)

    def transformed_at(position: int, other: Sample) -> Sample:
        alone = apply_once(other)
        alone = alone if isinstance(alone, list) else [alone]
        if len(alone) != len(results):
            raise DataError(
                f"{name} made {len(results)} of the main image, and {len(alone)} of an aligned one",
                "change pixels in a transform of its own, or add schema.aligned=false",
            )
        return alone[position]

    aligned = [
        with_aligned_transformed(before, after, partial(transformed_at, position), name)
        for position, after in enumerate(results)
    ]
    return aligned if isinstance(result, list) else aligned[0]


def renumber(sample: Sample, numbers: Mapping[int, int]) -> Sample:
    """Return the sample with its classes mapped by `{old: new}`, or raise if a mask holds them."""
    if not numbers:
        return sample
    if has_class_mask(sample):
        raise Error(
            "its classes need other numbers, and the values of its mask cannot follow",
            "give every input the same numbers, with reader.labels",
        )
    return renumbered(sample, numbers)
