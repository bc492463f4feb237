"""Which share of a job is this process's, as a launcher's environment tells it."""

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


class Rank(NamedTuple):
    number: int = 0
    world_size: int = 1
    on_host: int = 1
    source: str = ""  # the launcher that said so


def find_rank(
    launcher: str, rank: int | None, world_size: int | None, env: Mapping[str, str] = os.environ
) -> Rank:
    if (rank is None) != (world_size is None):
        raise ConfigError("rank and world_size go together", "such as rank=0 world_size=4")
    if rank is not None and world_size is not None:
        found = Rank(rank, world_size, 1, "the settings")
    elif launcher == "none":
        found = Rank()
    else:
        found = _from_launcher(env)
        if launcher == "slurm_array":  # each task of the array may itself run several ranks
            found = _within(*_array_task(env), found, "a Slurm array")
    if not 0 <= found.number < found.world_size:
        raise ConfigError(
            f"rank {found.number} of {found.world_size}, from {found.source}, is impossible",
            "ranks run from 0 to world_size - 1",
        )
    return found


def _from_launcher(env: Mapping[str, str]) -> Rank:
    found = [
        _rank_from(name, env)
        for name, (rank, size, _) in _LAUNCHERS.items()
        if {rank, size} <= env.keys()
    ]
    if len(found) > 1 and "LOCAL_WORLD_SIZE" in env:  # only a real torchrun sets it
        inner = _rank_from("torchrun", env)
        outer = next(rank for rank in found if rank != inner)
        # Each task of the outer launcher may have started a torchrun that knows of no other.
        is_alone = inner.world_size == inner.on_host
        return _within(outer.number, outer.world_size, inner, "torchrun") if is_alone else inner
    if found and found[0].source == "srun" and _is_interactive(env):
        return Rank()
    return found[0] if found else Rank()


def _rank_from(launcher: str, env: Mapping[str, str]) -> Rank:
    rank, size, local = _LAUNCHERS[launcher]
    if launcher != "srun" and local in env:
        on_host = _number(env, local)
    else:  # srun --mpi=pmi2 sets PMI's rank and size, but leaves this to Slurm's own variable
        counts = env.get("SLURM_STEP_TASKS_PER_NODE", "1")
        on_host = _tasks_on_node(counts, _number(env, "SLURM_NODEID", 0))
    return Rank(_number(env, rank), _number(env, size), max(1, on_host), launcher)


def _is_interactive(env: Mapping[str, str]) -> bool:
    """A command typed into the shell of `srun --pty` runs once, however many tasks there are."""
    is_the_task = env.get("SLURM_TASK_PID") == str(os.getpid())
    return "SLURM_PTY_PORT" in env and env["SLURM_PROCID"] == "0" and not is_the_task


def _within(task: int, tasks: int, inner: Rank, source: str) -> Rank:
    size = inner.world_size
    return Rank(task * size + inner.number, tasks * size, inner.on_host, source)


def _tasks_on_node(counts: str, node: int) -> int:
    """Slurm writes the tasks of each node as `2(x3),1`."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
    nodes = [int(tasks) for tasks, repeats in groups for _ in range(int(repeats or 1))]
    return nodes[node] if node < len(nodes) else 1


def _array_task(env: Mapping[str, str]) -> tuple[int, int]:
    task, tasks = _number(env, "SLURM_ARRAY_TASK_ID"), _number(env, "SLURM_ARRAY_TASK_COUNT")
    first, step = _number(env, "SLURM_ARRAY_TASK_MIN", 0), _number(env, "SLURM_ARRAY_TASK_STEP", 1)
    last = _number(env, "SLURM_ARRAY_TASK_MAX", first + (tasks - 1) * step)
    step, rest = divmod(last - first, tasks - 1) if tasks > 1 else (1, 0)  # a list states no step
    if step < 1 or rest or (task - first) % step:
        raise ConfigError(
            "the ids of this Slurm array are not evenly spaced", "give rank= and world_size="
        )
    return (task - first) // step, tasks


def _number(env: Mapping[str, str], name: str, default: int | None = None) -> int:
    if name not in env and default is not None:
        return default
    try:
        return int(env[name])
    except (KeyError, ValueError):
        raise ConfigError(
            f"the launcher's variable {name} is {env.get(name, 'not set')}",
            "give rank= and world_size=, or launcher=none",
        ) from None
