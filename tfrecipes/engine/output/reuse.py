"""Decides whether a job reuses, replaces or refuses the shards that its output folder holds.

Nothing here reads or writes a file: the caller gathers the facts, and acts on the decision.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Existing:
    """What the output folder holds of the job's splits."""

    shards: Mapping[str, str] = field(default_factory=dict)  # fingerprints by id
    staged: Mapping[str, str] = field(default_factory=dict)  # the same, for its stage
    has_manifest: bool = False  # so readers may be using the folder
    is_finished: bool = False  # a job has ended with one of these splits
    # The shards that differ from the plan were made with the same settings and the same input.
    is_same_job: bool = True
    # The input is what it was, but for rejected samples. A function, since it reads every ledger.
    only_rejected_inputs_changed: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class Request:
    """What the job's settings ask for."""

    overwrite: bool = False
    update: Literal["in place", "from elsewhere"] | None = None
    has_untracked_inputs: bool = False  # an update, by code whose inputs no fingerprint covers
    keeps_shards: bool = False  # it rewrites shards one for one, so no sample can change its split
    just_published: bool = False  # this run began by finishing an interrupted run's journal


@dataclass(frozen=True)
class Decision:
    """What the job does about the folder's shards."""

    # "update": plan again as an update in place, so that no sample changes its split.
    action: Literal["write", "update", "refuse"]
    stale: frozenset[str] = frozenset()  # the ids of existing shards that the plan does not have
    use_stage: bool = False  # new shards wait in the stage, and replace the old ones together
    force_rewrite: bool = False  # the folder's shards do not count, even if they are the same
    # The ids of planned shards that need no writing if they prove intact, by where they are.
    reuse: frozenset[str] = frozenset()
    reuse_staged: frozenset[str] = frozenset()


def plan_writes(existing: Existing, planned: Mapping[str, str], request: Request) -> Decision:
    """Decide what to do, given the fingerprint of each planned shard by its id."""
    stale = frozenset(id for id, old in existing.shards.items() if planned.get(id) != old)
    may_replace = request.overwrite or request.update == "in place"
    if stale and not may_replace:
        if not existing.is_same_job:
            return Decision("refuse", stale)
        if existing.is_finished:
            if not existing.only_rejected_inputs_changed():
                return Decision("refuse", stale)
            if not (request.update or request.keeps_shards):
                return Decision("update", stale)

    # Finishing the journal of an interrupted overwrite has completed that same overwrite.
    is_done = request.just_published and not stale
    wants_rewrite = request.overwrite or request.has_untracked_inputs
    force_rewrite = wants_rewrite and existing.is_finished and not is_done
    # What a reader may be using stays as it is, until all that replaces it is there.
    use_stage = force_rewrite or existing.has_manifest or bool(stale)

    def matching(shards: Mapping[str, str]) -> frozenset[str]:
        return frozenset(id for id, new in planned.items() if shards.get(id) == new)

    return Decision(
        "write",
        stale,
        use_stage,
        force_rewrite,
        reuse=frozenset() if force_rewrite else matching(existing.shards),
        reuse_staged=matching(existing.staged) if use_stage else frozenset(),
    )
