import functools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from tfrecipes import ConfigError, note
from tfrecipes_model import answers, runtimes
from tfrecipes_model.answers import Answer, Kind
from tfrecipes_model.feeding import Feed, Scaling, possible_feeds
from tfrecipes_model.runtimes import Array, Network


@dataclass(frozen=True)
class Model:
    """How little a model's answer moves from its answer on the original image."""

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
        path = os.path.abspath(os.path.expanduser(self.path))
        network, feed, kind, setup = _loaded(self, path, os.stat(path).st_mtime_ns)
        output = self._output(network.run(feed.batch_of(pixels, self.crop, self._scaling)), feed)
        return Answer(kind, answers.values_of(output, kind), setup)

    def _output(self, outputs: dict[str, Array], feed: Feed) -> Array:
        name = self.output or next(iter(outputs))
        if name not in outputs:
            raise ConfigError(f"the model has no output {name}", f"it has {', '.join(outputs)}")
        output = np.asarray(outputs[name], np.float64)
        return output[0] if output.shape[:1] == (feed.batch,) else output

    def score(self, reference: Answer, result: Answer) -> float:
        if reference.kind == "embedding":
            return answers.cosine(reference, result)
        return 0.0 - answers.divergence(reference, result)

    def figures(
        self, references: Sequence[Answer], results: Sequence[Answer], labels: Sequence[int | None]
    ) -> dict[str, Sequence[float]]:
        note(references[0].setup)
        if references[0].kind == "embedding":
            return {}
        pairs = list(zip(references, results, strict=True))
        figures: dict[str, Sequence[float]] = {
            "divergence": [answers.divergence(*pair) for pair in pairs],
            "agreement": [before.top == after.top for before, after in pairs],
        }
        if classes := answers.classes_for(labels, references, self.label_offset):
            figures["accuracy"] = [a.top == n for a, n in zip(results, classes, strict=True)]
        return figures

    def caption(self, answer: Answer) -> str:
        if answer.kind == "embedding":
            return ""
        best = np.argsort(-answer.values, kind="stable")[:2]
        return ", ".join(f"class {n}: {math.exp(answer.values[n]):.0%}" for n in best)


class _Loaded(NamedTuple):
    network: Network
    feed: Feed
    kind: Kind
    setup: str


@functools.lru_cache(1)
def _loaded(metric: Model, path: str, stamp: int) -> _Loaded:
    """Once in each worker. A trial on fixed noise settles what the file leaves open."""
    network = runtimes.load(path)
    size = (metric.size, metric.size) if isinstance(metric.size, int) else metric.size
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    failures = []
    for feed in possible_feeds(metric.path, network, size):
        try:
            outputs = network.run(feed.batch_of(noise, metric.crop, metric._scaling))
        except Exception as error:
            failures.append(runtimes.first_line(error))
            continue
        output = metric._output(outputs, feed)
        kind = answers.kind_of(output) if metric.answers == "auto" else metric.answers
        return _Loaded(network, feed, kind, _setup(metric, feed, kind, output.size))
    raise ConfigError(f"{metric.path} fails on an image: {failures[0]}", "check metric.size")


def _setup(metric: Model, feed: Feed, kind: Kind, outputs: int) -> str:
    scaling = metric._scaling
    mean, std = (",".join(f"{n:g}" for n in values) for values in (scaling.mean, scaling.std))
    scaled = f"from 0 to {scaling.white:g}, less metric.mean {mean}, over metric.std {std}"
    score = "their cosine" if kind == "embedding" else "minus their divergence"
    return (
        f"The model saw {feed.size[1]}×{feed.size[0]} pixels, "
        f"{'as bytes' if feed.takes_bytes else scaled}. "
        f"Its {outputs:,} values were read as metric.answers={kind}; the score is {score}."
    )
