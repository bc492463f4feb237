"""A tfrecipes metric that compares a model's outputs on the original and the converted image."""

import functools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from tfrecipes import ConfigError, Registry, note
from tfrecipes_model import answers
from tfrecipes_model.answers import CHOOSE_OUTPUT, Answer, Kind
from tfrecipes_model.network import (
    Array,
    InputSpec,
    Network,
    Scaling,
    first_line,
    input_specs,
    load_network,
)

__all__ = ["Model"]


@dataclass(frozen=True)
class Model:
    """How close a model's output on the converted image is to its output on the original."""

    path: str
    """An ONNX file, or a Keras model ending in .keras or .h5."""
    mean: float | tuple[float, float, float] = (0.485, 0.456, 0.406)
    """Subtracted from the pixels, once they run from 0 to `white`."""
    std: float | tuple[float, float, float] = (0.229, 0.224, 0.225)
    """What the pixels are then divided by."""
    white: float = 1.0
    """255 for a model that takes pixels from 0 to 255."""
    bgr: bool = False
    """Blue comes first, in the model's input and in `mean` and `std`."""
    crop: float = 0.875
    """The share of the shorter side that the model sees, about the centre: 224 of 256."""
    size: int | tuple[int, int] | None = None
    """A number or [height,width], for a model that leaves its input size open."""
    output: str | None = None
    """The name of the output to compare. Unset: the first."""
    answers: Literal["auto", "logits", "probabilities", "embedding"] = "auto"
    """What the output holds. `auto` goes by its values, and says what it chose."""
    label_offset: int | None = None
    """Added to a label to give the model's class. Unset: 0, -1 or 1, if the originals fit one."""

    against_original: ClassVar = True

    def __post_init__(self) -> None:
        if not os.path.isfile(os.path.expanduser(self.path)):
            hint = "metric.path is an ONNX file, or a Keras file ending in .keras or .h5"
            raise ConfigError(f"{self.path} is not a file", hint)
        if not 0.1 <= self.crop <= 1:
            raise ConfigError(f"crop is a share from 0.1 to 1, not {self.crop:g}")
        scaling = self._scaling
        if not all(0 < value < math.inf for value in (self.white, *scaling.std)):
            raise ConfigError("std and white must be above 0")
        if self.size is not None and np.min(self.size) < 1:
            raise ConfigError("size must be at least 1")

    @property
    def _scaling(self) -> Scaling:
        mean, std = (tuple(np.ravel(value).tolist()) for value in (self.mean, self.std))
        return Scaling(self.white, mean, std, self.bgr)

    def observe(self, pixels: Array) -> Answer:
        """Run the model on one RGB image. Raises `ConfigError` if its output cannot be scored."""
        path = os.path.abspath(os.path.expanduser(self.path))
        model = _load(self, path, os.stat(path).st_mtime_ns)
        outputs = model.network.run(model.spec.make_batch(pixels, self.crop, self._scaling))
        output = self._select_output(outputs, model.spec)
        if output.shape != model.output_shape:
            raise ConfigError(
                f"the output of {self.path} changes shape from one image to the next, "
                f"from {list(model.output_shape)} to {list(output.shape)}",
                CHOOSE_OUTPUT,
            )
        return Answer(model.kind, answers.comparable_values(output, model.kind), model.setup)

    def _select_output(self, outputs: dict[str, Array], spec: InputSpec) -> Array:
        """Return the chosen output for one image, or raise if it cannot hold scores."""
        name = self.output or next(iter(outputs))
        if name not in outputs:
            raise ConfigError(f"the model has no output {name}", f"it has {', '.join(outputs)}")
        output, where = outputs[name], f"the output {name} of {self.path}"
        hint = f"{CHOOSE_OUTPUT}; it has {', '.join(outputs)}"
        if not isinstance(output, np.ndarray) or output.dtype.kind in "OSU":
            raise ConfigError(f"{where} is not an array of numbers", hint)
        # A cosine ignores scale, so a quantised embedding can be scored. Logits cannot.
        if output.dtype.kind in "biu" and self.answers != "embedding":
            raise ConfigError(f"{where} holds {output.dtype} values, not scores", hint)
        if not output.size:
            raise ConfigError(f"{where} is empty for some images", hint)
        output = output.astype(np.float64)
        return output[0] if output.shape[:1] == (spec.batch,) else output

    def score(self, reference: Answer, result: Answer) -> float:
        """Return the cosine of two embeddings, or minus the divergence of two class scores."""
        if reference.kind == "embedding":
            return answers.cosine(reference, result)
        return 0.0 - answers.divergence(reference, result)

    def figures(
        self, references: Sequence[Answer], results: Sequence[Answer], labels: Sequence[int | None]
    ) -> dict[str, Sequence[float]]:
        """Return a classifier's divergence, agreement and accuracy for each image."""
        note(references[0].setup)
        if references[0].kind == "embedding":
            return {}
        pairs = list(zip(references, results, strict=True))
        figures: dict[str, Sequence[float]] = {
            "divergence": [answers.divergence(*pair) for pair in pairs],
            "agreement": [before.top == after.top for before, after in pairs],
        }
        if classes := answers.labels_as_classes(labels, references, self.label_offset):
            figures["accuracy"] = [a.top == n for a, n in zip(results, classes, strict=True)]
        return figures

    def caption(self, answer: Answer) -> str:
        """Return a classifier's two most probable classes, as text."""
        if answer.kind == "embedding":
            return ""
        best = np.argsort(-answer.values, kind="stable")[:2]
        return ", ".join(f"class {n}: {math.exp(answer.values[n]):.0%}" for n in best)


class _LoadedModel(NamedTuple):
    """A network, with the input spec and the output shape and kind found by a trial run."""

    network: Network
    spec: InputSpec
    output_shape: tuple[int, ...]
    kind: Kind
    setup: str


@functools.lru_cache(1)
def _load(metric: Model, path: str, modified: int) -> _LoadedModel:
    """Load the model once in each worker, and try it on fixed noise. `modified` keys the cache."""
    network = load_network(path)
    size = (metric.size, metric.size) if isinstance(metric.size, int) else metric.size
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    failures = []
    for spec in input_specs(metric.path, network, size):
        try:
            outputs = network.run(spec.make_batch(noise, metric.crop, metric._scaling))
        except Exception as error:
            failures.append(first_line(error))
            continue
        output = metric._select_output(outputs, spec)
        kind = answers.infer_kind(output) if metric.answers == "auto" else metric.answers
        setup = _describe_setup(metric, spec, kind, output.size)
        return _LoadedModel(network, spec, output.shape, kind, setup)
    raise ConfigError(f"{metric.path} fails on an image: {failures[0]}", "check metric.size")


def _describe_setup(metric: Model, spec: InputSpec, kind: Kind, outputs: int) -> str:
    scaling = metric._scaling
    mean, std = (",".join(f"{n:g}" for n in values) for values in (scaling.mean, scaling.std))
    scaled = f"from 0 to {scaling.white:g}, less metric.mean {mean}, over metric.std {std}"
    score = "their cosine" if kind == "embedding" else "minus their divergence"
    return (
        f"The model saw {spec.size[1]}×{spec.size[0]} pixels, "
        f"{'as bytes' if spec.takes_bytes else scaled}. "
        f"Its {outputs:,} values were read as metric.answers={kind}; the score is {score}."
    )


def tfrecipes_register(registry: Registry) -> None:
    """Register `metric=model`."""
    registry.add_metric("model", Model)
