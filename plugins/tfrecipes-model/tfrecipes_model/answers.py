"""What a model said about an image, and how far two such answers lie apart."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from tfrecipes import ConfigError, Error, note
from tfrecipes_model.runtimes import Array

Kind = Literal["logits", "probabilities", "embedding"]

_LEAST = 1e-12  # a probability of 0 would make a divergence infinite
_TOLERANCE = 0.02  # of a sum of 16-bit floats
_TELLING = 16  # values; a few logits may all be positive by chance
_OFFSETS = (0, -1, 1)  # either the labels or the model may keep 0 for the background


class Answer(NamedTuple):
    kind: Kind
    values: Array  # the classes' log-probabilities, or an embedding
    setup: str  # how the model was fed and read

    @property
    def top(self) -> int:
        return int(self.values.argmax())


def kind_of(output: Array) -> Kind:
    """By the model's output for one image. Logits are what is left when nothing shows otherwise."""
    if output.size == 1:
        hint = "add metric.answers=logits or probabilities, if it tells two classes apart"
        raise ConfigError("the model gives one number, which could mean anything", hint)
    if output.squeeze().ndim > 1:
        return "embedding"
    if output.min() >= 0 and abs(output.sum() - 1) < _TOLERANCE:
        return "probabilities"
    is_unit = abs(np.linalg.norm(output) - 1) < _TOLERANCE / 10
    is_rectified = output.min() >= 0 and output.size >= _TELLING
    return "embedding" if is_unit or is_rectified else "logits"


def values_of(output: Array, kind: Kind) -> Array:
    if not np.isfinite(output).all():
        raise Error("the model's answer is not finite", "check metric.mean, std and white")
    if kind == "embedding":
        return output.astype(np.float32).ravel()
    if output.squeeze().ndim > 1:
        hint = "choose another with metric.output, or use metric.answers=embedding"
        raise ConfigError(f"an output of shape {output.shape} is not one list of classes", hint)
    values = output.ravel()
    if values.size == 1:  # it is for the second of two classes
        values = np.array([0 if kind == "logits" else 1 - values[0], values[0]])
    if kind == "probabilities":
        if values.min() < 0 or abs(values.sum() - 1) > _TOLERANCE:
            hint = "use metric.answers=logits or embedding"
            raise ConfigError("the model's answer is not probabilities that add up to 1", hint)
        values = np.log(np.maximum(values, _LEAST))
    return np.asarray(values - np.logaddexp.reduce(values))


def divergence(reference: Answer, result: Answer) -> float:
    """Kullback and Leibler's, in nats."""
    return max(0.0, float(np.exp(reference.values) @ (reference.values - result.values)))


def cosine(reference: Answer, result: Answer) -> float:
    one, other = reference.values.astype(np.float64), result.values.astype(np.float64)
    if np.array_equal(one, other):
        return 1.0
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return float(one @ other / lengths) if lengths else 0.0


def classes_for(
    labels: Sequence[int | None], originals: Sequence[Answer], offset: int | None
) -> list[int] | None:
    """The model's class for each label, if the labels are its classes at all."""
    known = [label for label in labels if label is not None and label >= 0]
    if len(known) < len(labels):
        if known or offset is not None:
            note("Accuracy is left out, because some images have no label.")
        return None
    count = originals[0].values.size

    def accuracy(shift: int) -> float:
        return float(np.mean([a.top == n + shift for a, n in zip(originals, known, strict=True)]))

    shift = max(_OFFSETS, key=accuracy) if offset is None else offset
    # Labels of another task may well be in range. Fitting ones get halfway from chance to perfect.
    vouched = offset is not None or accuracy(shift) >= (1 + 1 / count) / 2
    if not (vouched and min(known) + shift >= 0 and max(known) + shift < count):
        note(
            f"Accuracy is left out, because the labels do not seem to be the model's {count:,} "
            "classes (see metric.label_offset)."
        )
        return None
    plus = f", with {shift:+d} added to each label" if shift else ""
    note(f"Accuracy on the originals is {accuracy(shift):.1%}{plus}.")
    return [label + shift for label in known]
