from dataclasses import dataclass
from typing import Any

from tfrecipes import Bytes, DataError, Image, Ints, Sample, note


@dataclass(frozen=True)
class Compact:
    """An encoded image in x and its label in y."""

    def read(self, features: dict[str, Any]) -> Sample:
        image, label = features.pop("x", None), features.pop("y", Ints())
        if not isinstance(image, Bytes) or len(image) != 1:
            raise DataError("the feature x must hold one image", "try schema=auto")
        if not isinstance(label, Ints) or len(label) > 1:
            raise DataError("the feature y must hold one whole number", "try schema=auto")
        return Sample(Image.from_bytes(image[0]), label=next(iter(label), None), features=features)

    def write(self, sample: Sample) -> dict[str, Any]:
        if sample.objects or sample.masks:
            note("the schema compact has no place for boxes or masks")
        label = {} if sample.label is None else {"y": sample.label}
        return {**sample.features, "x": sample.image.data, **label}
