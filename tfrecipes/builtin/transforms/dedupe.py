from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfrecipes.imaging.similarity.groups import kept_for
from tfrecipes.imaging.similarity.signature import SIGNATURE
from tfrecipes.model.images.likeness import digest_of, signature_of
from tfrecipes.model.sample import Sample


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
    kept = kept_for(np.frombuffer(b"".join(identities), SIGNATURE), splits)
    dropped = np.flatnonzero(kept != np.arange(len(kept)))
    return dict(zip(dropped.tolist(), kept[dropped].tolist(), strict=True))
