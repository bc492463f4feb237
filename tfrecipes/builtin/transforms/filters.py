"""Transforms that drop samples by their images: `filter` and `dedupe`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfrecipes.base.errors import ConfigError, Drop
from tfrecipes.imaging.similarity import SIGNATURE, find_kept_copies
from tfrecipes.model.images.duplicates import digest_of, is_blank, signature_of
from tfrecipes.model.sample import Sample


@dataclass(frozen=True)
class Filter:
    """Drop images by their size or shape, or for being blank."""

    min_size: int | None = None
    """Smallest shorter side to keep."""
    max_size: int | None = None
    """Largest longer side to keep."""
    max_aspect: float | None = None
    """Largest ratio of the longer side to the shorter."""
    drop_blank: bool = False
    """Drop images of one colour, and wholly transparent ones."""

    def __post_init__(self) -> None:
        if self.max_aspect is not None and self.max_aspect < 1:
            raise ConfigError("max_aspect is the longer side over the shorter, so at least 1")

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
        return sample


@dataclass(frozen=True)
class Dedupe:
    """Drop each sample whose stored image is byte for byte that of an earlier one."""

    near: bool = False
    """Also drop copies that were saved again, resized or brightened, as `audit` finds them. Of
    copies in several splits, the evaluation copy is kept."""

    def identity(self, sample: Sample) -> bytes:
        return signature_of(sample) if self.near else digest_of(sample)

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
