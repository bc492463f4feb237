"""Refuses an output that is the input, however either is spelt."""

import os
from fnmatch import fnmatchcase

from tfrecipes.base.errors import ConfigError
from tfrecipes.engine.output.folder import OutputFolder
from tfrecipes.engine.source.shards import ShardSet
from tfrecipes.model.manifest import PRIVATE, read_manifest
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.store import canonical, is_inside, is_same, store_for


def keep_apart(source: Input, output: str) -> None:
    # A glob that matches the output would read it on the next run.
    globs = [given for given, found in source.matches.items() if found != [paths.absolute(given)]]
    inside = [path for path in source.folders if is_inside(output, path)]
    inside += [glob for glob in globs if fnmatchcase(canonical(output), canonical(glob))]
    inside += [path for path in source.paths if len(source.paths) == 1 and is_same(path, output)]
    if inside:
        raise ConfigError(
            f"the output {paths.shown(output)} is, or is inside, "
            f"the input {paths.shown(inside[0])}",
            "choose an output beside the input, which is never changed",
        )


def keep_shards_apart(shards: ShardSet, output: OutputFolder) -> None:
    own = read_manifest(output.path)
    for folder, files in shards.by_folder.items():
        links = [shard.file.path for shard in files if os.path.islink(shard.file.path)]
        folders = {folder, *(paths.parent(canonical(link)) for link in links)}
        if any(is_same(f, output.path) for f in folders) or (
            own and own == shards.manifests[folder] and _shows_through(output, folder)
        ):
            raise ConfigError(
                f"the output {output} is the folder of the input {files[0].file.name}",
                "choose another output: the input is never overwritten",
            )


def _shows_through(output: OutputFolder, folder: str) -> bool:
    """No spelling tells that a bucket is also mounted as a disk. A file seen in both does."""
    probe = f"{PRIVATE}/probe-{os.urandom(8).hex()}"
    output.write(probe, b"")
    try:
        return store_for(folder).exists(f"{folder}/{probe}")
    finally:
        output.remove(probe)
