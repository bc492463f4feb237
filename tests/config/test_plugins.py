"""Third-party plugins as their users meet them: installed beside the real command."""

import json
import os
import re
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import tfrecipes

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "plugins/tfrecipes-example"

STAMP = '''
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tfrecipes import Drop, note


@dataclass(frozen=True)
class Stamp:
    """Mark each record."""

    ink: Literal["red", "blue"] = "red"
    """The colour of the mark."""
    times: int = 1
    on_green: Literal["note", "drop", "fail"] = "note"

    def __post_init__(self):
        if self.times < 1:
            raise ValueError("times must be at least 1")

    def __call__(self, sample, rng):
        if sample.text == "green":
            if self.on_green == "drop":
                raise Drop("too green")
            if self.on_green == "fail":
                raise KeyError("no ink")
            note("green is hard to stamp")
        return sample.replace(features={"mark": self.ink * self.times, "process": os.getpid()})


def tfrecipes_register(registry):
    registry.add_transform("stamp", Stamp)
    registry.add_recipes(Path(__file__).with_name("stamped.yaml"))
'''


class User:
    """A working directory with three images, and packages that only its commands can see."""

    def __init__(self, folder):
        self.folder, self.packages = folder, []
        for name in ("blue", "green", "red"):
            self.write(f"images/{name}/1.ppm", "P3 2 2 255 " + "9 " * 12)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def install(self, package, code, version="1.0"):
        module = package.replace("-", "_")
        facts = f"{module}/{module}.dist-info"
        self.write(f"{module}/{module}.py", code)
        self.write(
            f"{module}/stamped.yaml", "# Stamp in blue.\ntransforms: [stamp]\nstamp: {ink: blue}"
        )
        self.write(
            f"{facts}/METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n"
        )
        self.write(f"{facts}/entry_points.txt", f"[tfrecipes]\n{module} = {module}\n")
        self.packages.append(str(self.folder / module))

    def python(self, *arguments, status=0, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TFRECIPES_")}
        search_path = filter(None, [*self.packages, os.environ.get("PYTHONPATH")])
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env={**inherited, "PYTHONPATH": os.pathsep.join(search_path), **variables},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def run(self, line, **options):
        return self.python("-m", "tfrecipes", *line.split(), **options)

    def convert(self, line, **options):
        return self.run(f"input=images output=out workers=2 {line}", **options)

    def values(self, key, output="out"):
        return [record[key] for record in tfrecipes.Dataset(self.folder / output)]


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    user.install("acme-stamp", STAMP)
    return user


def test_settings_are_overridden_and_reach_the_workers(user):
    done = user.convert("transforms=[stamp] stamp.ink=blue stamp.times=2")
    assert user.values("mark") == [b"blueblue"] * 3
    assert "green is hard to stamp" in done.stdout + done.stderr
    manifest = json.loads((user.folder / "out/manifest.json").read_text())
    assert manifest["versions"]["acme-stamp"] == "1.0"


def test_an_upgrade_keeps_finished_shards_only_under_the_same_revision(user):
    job = "transforms=[stamp] workers=1"
    user.convert(job)
    user.install("acme-stamp", STAMP + "tfrecipes_revision = '1.0'", version="1.1")
    assert "1 finished earlier" in user.convert(job).stdout
    user.install("acme-stamp", STAMP, version="1.2")
    assert "acme-stamp was 1.0" in user.convert(job, status=2).stderr


@pytest.mark.parametrize("package", sorted(path.name for path in ROOT.glob("plugins/*")))
def test_our_packages_state_their_version_and_the_core_that_they_need(package):
    project = tomllib.loads((ROOT / "plugins" / package / "pyproject.toml").read_text())["project"]
    (core,) = (r for r in map(Requirement, project["dependencies"]) if r.name == "tfrecipes")
    assert tfrecipes.__version__ in core.specifier
    assert "0.2.0" not in core.specifier  # which knows no tfrecipes_revision
    assert Version("0.1.0") < Version(project["version"]) <= Version(tfrecipes.__version__)


def test_shipped_recipe_runs_in_a_sweep(user):
    user.convert("-m +recipe=stamped stamp.times=1,2")
    jobs = sorted(path.parent for path in user.folder.glob("out/*/manifest.json"))
    assert [user.values("mark", job)[0] for job in jobs] == [b"blue", b"blueblue"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stamp.ink=green", "stamp.ink must be one of red, blue, not green"),
        ("stamp.times=many", "stamp.times must be a whole number"),
        ("stamp.times=0", "times must be at least 1"),
        ("stamp.time=2", "stamp.times"),
    ],
)
def test_bad_setting_is_refused_before_any_work(user, override, message):
    assert message in user.convert(f"transforms=[stamp] {override}", status=2).stderr
    assert not (user.folder / "out").exists()


