"""Tiny models that answer with the mean colour of an image, so that figures follow by hand."""

import json
import math
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image
from tfrecipes_model import Model

from tfrecipes import ConfigError, Error
from tfrecipes.testing import check_metric

PLAIN = {"mean": 0, "std": 1}
RED, GREEN, YELLOW = (255, 0, 0), (0, 255, 0), (255, 255, 0)
# The logits of red are 1, 0, 0 and those of green 0, 1, 0.
RED_TO_GREEN = (math.e - 1) / (math.e + 2)


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mean_colour(shape=(1, 3, 8, 8), axes=(2, 3), then="Identity", dtype="FLOAT", inputs=("x",)):
    """An ONNX file with two outputs: `then` of the means, and the pixels as floats."""
    nodes = [
        helper.make_node("Cast", ["x"], ["pixels"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["pixels"], ["means"], axes=axes, keepdims=0),
        helper.make_node(then, ["means"], ["answer"]),
    ]
    given = [helper.make_tensor_value_info(n, getattr(TensorProto, dtype), shape) for n in inputs]
    outputs = [helper.make_tensor_value_info(n, 1, None) for n in ("answer", "pixels")]
    return saved(helper.make_graph(nodes, "means", given, outputs))


def saved(graph):
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, "model.onnx")
    return "model.onnx"


def flat(colour, size=(20, 30)):
    return np.full((*size, 3), colour, np.uint8)


def score(metric, one, other):
    return metric.score(metric.observe(flat(one)), metric.observe(flat(other, (9, 9))))


def fed(pixels, **settings):
    """What the model is given."""
    return Model(output="pixels", answers="embedding", **settings).observe(pixels).values


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"shape": ("batch", 8, 6, 3), "axes": (1, 2)},
        {"shape": (4, 3, 8, 8)},
        {"dtype": "FLOAT16"},
        {"dtype": "DOUBLE"},
    ],
)
def test_divergence_is_of_the_softmax_in_any_layout(model):
    metric = Model(mean_colour(**model), answers="logits", **PLAIN)
    assert score(metric, RED, GREEN) == pytest.approx(-RED_TO_GREEN)
    assert score(metric, RED, RED) == 0
    assert metric.caption(metric.observe(flat(GREEN))) == "class 1: 58%, class 0: 21%"


def test_probabilities_are_not_put_through_a_second_softmax():
    metric = Model(mean_colour(then="Softmax"), **PLAIN)
    assert score(metric, RED, GREEN) == pytest.approx(-RED_TO_GREEN)


def test_embeddings_are_scored_by_their_cosine():
    metric = Model(mean_colour(), answers="embedding", **PLAIN)
    assert score(metric, RED, YELLOW) == pytest.approx(math.sqrt(0.5))
    assert (score(metric, RED, GREEN), score(metric, RED, (0, 0, 0))) == (0, 0)
    assert metric.figures([metric.observe(flat(RED))], [metric.observe(flat(RED))], [0]) == {}


def test_the_kind_of_answer_follows_from_its_values():
    def kind(then="Identity", axes=(2, 3), **settings):
        path = mean_colour((1, 3, 16, 16), axes, then)
        return Model(path, **settings).observe(flat(RED)).kind

    assert kind(mean=2) == kind(mean=0) == kind(mean=1, axes=(1, 2)) == "logits"
    assert kind(mean=-1, axes=(1, 2)) == "embedding"
    assert kind("Softmax", mean=3, std=1) == "probabilities"
    assert kind("LpNormalization", mean=4) == "embedding"
    assert kind(mean=5, output="pixels") == "embedding"


def test_one_output_is_the_second_of_two_classes():
    path = mean_colour((1, 1, 8, 8))
    with pytest.raises(ConfigError, match="one number"):
        Model(path).observe(flat(RED))
    metric = Model(path, answers="probabilities", **PLAIN)
    # From a chance of 0.2 to one of 0.6.
    expected = 0.2 * math.log(0.2 / 0.6) + 0.8 * math.log(0.8 / 0.4)
    assert score(metric, (51,) * 3, (153,) * 3) == pytest.approx(-expected, rel=1e-5)


