"""Has Hydra's launcher run the jobs of a sweep: here, in other processes or on a cluster."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.shipped import shipped

T = TypeVar("T")


def multirun(run: Callable[[int, int], T], jobs: int, overrides: list[str]) -> list[T]:
    """`run` is given a job's number, and how many jobs the launcher runs at once."""
    for override in overrides:
        if override.lstrip("+").startswith("hydra.sweeper.params"):
            raise ConfigError("hydra.sweeper.params is not read", "write the values as key=a,b")
    version.setbase("1.3")
    hydra = Hydra("tfrecipes", ConfigLoaderImpl(create_config_search_path(str(shipped("conf")))))
    # A cluster's launcher leaves its job files here, and the compute nodes must see them.
    shared = any(o.lstrip("+").startswith("hydra/launcher=") for o in overrides)
    folder = os.getcwd() if shared and os.access(".", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix=".tfrecipes-", dir=folder) as scratch:
        numbers = ",".join(map(str, range(jobs)))
        overrides = [f"hydra.sweep.dir='{scratch}'", *overrides, f"job={numbers}"]
        try:
            batches = hydra.multirun("sweep", partial(_task, run), overrides)
        except HydraException as error:
            hint = "a launcher is a package of its own, such as hydra-joblib-launcher"
            raise ConfigError(str(error).strip().splitlines()[0], hint) from error
    return [returned.return_value for batch in batches for returned in batch]


def _task(run: Callable[[int, int], T], config: Any) -> T:
    return run(config.job, getattr(HydraConfig.get().launcher, "n_jobs", 1))
