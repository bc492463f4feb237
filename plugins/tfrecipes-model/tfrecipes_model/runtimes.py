"""ONNX and Keras files, behind one interface. Their libraries load only when a file does."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from tfrecipes import ConfigError

Array: TypeAlias = NDArray[Any]

_KERAS_ENDINGS = (".keras", ".h5", ".hdf5")
_ONNX_TYPES = {"float": "float32", "double": "float64"}


class Network(NamedTuple):
    shape: tuple[int | None, ...]  # of its input; None where the model leaves a side open
    dtype: str
    run: Callable[[Array], dict[str, Array]]  # its outputs, in order


def load(path: str) -> Network:
    is_keras = path.lower().endswith(_KERAS_ENDINGS)
    try:
        return _keras(path) if is_keras else _onnx(path)
    except ConfigError:
        raise
    except ImportError as error:
        hint = f"pip install {'tensorflow' if is_keras else 'onnxruntime'}"
        raise ConfigError(f"{path} needs a library that cannot be loaded: {error}", hint) from error
    except Exception as error:  # each library has kinds of its own
        raise ConfigError(
            f"{path} cannot be loaded as {'a Keras' if is_keras else 'an ONNX'} model: "
            + first_line(error),
            "metric.path is a whole model: an ONNX file, or a Keras file ending in .keras or .h5",
        ) from error


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _onnx(path: str) -> Network:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its makers
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # the workers are the parallelism
    options.log_severity_level = 4  # errors are raised too
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    image = _only(path, session.get_inputs())
    names = [output.name for output in session.get_outputs()]
    kind = image.type.removeprefix("tensor(").removesuffix(")")
    return Network(
        tuple(side if isinstance(side, int) and side > 0 else None for side in image.shape),
        _ONNX_TYPES.get(kind, kind),
        lambda batch: dict(zip(names, session.run(names, {image.name: batch}), strict=True)),
    )


def _keras(path: str) -> Network:
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # the workers share any GPU
    import keras

    model = keras.saving.load_model(path, compile=False)
    image = _only(path, model.inputs)

    def run(batch: Array) -> dict[str, Array]:
        outputs = model.predict_on_batch(batch)
        if isinstance(outputs, dict):
            return outputs
        names = getattr(model, "output_names", None) or ["output"]
        return dict(zip(names, keras.tree.flatten(outputs), strict=True))

    return Network(tuple(image.shape), str(image.dtype), run)


def _only(path: str, inputs: list[Any]) -> Any:
    if len(inputs) != 1:
        names = ", ".join(given.name for given in inputs)
        hint = "export the part that takes the image alone"
        raise ConfigError(f"{path} has {len(inputs)} inputs ({names}), not one image", hint)
    return inputs[0]