def test_list_shows_package_purpose_and_settings(user):
    overview = user.run("list").stdout
    assert re.search(
        r"stamp +acme-stamp +Mark each record\.\n +stamp.ink=red stamp.times=1", overview
    )
    assert re.search(r"stamped +acme-stamp +Stamp in blue\.", overview)
    assert "The colour of the mark." in user.run("list stamp").stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("+recipe=stam", ["+recipe=stamped"]),
        ("transforms=[resize,sta", ["transforms=[resize,stamp"]),
        ("stamp.t", ["stamp.times="]),
        ("stamp.ink=", ["stamp.ink=blue", "stamp.ink=red"]),
    ],
)
def test_completion_offers_names_settings_and_values(user, typed, offered):
    assert user.run("completion query", COMP_LINE=f"tfrecipes {typed}").stdout.split() == offered


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import acme_missing", "No module named 'acme_missing'"),
        (STAMP + "    raise RuntimeError('no licence')", "RuntimeError: no licence"),
        ("", "it has no function tfrecipes_register"),
        ("def tfrecipes_register(r): pass", "must be written tfrecipes_register(registry)"),
    ],
    ids=["import", "register", "no hook", "parameter"],
)
def test_broken_plugin_costs_one_warning_and_asking_gives_the_cause(tmp_path, code, cause):
    user = User(tmp_path)
    user.install("acme-broken", code)
    assert user.convert("").stderr.count("acme-broken failed to load") == 1
    assert sorted(user.values("label")) == [0, 1, 2]
    error = user.convert("transforms=[stamp]", status=2).stderr.partition("error: ")[2]
    assert "there is no transform stamp" in error
    assert cause in error


def test_debugging_shows_where_a_plugin_failed_to_load(user):
    user.install("acme-broken", "\n\nundefined_name")
    code = """
import traceback, tfrecipes
try:
    tfrecipes.run(transforms=["broken"])
except tfrecipes.ConfigError:
    print(traceback.format_exc())
"""
    assert 'acme_broken.py", line 3' in user.python("-c", code).stdout


def test_variable_that_names_no_package_gets_a_warning(user):
    assert "names acme-stmp, which is not" in user.run("list", TFRECIPES_PLUGINS="acme-stmp").stderr


def test_clash_names_both_packages_until_one_is_chosen(user):
    user.install("rival-stamp", STAMP.replace('= "red"', '= "blue"'))
    error = user.convert("transforms=[stamp]", status=2).stderr.partition("error: ")[2]
    assert "both acme-stamp and rival-stamp provide the transform stamp" in error
    user.convert("transforms=[stamp]", TFRECIPES_PLUGINS="rival-stamp")
    assert user.values("mark") == [b"blue"] * 3


def test_plugin_cannot_take_a_built_in_name(user):
    user.install(
        "usurper", STAMP.replace('"stamp"', '"resize"').partition("    registry.add_rec")[0]
    )
    done = user.convert("transforms=[resize] resize.size=8")
    assert "both tfrecipes and usurper provide the transform resize" in done.stderr
    assert user.values("image/height") == [8] * 3


