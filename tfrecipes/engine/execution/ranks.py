"""Finds this process's rank, from the settings or a launcher's environment variables."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError

# Variables for the rank, the number of ranks and the number on this host. mpirun and torchrun
# come first because they may run inside srun. Plain sbatch sets no SLURM_STEP_NUM_TASKS.
_LAUNCHERS = {
    "Open MPI": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    "torchrun": ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    "MPI": ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
    "srun": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"),
}
LAUNCHER_VARIABLES = {
    **_LAUNCHERS,
    "srun": (*_LAUNCHERS["srun"], "SLURM_NODEID", "SLURM_PTY_PORT", "SLURM_TASK_PID"),
    "A Slurm array, with `launcher=slurm_array`": tuple(
        f"SLURM_ARRAY_TASK_{name}" for name in ("ID", "COUNT", "MIN", "MAX", "STEP")
    ),
}


class Rank(NamedTuple):
    """This process's index among the processes that share a job, and their number."""

    number: int = 0
    world_size: int = 1
    on_host: int = 1  # how many ranks share this machine
    source: str = ""  # where the rank came from, for messages


def find_rank(
    launcher: str, rank: int | None, world_size: int | None, env: Mapping[str, str] = os.environ
) -> Rank:
    """Return the rank that the settings give, or else the one that a launcher put in `env`."""
    if (rank is None) != (world_size is None):
        raise ConfigError("rank and world_size go together", "such as rank=0 world_size=4")
    if rank is not None and world_size is not None:
        detected = Rank(rank, world_size, 1, "the settings")
    elif launcher == "none":
        detected = Rank()
    else:
        detected = _from_launcher(env)
        if launcher == "slurm_array":  # each task of the array may itself run several ranks
            detected = _global_rank(*_array_task(env), detected, "a Slurm array")
    if not 0 <= detected.number < detected.world_size:
        raise ConfigError(
            f"rank {detected.number} of {detected.world_size}, from {detected.source}, "
            "is impossible",
            "ranks run from 0 to world_size - 1",
        )
    return detected


def _from_launcher(env: Mapping[str, str]) -> Rank:
    """Return the rank from the innermost launcher, or rank 0 of 1 if there is none."""
    detected = [
        _rank_from(name, env)
        for name, (rank, size, _) in _LAUNCHERS.items()
        if {rank, size} <= env.keys()
    ]
    if len(detected) > 1 and "LOCAL_WORLD_SIZE" in env:  # only a real torchrun sets it
        inner = _rank_from("torchrun", env)
        outer = next(rank for rank in detected if rank != inner)
        # Each task of the outer launcher may have started a torchrun that knows of no other.
        is_alone = inner.world_size == inner.on_host
        return (
            _global_rank(outer.number, outer.world_size, inner, "torchrun") if is_alone else inner
        )
    if detected and detected[0].source == "srun" and _is_interactive(env):
        return Rank()
    return detected[0] if detected else Rank()


def _rank_from(launcher: str, env: Mapping[str, str]) -> Rank:
    rank, size, local = _LAUNCHERS[launcher]
    if launcher != "srun" and local in env:
        on_host = _int_variable(env, local)
    else:  # srun --mpi=pmi2 sets PMI's rank and size, but leaves this to Slurm's own variable
        counts = env.get("SLURM_STEP_TASKS_PER_NODE", "1")
        on_host = _tasks_on_node(counts, _int_variable(env, "SLURM_NODEID", 0))
    return Rank(_int_variable(env, rank), _int_variable(env, size), max(1, on_host), launcher)


def _is_interactive(env: Mapping[str, str]) -> bool:
    """Return whether this process was started from the shell of `srun --pty`, so runs once."""
    is_the_task = env.get("SLURM_TASK_PID") == str(os.getpid())
    return "SLURM_PTY_PORT" in env and env["SLURM_PROCID"] == "0" and not is_the_task


def _global_rank(task: int, tasks: int, inner: Rank, source: str) -> Rank:
    """Return the global rank of `inner`, where `tasks` outer tasks each start as many ranks."""
    size = inner.world_size
    return Rank(task * size + inner.number, tasks * size, inner.on_host, source)


def _tasks_on_node(counts: str, node: int) -> int:
    """Return one node's number of tasks, from a Slurm list such as `2(x3),1`."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
    nodes = [int(tasks) for tasks, repeats in groups for _ in range(int(repeats or 1))]
    return nodes[node] if node < len(nodes) else 1


def _array_task(env: Mapping[str, str]) -> tuple[int, int]:
    """Return this task's position in its Slurm array, and the length of the array."""
    task, tasks = (
        _int_variable(env, "SLURM_ARRAY_TASK_ID"),
        _int_variable(env, "SLURM_ARRAY_TASK_COUNT"),
    )
    first, step = (
        _int_variable(env, "SLURM_ARRAY_TASK_MIN", 0),
        _int_variable(env, "SLURM_ARRAY_TASK_STEP", 1),
    )
    last = _int_variable(env, "SLURM_ARRAY_TASK_MAX", first + (tasks - 1) * step)
    step, rest = divmod(last - first, tasks - 1) if tasks > 1 else (1, 0)  # a list states no step
    if step < 1 or rest or (task - first) % step:
        raise ConfigError(
            "the ids of this Slurm array are not evenly spaced", "give rank= and world_size="
        )
    return (task - first) // step, tasks


def _int_variable(env: Mapping[str, str], name: str, default: int | None = None) -> int:
    if name not in env and default is not None:
        return default
    try:
        return int(env[name])
    except (KeyError, ValueError):
        raise ConfigError(
            f"the launcher's variable {name} is {env.get(name, 'not set')}",
            "give rank= and world_size=, or launcher=none",
        ) from None
