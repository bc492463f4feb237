"""The wheel and each plugin package, in a fresh environment that has no TensorFlow."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.util import find_spec
from pathlib import Path
from threading import Thread

import pytest
from onnx import TensorProto, helper
from PIL import Image

import tfrecipes

ROOT = Path(__file__).parents[1]
CORE_JOB = "+recipe=imagenet_resize codec=opencv"
JOBS = {
    "tfrecipes-example": ["+recipe=example"],
    "tfrecipes-turbo": ["+recipe=imagenet_resize codec=turbo"],
    "tfrecipes-vips": ["+recipe=imagenet_resize codec=vips"],
    "tfrecipes-datasets": [
        "+recipe=webdataset container=parquet",
        "+recipe=parquet container=webdataset",
    ],
    "tfrecipes-model": [
        "+recipe=imagenet_resize min_score=-0.001 metric=model metric.path=../model.onnx"
        " metric.answers=logits"
    ],
    "tfrecipes-urls": ["input=../urls.txt reader.allow=[127.0.0.1]"],
    "tfrecipes-dask": ["+recipe=imagenet_resize executor=dask"],
    "tfrecipes-arrayrecord": ["+recipe=imagenet_resize container=arrayrecord"],
}


def call(*command, cwd, status=0):
    hidden = ("TFRECIPES_", "PYTHONPATH", "GIT_")
    variables = {k: v for k, v in os.environ.items() if not k.startswith(hidden)}
    variables["UV_PYTHON_DOWNLOADS"] = "never"
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


class Environment:
    def __init__(self, folder):
        self.folder, self.python = folder, folder / "venv/bin/python"
        self.uv("venv", "--python", sys.executable, "venv")
        self.wheel = self.build(ROOT)
        self.install(self.wheel)

    def uv(self, *arguments):
        return call(sys.executable, "-m", "uv", *arguments, cwd=self.folder)

    def build(self, source):
        """uv builds the wheel from the sdist, so what the sdist lacks is missed too."""
        built = self.folder / "built" / source.name
        self.uv("build", "--python", sys.executable, "--out-dir", built, source)
        (wheel,) = built.glob("*.whl")
        return wheel

    def install(self, *packages):
        self.uv("pip", "install", "--python", self.python, *packages)

    def run(self, line, cwd, status=0):
        return call(self.python.with_name("tfrecipes"), *line.split(), cwd=cwd, status=status)

    def follow_hint(self, line, cwd):
        """Runs a job that lacks a package, and then the command in its hint."""
        cwd.mkdir()
        error = self.run(line, cwd, status=2).stderr
        call(sys.executable, "-m", *shlex.split(error.partition("hint: ")[2]), cwd=cwd)

    def convert(self, line, cwd):
        """Runs a job on its demo set, and gives its manifest."""
        cwd.mkdir()
        assert "failed to load" not in self.run(f"{line} workers=2", cwd).stderr
        (path,) = cwd.glob("tfrecipes-out/*/manifest.json")
        manifest = json.loads(path.read_text())
        assert manifest["records"] > 0
        assert manifest["rejected"] == 0
        assert len(tfrecipes.Dataset(path.parent)) == manifest["records"]
        return manifest


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("install"))


@pytest.fixture(scope="module")
def from_wheel(environment):
    return environment.convert(CORE_JOB, environment.folder / "job")


def test_wheel_runs_a_recipe(environment, from_wheel, tmp_path):
    assert from_wheel["config"]["codec"]["plugin"] == "opencv"
    code = "import tfrecipes.testing as t; print(t.__file__)"
    home = call(environment.python, "-c", code, cwd=tmp_path).stdout
    assert Path(home.strip()).resolve().is_relative_to(environment.folder.resolve())


def test_tf_codec_says_how_to_install_tensorflow(environment, tmp_path):
    error = environment.run("+recipe=imagenet_resize codec=tf", tmp_path, status=2).stderr
    assert "needs TensorFlow" in error
    assert error.endswith(f"uv pip install --python {environment.python} tensorflow\n")


def save_model(path):
    """It answers with the mean of each colour."""
    node = helper.make_node("ReduceMean", ["x"], ["y"], axes=[2, 3], keepdims=0)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, 8, 8])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 3])
    graph, opset = helper.make_graph([node], "means", [x], [y]), helper.make_opsetid("", 13)
    model = helper.make_model(graph, opset_imports=[opset], ir_version=8)
    path.write_bytes(model.SerializeToString())


@pytest.fixture
def url_list(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        (tmp_path / "urls.txt").write_text(f"http://127.0.0.1:{web.server_port}/a.jpg")
        Thread(target=web.serve_forever, args=(0.01,)).start()
        yield
        web.shutdown()


@pytest.mark.parametrize("package", sorted(path.name for path in ROOT.glob("plugins/tfrecipes-*")))
def test_a_plugin_package_installs_and_runs(environment, tmp_path, url_list, package):
    if package == "tfrecipes-turbo" and not (find_spec("tfrecipes_turbo") or os.environ.get("CI")):
        pytest.skip("codec=turbo needs: apt-get install gcc libjpeg-dev")
    if package == "tfrecipes-example":
        # With our own wheel in the same command, no registry is asked for tfrecipes.
        environment.install(environment.wheel, environment.build(ROOT / "plugins" / package))
    else:
        environment.follow_hint(JOBS[package][0], tmp_path / "elsewhere")
    save_model(tmp_path / "model.onnx")
    for number, line in enumerate(JOBS[package]):
        manifest = environment.convert(line, tmp_path / str(number))
        if kind := {"tfrecipes-dask": "executor", "tfrecipes-model": "metric"}.get(package):
            assert package == f"tfrecipes-{manifest['config'][kind]['plugin']}"
        else:  # it has a say in the bytes
            assert package in manifest["versions"]


def test_install_from_git_gives_the_shards_that_the_wheel_gives(environment, from_wheel, tmp_path):
    repository = tmp_path / "repository"
    for folder in ("conf", "plugins", "recipes", "tfrecipes"):
        shutil.copytree(ROOT / folder, repository / folder)
    for file in ROOT.iterdir():
        if file.is_file() and file.name != ".git":  # in a worktree, .git is a file
            shutil.copy(file, repository)
    git = "git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    for command in ("init", "add .", "commit --no-gpg-sign --message=Source"):
        call(*git, *command.split(), cwd=repository)

    environment.install("--reinstall-package", "tfrecipes", f"git+{repository.as_uri()}")
    assert "git+file://" in environment.uv("pip", "freeze", "--python", environment.python).stdout
    environment.convert(CORE_JOB, tmp_path / "git")
    for shard in from_wheel["shards"]:
        path = f"tfrecipes-out/imagenet_resize/{shard['name']}"
        expected = (environment.folder / "job" / path).read_bytes()
        assert (tmp_path / "git" / path).read_bytes() == expected
