"""Interprets a model's output for an image, and measures the distance between two outputs."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from tfrecipes import ConfigError, Error, note
from tfrecipes_model.network import Array

Kind = Literal["logits", "probabilities", "embedding"]

_MIN_PROBABILITY = 1e-12  # a probability of 0 would make a divergence infinite
_TOLERANCE = 0.02  # of a sum of 16-bit floats
_MIN_RECTIFIED = 16  # values; a few logits may all be positive by chance
_OFFSETS = (0, -1, 1)  # either the labels or the model may keep 0 for the background

CHOOSE_OUTPUT = "choose class scores or an embedding with metric.output, or export a model with one"


class Answer(NamedTuple):
    """A model's output for one image."""

    kind: Kind
    values: Array  # the classes' log-probabilities, or an embedding
    setup: str  # a note on how the input was prepared and the output interpreted

    @property
    def top(self) -> int:
        """The most probable class."""
        return int(self.values.argmax())


def infer_kind(output: Array) -> Kind:
    """Classify an output as logits, probabilities or an embedding, or raise if unclear."""
    if output.size == 1:
        hint = "add metric.answers=logits or probabilities, if it tells two classes apart"
        raise ConfigError("the model gives one number, which could mean anything", hint)
    is_vector = output.squeeze().ndim == 1
    if is_vector and output.min() >= 0 and abs(output.sum() - 1) < _TOLERANCE:
        return "probabilities"
    if np.array_equal(output, output.round()):
        hint = f"{CHOOSE_OUTPUT}; if these are scores, say which kind with metric.answers"
        raise ConfigError("the model's output is whole numbers, as indices and counts are", hint)
    if not is_vector:
        return "embedding"
    is_unit = abs(np.linalg.norm(output) - 1) < _TOLERANCE / 10
    is_rectified = output.min() >= 0 and output.size >= _MIN_RECTIFIED
    return "embedding" if is_unit or is_rectified else "logits"


def comparable_values(output: Array, kind: Kind) -> Array:
    """Return an output as a flat embedding, or as the log-probability of each class."""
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
        values = np.log(np.maximum(values, _MIN_PROBABILITY))
    return np.asarray(values - np.logaddexp.reduce(values))


def divergence(reference: Answer, result: Answer) -> float:
    """Return the Kullback-Leibler divergence of the result from the reference, in nats."""
    return max(0.0, float(np.exp(reference.values) @ (reference.values - result.values)))


def cosine(reference: Answer, result: Answer) -> float:
    """Return the cosine similarity of two embeddings."""
    one, other = reference.values.astype(np.float64), result.values.astype(np.float64)
    if np.array_equal(one, other):
        return 1.0
    lengths = np.linalg.norm(one) * np.linalg.norm(other)
    return float(one @ other / lengths) if lengths else 0.0


def labels_as_classes(
    labels: Sequence[int | None], originals: Sequence[Answer], offset: int | None
) -> list[int] | None:
    """Return the model's class for each label, or None if the labels are not its classes."""
    known = [label for label in labels if label is not None and label >= 0]
    if len(known) < len(labels):
        if known or offset is not None:
            note("Accuracy is left out, because some images have no label.")
        return None
    count = originals[0].values.size

    def accuracy(shift: int) -> float:
        return float(np.mean([a.top == n + shift for a, n in zip(originals, known, strict=True)]))

    shift = max(_OFFSETS, key=accuracy) if offset is None else offset
    # Another task's labels may be in range too, so require accuracy halfway from chance to 100%.
    labels_fit = offset is not None or accuracy(shift) >= (1 + 1 / count) / 2
    if not (labels_fit and min(known) + shift >= 0 and max(known) + shift < count):
        note(
            f"Accuracy is left out, because the labels do not seem to be the model's {count:,} "
            "classes (see metric.label_offset)."
        )
        return None
    plus = f", with {shift:+d} added to each label" if shift else ""
    note(f"Accuracy on the originals is {accuracy(shift):.1%}{plus}.")
    return [label + shift for label in known]
