"""How many cores this process may really use."""

import contextlib
import math
import os
from pathlib import Path


def usable_cores(ranks_here: int = 1) -> int:
    """Follows CPU affinity and cgroup limits, shared between the ranks of this host."""
    if not hasattr(os, "sched_getaffinity"):
        return max(1, (os.cpu_count() or 1) // ranks_here)
    own = shared = os.sched_getaffinity(0)
    if ranks_here > 1:
        # A launcher that binds each rank has shared the cores out already: its own set is larger.
        with contextlib.suppress(OSError):
            shared = own | os.sched_getaffinity(os.getppid())
    return max(1, min(len(own), int(min(len(shared), cgroup_cores()) // ranks_here)))


def cgroup_cores(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float:
    """The tightest CPU quota on this process's group or any group above it."""
    groups = [Path(".")]
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups += [group, *group.parents]
    cores = math.inf
    for group in set(groups):
        v1 = root / "cpu" / group
        for files in (
            [root / group / "cpu.max"],
            [v1 / "cpu.cfs_quota_us", v1 / "cpu.cfs_period_us"],
        ):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    cores = min(cores, math.ceil(quota / period))
    return cores
