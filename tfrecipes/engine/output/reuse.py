"""Decides whether a job reuses, replaces or refuses the shards that its output folder holds.

Nothing here reads or writes a file: the caller gathers the facts, and acts on the decision.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class ExistingShards:
    """The state of the job's splits in the output folder, before anything is written."""

    shards: Mapping[str, str] = field(default_factory=dict)  # fingerprints by id
    staged: Mapping[str, str] = field(default_factory=dict)  # the same, for its stage
    has_manifest: bool = False  # so readers may be using the folder
    is_finished: bool = False  # a job has ended with one of these splits
    # The shards that differ from the plan were made with the same settings and the same input.
    is_same_job: bool = True
    # The input is what it was, but for rejected samples. A function, since it reads every ledger.
    only_rejected_inputs_changed: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class WriteRequest:
    """The settings and circumstances that decide whether existing shards may be replaced."""

    overwrite: bool = False
    update: Literal["in place", "from elsewhere"] | None = None
    has_untracked_inputs: bool = False  # an update, by code whose inputs no fingerprint covers
    keeps_shards: bool = False  # it rewrites shards one for one, so no sample can change its split
    just_published: bool = False  # this run began by finishing an interrupted run's journal


@dataclass(frozen=True)
class WriteDecision:
    """Whether to write, update or refuse; where to write; and which shards to reuse."""

    # "update": plan again as an update in place, so that no sample changes its split.
    action: Literal["write", "update", "refuse"]
    stale: frozenset[str] = frozenset()  # the ids of existing shards that the plan does not have
    use_stage: bool = False  # new shards wait in the stage, and replace the old ones together
    force_rewrite: bool = False  # rewrite even the shards whose fingerprints match
    # The ids of planned shards that need no writing if they prove intact, by where they are.
    reuse: frozenset[str] = frozenset()
    reuse_staged: frozenset[str] = frozenset()


def plan_writes(
    existing: ExistingShards, planned: Mapping[str, str], request: WriteRequest
) -> WriteDecision:
    """Decide which shards to reuse or replace, given the planned fingerprints by shard id.

    Under `overwrite`, a rank that starts after the others have published converts its share again,
    which does not change the dataset.
    """
    stale = frozenset(id for id, old in existing.shards.items() if planned.get(id) != old)
    may_replace = request.overwrite or request.update == "in place"
    if stale and not may_replace:
        if not existing.is_same_job:
            return WriteDecision("refuse", stale)
        if existing.is_finished:
            if not existing.only_rejected_inputs_changed():
                return WriteDecision("refuse", stale)
            if not (request.update or request.keeps_shards):
                return WriteDecision("update", stale)

    # Finishing the journal of an interrupted overwrite has completed that same overwrite.
    is_done = request.just_published and not stale
    wants_rewrite = request.overwrite or request.has_untracked_inputs
    force_rewrite = wants_rewrite and existing.is_finished and not is_done
    # Readers may be using the old shards, so these stay until all new ones are written.
    use_stage = force_rewrite or existing.has_manifest or bool(stale)

    def matching(shards: Mapping[str, str]) -> frozenset[str]:
        return frozenset(id for id, new in planned.items() if shards.get(id) == new)

    return WriteDecision(
        "write",
        stale,
        use_stage,
        force_rewrite,
        reuse=frozenset() if force_rewrite else matching(existing.shards),
        reuse_staged=matching(existing.staged) if use_stage else frozenset(),
    )
