"""Loads an ONNX or Keras model, and prepares images as its input.

Neither library is imported until a model is loaded.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfrecipes import ConfigError, Image, Sample

Array: TypeAlias = NDArray[Any]
Size = tuple[int, int]

_KERAS_EXTENSIONS = (".keras", ".h5", ".hdf5")
_ONNX_TYPES = {"float": "float32", "double": "float64"}
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MAX_ASPECT = 4  # a longer image is cropped before it is resized, to bound memory


class Network(NamedTuple):
    """A loaded model with one input."""

    shape: tuple[int | None, ...]  # of its input; None where the model leaves a side open
    dtype: str
    run: Callable[[Array], dict[str, Array]]  # its outputs, in order


def load_network(path: str) -> Network:
    """Load a Keras model if the file extension is one of Keras's, and otherwise an ONNX model."""
    is_keras = path.lower().endswith(_KERAS_EXTENSIONS)
    try:
        return _load_keras(path) if is_keras else _load_onnx(path)
    except ConfigError:
        raise
    except ImportError as error:
        hint = f"pip install {'tensorflow' if is_keras else 'onnxruntime'}"
        raise ConfigError(f"{path} needs a library that cannot be loaded: {error}", hint) from error
    except Exception as error:  # each library has its own error types
        raise ConfigError(
            f"{path} cannot be loaded as {'a Keras' if is_keras else 'an ONNX'} model: "
            + first_line(error),
            "metric.path is a whole model: an ONNX file, or a Keras file ending in .keras or .h5",
        ) from error


def first_line(error: Exception) -> str:
    """Return the first line of an error's message, or else the name of its type."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _load_onnx(path: str) -> Network:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its makers
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the workers are the parallelism
    options.log_severity_level = 4  # errors are raised too
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    image = _single_input(path, session.get_inputs())
    names = [output.name for output in session.get_outputs()]
    kind = image.type.removeprefix("tensor(").removesuffix(")")
    return Network(
        tuple(side if isinstance(side, int) and side > 0 else None for side in image.shape),
        _ONNX_TYPES.get(kind, kind),
        lambda batch: dict(zip(names, session.run(names, {image.name: batch}), strict=True)),
    )


def _load_keras(path: str) -> Network:
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # the workers share any GPU
    import keras

    model = keras.saving.load_model(path, compile=False)
    image = _single_input(path, model.inputs)

    def run(batch: Array) -> dict[str, Array]:
        outputs = model.predict_on_batch(batch)
        if isinstance(outputs, dict):
            return outputs
        names = getattr(model, "output_names", None) or ["output"]
        return dict(zip(names, keras.tree.flatten(outputs), strict=True))

    return Network(tuple(image.shape), str(image.dtype), run)


def _single_input(path: str, inputs: list[Any]) -> Any:
    if len(inputs) != 1:
        names = ", ".join(given.name for given in inputs)
        hint = "export the part that takes the image alone"
        raise ConfigError(f"{path} has {len(inputs)} inputs ({names}), not one image", hint)
    return inputs[0]


class Scaling(NamedTuple):
    """How pixel values are normalised for the model."""

    white: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool


class InputSpec(NamedTuple):
    """The shape and type of the batch that a model takes."""

    batch: int
    size: Size
    channels: int
    channels_first: bool
    dtype: str

    @property
    def takes_bytes(self) -> bool:
        return self.dtype == "uint8"

    def make_batch(self, pixels: Array, crop: float, scaling: Scaling) -> Array:
        """Return a batch that holds the centre of one RGB image, repeated."""
        values = _resize_and_crop(pixels, self.size, crop).astype(np.float32)
        mean, std = np.array(scaling.mean), np.array(scaling.std)
        if self.channels == 1:
            values, mean, std = (values @ _LUMA)[..., None], mean.mean(), std.mean()
        elif scaling.bgr:
            values = values[..., ::-1]
        values = values.round() if self.takes_bytes else (values * scaling.white / 255 - mean) / std
        values = values.transpose(2, 0, 1) if self.channels_first else values
        return np.repeat(values[None], self.batch, axis=0).astype(self.dtype)


def input_specs(path: str, network: Network, size: Size | None) -> list[InputSpec]:
    """Return the specs that fit the shape of the model's input, the likeliest first."""
    if network.dtype not in ("uint8", "float16", "float32", "float64"):
        raise ConfigError(f"{path} takes {network.dtype}, not pixels as floats or bytes")
    shown = ", ".join(str(side or "any") for side in network.shape)
    layouts = []
    if len(network.shape) == 4:
        batch, a, b, c = network.shape
        layouts = [(a, (b, c), True), (c, (a, b), False)]
    # Channels that the model states are better evidence than an open side.
    layouts = [x for x in layouts if x[0] in (1, 3)] or [x for x in layouts if x[0] is None]
    if not layouts:
        hint = "it must take a batch of grey or RGB images, with the channels first or last"
        raise ConfigError(f"{path} takes an input of shape [{shown}]", hint)
    specs = []
    for channels, stated, first in layouts:
        height, width = (
            fixed or given for fixed, given in zip(stated, size or (None, None), strict=True)
        )
        if height is None or width is None:
            hint = "add the size that it was trained at, such as metric.size=224"
            raise ConfigError(f"{path} takes images of any size", hint)
        if size and (height, width) != size:
            raise ConfigError(f"{path} takes [{shown}], not metric.size", "leave metric.size out")
        specs.append(InputSpec(batch or 1, (height, width), channels or 3, first, network.dtype))
    return specs


def _resize_and_crop(pixels: Array, size: Size, crop: float) -> Array:
    """Resize an image to cover `size / crop`, and return its centre crop of `size`."""
    sample = Sample(Image.from_array(pixels))
    height, width = sample.image.size
    scale = max(round(size[0] / crop) / height, round(size[1] / crop) / width)
    longest = [max(1, round(_MAX_ASPECT * side / crop / scale)) for side in size]
    sample = _centre_crop(sample, (min(height, longest[0]), min(width, longest[1])))
    height, width = (int(side * scale + 0.5) for side in sample.image.size)
    return _centre_crop(sample.resize((height, width)), size).image.pixels()


def _centre_crop(sample: Sample, size: Size) -> Sample:
    height, width = sample.image.size
    return sample.crop((height - size[0]) // 2, (width - size[1]) // 2, size)