def test_exception_names_the_plugin_and_the_sample(user):
    error = user.convert("transforms=[stamp] stamp.on_green=fail", status=1).stderr
    assert "green/1.ppm: transform stamp (acme-stamp) failed: KeyError: 'no ink'" in error


def test_dropped_sample_is_listed_with_its_reason(user):
    user.convert("transforms=[stamp] stamp.on_green=drop")
    assert sorted(user.values("image/class/text")) == [b"blue", b"red"]
    assert "too green" in (user.folder / "out/rejects.jsonl").read_text()


@pytest.mark.parametrize(("chosen", "loads"), [("", False), ("example,Acme_Stamp", True)])
def test_variable_chooses_the_plugins_that_are_imported(user, chosen, loads):
    user.install("acme-broken", "import acme_missing")
    done = user.run("list transforms", TFRECIPES_PLUGINS=chosen)
    assert ("acme-stamp" in done.stdout, "center_crop" in done.stdout) == (loads, True)
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("recipe", "variables"),
    [
        ("recipe=./ours/mine.yaml", {}),
        ("+recipe=mine", {"TFRECIPES_RECIPES": f"no{os.pathsep}ours"}),
    ],
    ids=["path", "search path"],
)
def test_recipe_file_extends_a_shipped_recipe(user, recipe, variables):
    user.write("ours/mine.yaml", "defaults: [imagenet_resize, _self_]\nresize: {size: 20}\n")
    user.run(f"{recipe} workers=1", **variables)
    assert {min(image.shape[:2]) for image in user.values("image", "tfrecipes-out/mine")} == {20}
    manifest = json.loads((user.folder / "tfrecipes-out/mine/manifest.json").read_text())
    assert manifest["config"]["quality"] == 90


def test_plugin_from_a_script_runs_in_workers(tmp_path):
    user = User(tmp_path)
    ending = """
import tfrecipes
tfrecipes.registry.add_transform("stamp", Stamp)
tfrecipes.run(input="images", output="out", transforms=["stamp"], stamp={"times": 2}, workers=2)
print(os.getpid())
"""
    user.write("script.py", STAMP + ending)
    script_process = int(user.python("script.py").stdout)
    assert user.values("mark") == [b"redred"] * 3
    assert script_process not in user.values("process")


def test_installed_plugins_import_no_heavy_library_at_start_up(user):
    code = """
import sys
from tfrecipes.config.registry import entries
entries("codec")
print(*{name.partition(".")[0] for name in sys.modules})
"""
    without = set(user.python("-c", code, TFRECIPES_PLUGINS="").stdout.split())
    added = set(user.python("-c", code).stdout.split()) - without - sys.stdlib_module_names
    ours = {path.name.replace("-", "_") for path in ROOT.glob("plugins/tfrecipes-*")}
    ours = set(filter(find_spec, ours))  # tfrecipes-turbo is left out where it cannot be built
    # NumPy's random module registers Cython's runtime under names of its own.
    assert {name for name in added if "cython" not in name} == ours | {"acme_stamp"}


def test_guide_shows_the_real_code_of_the_example_package():
    pages = [
        "how-to/plugins",
        *(f"reference/plugins/{n}" for n in ("README", "readers", "schemas")),
    ]
    guide = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    blocks = re.findall(r"^```(?:python|toml|yaml)\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)
    files = {
        f.read_text() for ending in ("py", "toml", "yaml") for f in EXAMPLE.rglob(f"*.{ending}")
    }
    assert [block for block in blocks if block not in files] == []
    assert {f.read_text() for f in EXAMPLE.glob("tfrecipes_example/*.py")} <= set(blocks)
    assert "add_transform" in blocks[0]
    assert len(blocks[0].splitlines()) < 25
