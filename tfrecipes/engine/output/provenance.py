"""Records which job and input made a shard, and compares that with a later job and input.

Files are known by name, size and time, so an input may move, or be mounted elsewhere by another
rank. A copy counts as a different input while the original still exists.
"""

import hashlib
import io
import json
import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfrecipes.base.errors import DataError, Error
from tfrecipes.base.text import redact
from tfrecipes.engine.context import Context
from tfrecipes.engine.hashing import fingerprint
from tfrecipes.engine.item_table import Shard
from tfrecipes.engine.job import BUILT_IN, Job
from tfrecipes.engine.output.folder import SplitState, labels_from_json, labels_to_json
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.store import canonical_path, is_inside, store_for


def add_fingerprints(
    context: Context, states: Mapping[str, SplitState], shards: Sequence[Shard]
) -> list[Shard]:
    """Return the shards with their fingerprints, given the states that the output folder holds."""
    job, classes = context.job, context.job.classes
    splits = {shard.split for shard in shards}
    generations = {split: _input_generation(states.get(split), context.source) for split in splits}
    renumbering = [*sorted(classes.pinned.items()), *sorted(classes.restored.items())]
    shared = fingerprint(
        job.fingerprint,
        (sorted(classes.output.items()), renumbering, classes.joined),
        context.shards.sidecars().texts if context.shards else {},
        repr(job.container.instance) if job.container.optional.with_records else "",
    )
    duplicates = fingerprint(sorted(shards[0].duplicates))
    result = []
    for shard in shards:
        inputs: object = None
        if shard.items is not None and (not shard.source or job.settings.limit):
            inputs = shard.items.stamps.tobytes().hex()
        elif shard.source:
            file = shard.source.file
            inputs = file.name, file.size, file.stamp
        parts = shared, duplicates, generations[shard.split], shard.id, shard.split, inputs
        result.append(replace(shard, fingerprint=fingerprint(*parts)))
    if job.settings.update or job.settings.previous:
        return result  # so that shards of release 0.1.0 are written again, and get ledgers
    return _adopt_legacy_fingerprints(result, states, job)


def new_split_state(
    context: Context,
    split: str,
    shards: Sequence[Shard],
    old: SplitState | None,
    draw: dict[str, Any] | None,
) -> SplitState:
    """Return the state to store for one split of a plan. An `old` one with that plan is kept."""
    job, source = context.job, context.source
    probes = [source.files[0], source.files[-1]] if source.files else []
    state = SplitState(
        name=split,
        job_fingerprint=job.fingerprint,
        shards={shard.id: shard.fingerprint for shard in shards if shard.split == split},
        recipe=job.recipe,
        config={**job.config, "rank": None},
        versions=job.versions,
        labels=labels_to_json(job.classes.output),
        sidecars=dict(job.sidecars),
        record_fingerprint=job.record_fingerprint,
        input_paths=input_paths_of(source),
        probe_files=sorted({redact(_resolve_parent(file.path)) for file in probes}),
        input_generation=_input_generation(old, source),
        input_labels=labels_to_json(job.classes.input),
        draw=draw,
        working_directory=os.getcwd(),
        pinned_labels=labels_to_json(job.classes.names),
        join_fingerprint=fingerprint(job.classes.joined),
    )
    return old if old and state.has_same_plan(old) and not job.settings.overwrite else state


def is_same_job(state: SplitState | None, context: Context) -> bool:
    """Return whether a split has this job's settings and input, whose files may have changed."""
    if state is None or is_other_input(state, context.source):
        return False
    return state.job_fingerprint == context.job.fingerprint or is_same_legacy_job(
        state, context.job
    )


def has_same_classes(state: SplitState, job: Job) -> bool:
    """Return whether the input's class numbers still mean what they did for a split."""
    if state.join_fingerprint is None:  # release 0.2.0 did not store how it joined inputs
        same_join = not state.config.get("join_classes")
    else:
        same_join = state.join_fingerprint == fingerprint(job.classes.joined)
    old, new = labels_from_json(state.input_labels), job.classes.input
    return same_join and all(new.get(number, name) == name for number, name in old.items())


