"""Hydra's launchers and sweeper settings."""

import json
import os
from pathlib import Path

import pytest
from helpers import class_folders, cli

from tfrecipes import ConfigError, Error
from tfrecipes.config.multirun import multirun, split_sweeper_params


@pytest.mark.parametrize(
    "overrides",
    [
        ["hydra.sweeper.params={quality:'50,90',resize.size:8}"],
        ["+hydra.sweeper.params.quality='50,90'", "+hydra.sweeper.params.resize.size=8"],
        ["+hydra.sweeper.params.quality=50,90", "++hydra.sweeper.params={resize.size:8}"],
    ],
)
def test_sweeper_params_stand_for_settings(overrides):
    settings, others = split_sweeper_params([*overrides, "hydra/launcher=joblib"])
    assert (settings, others) == (["quality=50,90", "resize.size=8"], ["hydra/launcher=joblib"])


def test_what_cannot_name_the_jobs_is_refused():
    with pytest.raises(ConfigError, match="must be a mapping"):
        split_sweeper_params(["hydra.sweeper.params=50,90"])
    with pytest.raises(ConfigError, match="optuna cannot choose"):
        multirun(max, 1, ["hydra/sweeper=optuna"], "out")
    with pytest.raises(ConfigError, match="a launcher is a package"):
        multirun(max, 1, ["hydra/launcher=absent"], "out")
    assert not os.listdir()


def test_a_failed_launcher_leaves_its_files_under_the_output():
    in_this_process = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=1"]
    output = "it's ${here}, ü"
    with pytest.raises(Error, match="the launcher failed: ZeroDivisionError") as raised:
        multirun(lambda number, at_once: 1 / number, 1, in_this_process, output)
    (folder,) = Path(output).iterdir()
    assert str(folder) in raised.value.hint and (folder / "multirun.yaml").exists()


def test_submitit_runs_a_sweep():
    class_folders()
    launcher = ["hydra/launcher=submitit_local", "+hydra.sweeper.params.quality='30,60'"]
    cli("-m", "input=photos", "output=out", "workers=1", *launcher)
    jobs = json.loads(Path("out/sweep.json").read_text())["jobs"]
    assert [(job["status"], job["quality"]) for job in jobs] == [("done", 30), ("done", 60)]
    assert not list(Path("out").glob(".launcher-*")) and sorted(os.listdir()) == ["out", "photos"]