def test_pixels_are_scaled_as_the_settings_say():
    pixels, path = flat((255, 51, 0)), mean_colour((1, 3, 1, 1))
    usual = [(1 - 0.485) / 0.229, (0.2 - 0.456) / 0.224, -0.406 / 0.225]
    assert fed(pixels, path=path) == pytest.approx(usual)
    caffe = {"white": 255, "bgr": True, "mean": (104, 117, 124), "std": 1}
    assert fed(pixels, path=path, **caffe) == pytest.approx([-104, -66, 131])
    assert list(fed(pixels, path=mean_colour((1, 3, 1, 1), dtype="UINT8"), crop=1)) == [255, 51, 0]


def test_an_image_of_the_right_size_is_cropped_and_not_resampled():
    pixels = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
    path = mean_colour((1, 14, 14, 3), (1, 2), dtype="UINT8")
    assert np.array_equal(fed(pixels, path=path), pixels[1:15, 5:19].ravel())
    assert set(fed(flat((7, 7, 7), (1, 60_000)), path=path)) == {7}


def test_an_open_shape_takes_its_size_from_the_settings_and_its_layout_from_a_trial():
    nodes = [
        helper.make_node("MatMul", ["x", "eye"], ["same"]),  # fails unless the channels are last
        helper.make_node("ReduceMean", ["same"], ["y"], axes=(1, 2), keepdims=0),
    ]
    x, y = (helper.make_tensor_value_info(n, 1, s) for n, s in [("x", list("nhwc")), ("y", None)])
    eye = onnx.numpy_helper.from_array(np.eye(3, dtype=np.float32), "eye")
    path = saved(helper.make_graph(nodes, "open", [x], [y], [eye]))
    with pytest.raises(ConfigError, match=r"metric\.size=224"):
        Model(path).observe(flat(RED))
    metric = Model(path, size=8, answers="logits", **PLAIN)
    assert score(metric, RED, GREEN) == pytest.approx(-RED_TO_GREEN)


@pytest.mark.parametrize("extension", ["keras", "h5"])
def test_a_keras_model_gives_the_same_figures(extension):
    import keras

    layers = keras.Input((8, 8, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Softmax()
    keras.Sequential(layers).save(f"model.{extension}")
    metric = Model(f"model.{extension}", **PLAIN)
    assert score(metric, RED, GREEN) == pytest.approx(-RED_TO_GREEN, rel=1e-5)


@pytest.mark.parametrize(
    ("labels", "offset", "accuracy"),
    [
        ([0, 0, 1, 1], None, [True, False, True, True]),
        ([1, 1, 2, 2], None, [True, False, True, True]),
        ([5, 5, 6, 6], -5, [True, False, True, True]),
        ([1, 0, 0, 1], 0, [False, False, False, True]),
        ([1, 0, 0, 1], None, None),  # in range, but of some other task
        ([0, 0, 1, 7], None, None),
        ([0, 0, 1, None], None, None),
    ],
)
def test_accuracy_is_given_where_the_labels_fit(labels, offset, accuracy):
    metric = Model(mean_colour(), answers="logits", label_offset=offset, **PLAIN)
    red, green = metric.observe(flat(RED)), metric.observe(flat(GREEN))
    figures = metric.figures([red, red, green, green], [red, green, green, green], labels)
    assert figures["divergence"] == pytest.approx([0, RED_TO_GREEN, 0, 0])
    assert figures["agreement"] == [True, False, True, True]
    assert figures.get("accuracy") == accuracy


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ({"inputs": ("x", "words")}, {}, r"2 inputs \(x, words\)"),
        ({"shape": (1, 784), "axes": (1,)}, {}, r"shape \[1, 784\]"),
        ({"dtype": "INT64"}, {}, "takes int64"),
        ({}, {"size": 9}, r"not metric\.size"),
        ({}, {"output": "logits"}, "it has answer, pixels"),
        ({}, {"answers": "probabilities"}, "not probabilities"),
        ({}, {"answers": "logits", "output": "pixels"}, "not one list of classes"),
        ({"then": "Log"}, {"mean": 2}, "not finite"),
        ({}, {"crop": 224}, "crop is a share"),
        ({}, {"std": 0}, "above 0"),
    ],
)
def test_what_cannot_work_is_refused(model, settings, message):
    with pytest.raises(Error, match=message):
        Model(mean_colour(**model), **settings).observe(flat(RED))


def from_means(output, body):
    """An ONNX file whose output is `body` of `m`, the mean of each channel."""
    text = f"""<ir_version: 8, opset_import: ["": 13]> net (float[1,3,8,8] x) => ({output} y) {{
        m = ReduceMean<axes=[2,3], keepdims=0>(x) {body} }}"""
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    return "model.onnx"