def has_same_input_paths(state: SplitState, source: Input) -> bool:
    """Return whether a split was made from the same files, folders and globs."""
    return state.input_paths == input_paths_of(source)


def is_other_input(state: SplitState, source: Input) -> bool:
    """Return whether `source` is a different input, since the split's own still exists."""
    if has_same_input_paths(state, source):
        return False
    given = set(map(_resolve_parent, source.paths))
    return any(
        path not in given
        and not any(is_inside(paths.parent(path), folder) for folder in source.folders)
        and _may_exist(path)
        for path in state.probe_files
    )


def input_paths_of(source: Input) -> list[str]:
    """Return the files, folders and globs that were given, in the form that a state stores."""
    return sorted({redact(canonical_path(given)) for given in source.given})


def _input_generation(state: SplitState | None, source: Input) -> str:
    """Return a token that changes whenever another input replaces the one that made a split."""
    if state is None:
        return ""
    if is_other_input(state, source):
        return fingerprint(state.input_generation, input_paths_of(source))
    return state.input_generation


def _resolve_parent(path: str) -> str:
    """Return the canonical path of a file, without following the file if it is a link."""
    return f"{canonical_path(paths.parent(path))}/{paths.name(path)}"


def _may_exist(path: str) -> bool:
    try:
        return store_for(path).exists(path)
    except Error:  # out of reach, so there is no sign that it has gone
        return True


def is_same_legacy_job(state: SplitState, job: Job) -> bool:
    """Return whether release 0.1.0 wrote a split with this job's settings and libraries.

    A setting that the release did not have must be at its default.
    """

    def agree(old: Any, new: Any, chosen: Any) -> bool:
        if not (isinstance(old, dict) and isinstance(new, dict) and isinstance(chosen, Mapping)):
            return bool(old == new)
        same_keys = all(key in old for key in chosen) and all(key in new for key in old)
        return same_keys and all(agree(old[key], new[key], chosen.get(key, {})) for key in old)

    old, new, chosen = map(job.settings.affecting_bytes, (state.config, job.config, job.chosen))
    same_libraries = {**state.versions, BUILT_IN: ""} == {**job.revisions, BUILT_IN: ""}
    has_secrets = "***" in json.dumps(old)
    is_legacy = not state.record_fingerprint
    return is_legacy and same_libraries and not has_secrets and agree(old, new, chosen)


def _adopt_legacy_fingerprints(
    shards: Sequence[Shard], states: Mapping[str, SplitState], job: Job
) -> list[Shard]:
    """Return the shards, with their old fingerprints where release 0.1.0 had the same plan."""
    same_jobs = {name: state for name, state in states.items() if is_same_legacy_job(state, job)}
    adopted = []
    for shard in shards:
        state = same_jobs.get(shard.split)
        legacy = _legacy_fingerprint(state.job_fingerprint, shard) if state else ""
        is_same = state and state.shards.get(shard.id) == legacy
        adopted.append(replace(shard, fingerprint=legacy) if is_same else shard)
    return adopted


def _legacy_fingerprint(job_fingerprint: str, shard: Shard) -> str:
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, protocol=4)
    pickler.fast = True
    pickler.dispatch_table = {
        File: lambda file: (tuple, ((file.name, file.size, file.stamp),)),
        DataError: lambda error: (tuple, ()),
    }
    items = list(shard.items or ())
    inputs = (shard.source.file, len(items)) if shard.source else items
    duplicates = sorted(shard.work(items).duplicates)
    pickler.dump((job_fingerprint, shard.id, shard.split, duplicates, inputs))
    return hashlib.sha256(stream.getvalue()).hexdigest()[:32]
