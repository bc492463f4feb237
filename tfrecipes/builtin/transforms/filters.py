"""Transforms that drop samples by their images, and faulty boxes: `filter` and `dedupe`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfrecipes.base.errors import ConfigError, Drop
from tfrecipes.base.notes import note, remark
from tfrecipes.imaging.similarity import SIGNATURE, find_kept_copies
from tfrecipes.model.box_faults import duplicate_rows, shorter_sides
from tfrecipes.model.images.duplicates import digest_of, is_blank, perceptual_hash
from tfrecipes.model.sample import Sample


@dataclass(frozen=True)
class Filter:
    """Drop images by their size or shape, or for being blank or empty, and remove faulty boxes."""

    min_size: int | None = None
    """Smallest shorter side to keep."""
    max_size: int | None = None
    """Largest longer side to keep."""
    max_aspect: float | None = None
    """Largest ratio of the longer side to the shorter."""
    drop_blank: bool = False
    """Drop images of one colour, and wholly transparent ones."""
    min_box_size: float | None = None
    """Remove boxes whose shorter side is under this many pixels. Their images stay."""
    max_box_iou: float | None = None
    """Remove a box whose IoU with an earlier one of its class is over this, such as 0.9."""
    drop_empty: bool = False
    """Drop images of a detection dataset that have no objects, or have none left."""

    def __post_init__(self) -> None:
        if self.max_aspect is not None and self.max_aspect < 1:
            raise ConfigError("max_aspect is the longer side over the shorter, so at least 1")
        if self.max_box_iou is not None and not 0 < self.max_box_iou < 1:
            raise ConfigError("max_box_iou is an overlap over a union, so between 0 and 1")

    def __call__(self, sample: Sample, rng: object) -> Sample:
        shorter, longer = sorted(sample.image.size)
        if self.min_size is not None and shorter < self.min_size:
            raise Drop(f"shorter side under {self.min_size}")
        if self.max_size is not None and longer > self.max_size:
            raise Drop(f"longer side over {self.max_size}")
        if self.max_aspect is not None and longer > shorter * self.max_aspect:
            raise Drop(f"aspect ratio over {self.max_aspect:g}")
        if self.drop_blank and is_blank(sample.image):
            raise Drop("blank")
        if self.min_box_size is not None or self.max_box_iou is not None:
            sample = self._without_faulty_boxes(sample)
        if self.drop_empty and sample.objects is not None and not len(sample.objects):
            raise Drop("no objects")
        return sample

    def _without_faulty_boxes(self, sample: Sample) -> Sample:
        if sample.objects is None and sample.features:  # which may hold unrecognised boxes
            note("filter found no boxes to check (if there are some, see schema.boxes)")
        if not (objects := sample.objects):
            return sample
        if objects.fixed:
            note("filter removed no box, since these records hold a fixed number of them")
            return sample
        if self.min_box_size is not None:
            is_kept = shorter_sides(objects, sample.image.size) >= self.min_box_size
            if not is_kept.all():
                remark(f"boxes with a side under {self.min_box_size:g} pixels were removed")
                objects = objects.select(np.flatnonzero(is_kept).tolist())
        if self.max_box_iou is not None and (rows := duplicate_rows(objects, self.max_box_iou)):
            remark("duplicated boxes were removed")
            objects = objects.select(np.delete(np.arange(len(objects)), rows).tolist())
        return sample if objects is sample.objects else sample.replace(objects=objects)


@dataclass(frozen=True)
class Dedupe:
    """Drop each sample whose stored image is byte for byte that of an earlier one."""

    near: bool = False
    """Also drop copies that were saved again, resized or brightened, as `audit` finds them. Of
    copies in several splits, the evaluation copy is kept."""

    def identity(self, sample: Sample) -> bytes:
        return perceptual_hash(sample) if self.near else digest_of(sample)

    @property
    def duplicates(self) -> Callable[[Sequence[bytes], Sequence[str]], Mapping[int, int]] | None:
        return _near_duplicates if self.near else None

    def __call__(self, sample: Sample, rng: object) -> Sample:
        return sample


def _near_duplicates(identities: Sequence[bytes], splits: Sequence[str]) -> dict[int, int]:
    """Return `{position of a duplicate: position of the copy that is kept}`."""
    kept = find_kept_copies(np.frombuffer(b"".join(identities), SIGNATURE), splits)
    dropped = np.flatnonzero(kept != np.arange(len(kept)))
    return dict(zip(dropped.tolist(), kept[dropped].tolist(), strict=True))