RANKING = "k = Constant<value_ints=[3]>() v, i = TopK(m, k)"
# The means that are over a threshold, as a detector keeps its confident boxes.
ABOVE = "t = Constant<value_float={}>() g = Greater(m, t) f = Squeeze(g) y = Compress(m, f)"


@pytest.mark.parametrize(
    ("output", "body", "answers", "message"),
    [
        ("int64[1,3]", f"{RANKING} y = Identity(i)", "auto", "int64 values, not scores"),
        ("int64[1,3]", f"{RANKING} y = Identity(i)", "logits", "int64 values, not scores"),
        ("float[1,3]", f"{RANKING} y = Cast<to=1>(i)", "auto", "whole numbers"),
        ("bool[1,3]", "y = Cast<to=9>(m)", "auto", "bool values, not scores"),
        ("string[1,3]", "y = Cast<to=8>(m)", "embedding", "not an array of numbers"),
        ("seq(float[1,3])", "y = SequenceConstruct(m)", "auto", "not an array of numbers"),
        ("float[n]", ABOVE.format(0.1), "auto", r"changes shape .* from \[3\] to \[2\]"),
        ("float[n]", ABOVE.format(0.1), "embedding", "changes shape"),
        ("float[n]", ABOVE.format(0.9), "auto", "is empty"),
    ],
)
def test_an_output_that_is_not_scores_is_refused(output, body, answers, message):
    with pytest.raises(ConfigError, match=message):
        Model(from_means(output, body), answers=answers, **PLAIN).observe(flat(YELLOW))


def test_a_quantised_embedding_is_scored_when_it_is_declared():
    metric = Model(from_means("int8[1,3]", "y = Cast<to=3>(m)"), answers="embedding", **PLAIN)
    assert score(metric, RED, YELLOW) == pytest.approx(math.sqrt(0.5))


@pytest.mark.parametrize("name", ["weights.pt", "model.keras"])
def test_a_file_that_is_no_model_is_reported(name):
    with pytest.raises(ConfigError, match=f"{name} is not a file"):
        Model(name)
    Path(name).write_text("<html>")
    with pytest.raises(ConfigError, match=f"{name} cannot be loaded as"):
        Model(name).observe(flat(RED))


@pytest.mark.parametrize("answers", ["logits", "embedding"])
def test_it_keeps_the_contract(answers):
    check_metric(Model(mean_colour(), answers=answers))


def command(*arguments):
    words = [sys.executable, "-m", "tfrecipes", *arguments]
    return subprocess.run(words, capture_output=True, text=True)


def test_a_sweep_compares_resolutions_and_ends_in_a_command_that_works():
    for name, colour in {"0red": RED, "1green": GREEN}.items():
        os.makedirs(f"in/{name}")
        for number in range(3):
            Image.fromarray(flat(colour, (40, 40 + number))).save(f"in/{name}/{number}.png")
    metric = ["metric=model", f"metric.path={mean_colour()}", "metric.answers=logits"]
    job = ["input=in", "output=out", "format=raw", "transforms=[resize,color]", "workers=1"]
    swept = ["resize.size=16,32", "color.mode=rgb,gray", "metric.mean=0", "metric.std=1"]
    done = command("-m", *job, *metric, *swept)
    assert done.returncode == 0, done.stderr
    report = json.loads(Path("out/sweep.json").read_text())
    small, grey, large, large_grey = report["jobs"]
    # Grey gives each class a third.
    to_grey = math.log(3) + math.e / (math.e + 2) - math.log(math.e + 2)
    assert grey["figures"]["divergence"]["mean"] == pytest.approx(to_grey)
    assert [row["figures"]["accuracy"]["mean"] for row in (small, grey)] == [1, 0.5]
    assert [row["pareto"] for row in report["jobs"]] == [True, True, False, False]
    assert small["ties"] == [large["name"]] and large_grey["score"]["mean"] < 0
    assert report["recommended"]["name"] == small["name"]
    assert "Accuracy on the originals is 100.0%" in done.stdout
    assert "class 0: 33%" in Path("out/sweep.html").read_text()
    again = command(*shlex.split(done.stdout.splitlines()[-1])[1:])
    assert "finished earlier" in again.stdout


def test_loading_the_plugin_loads_no_runtime():
    code = "import sys, tfrecipes_model; print({'onnxruntime', 'keras'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
