"""Fits a container to other people's shards, and reports what a job renames in them."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.file_names import IMAGE_EXTENSIONS, INDEX_EXTENSIONS
from tfrecipes.base.notes import note
from tfrecipes.base.text import first_few
from tfrecipes.contracts.file_formats import Container, ContainerMembers, ShardFile
from tfrecipes.model.labels import TEXT_FILE
from tfrecipes.model.manifest import MANIFEST, REJECTS
from tfrecipes.model.records import roles
from tfrecipes.model.records.roles import Role
from tfrecipes.storage import paths
from tfrecipes.storage.file import File, note_read
from tfrecipes.storage.input import Input
from tfrecipes.stored.dataset import StoredDataset

_DESCRIPTION_FILES = (MANIFEST, TEXT_FILE, REJECTS, "README.md")  # a job writes its own
_MAX_SIDE_FILE, _MAX_FETCHED = 2**26, 2**27  # bytes
# A job that copies records unread gives them no roles, so these are found by their usual keys.
_USUAL_KEYS = {
    "image/encoded": roles.IMAGE,
    "image/class/label": roles.LABEL,
    "image/filename": roles.FILENAME,
    "image/segmentation/class/encoded": roles.MASK,
    "image/object/bbox/xmin": roles.BOX,
    "image/object/class/label": roles.OBJECT_LABEL,
}


def fitted_to_input(container: Container, source: Input, config: str | None = None) -> Container:
    """Return `container.with_input(source)`, or the container if it has no such member."""
    if with_input := ContainerMembers.of(container).with_input:
        return with_input(source, config)
    if config is not None:
        raise ConfigError(f"reader.config: {source} is no Hugging Face dataset", "leave it out")
    return container


def fetch_if_small(dataset: StoredDataset) -> None:
    """Copy small remote tars or Parquet files to the scratch folder, for a tool to read.

    Sampling them and then reading the sample would fetch most of their bytes several times.
    """
    is_small = sum(shard.file.size for shard in dataset.files) <= _MAX_FETCHED
    if is_small and dataset.optional.with_input:
        dataset.files = [
            shard._replace(file=shard.file.spilled("copy")[0]) if shard.file.is_remote else shard
            for shard in dataset.files
        ]


def keeping_layout(container: Container, source: Input, keeps_shards: bool) -> Container | None:
    """Return a container that reads and writes the input's own columns or members, or None.

    If the job `keeps_shards`, it also copies the owner's other files.
    """
    optional = ContainerMembers.of(container)
    if not (optional.with_own_layout and optional.input_roles):
        return None
    shards = container.find_shards(source)
    keeps_names = keeps_shards and all(
        optional.new_name(s.file.name) == s.file.name for s in shards
    )
    side_files = _side_files(source, shards) if keeps_names else {}
    kept = optional.with_own_layout(side_files)
    if kept and (files := [file for files in side_files.values() for file in files]):
        for file in files:
            note_read(file.path)
        names = first_few(file.name for file in files)
        note(f"copied as they are, so any sizes or counts in them are the input's: {names}")
    return kept


def _side_files(source: Input, shards: Sequence[ShardFile]) -> dict[str, list[File]]:
    """Return the files to copy with each shard, by its name. Files of no shard go with the first.

    Indexes, images and large files are left out. Nothing is copied if shards in several folders
    share a name.
    """
    by_stem = {shard.file.name.partition(".")[0]: shard.file.name for shard in shards}
    if len({shard.file.name for shard in shards}) < len(shards):  # they get other names
        return {}
    folders = {source.root, *(paths.parent(shard.file.path) for shard in shards)}
    skipped = {*IMAGE_EXTENSIONS, *INDEX_EXTENSIONS, paths.suffix(shards[0].file.path)}
    candidates = {
        file.name: file
        for file in source.files
        if paths.parent(file.path) in folders
        and paths.suffix(file.path) not in skipped
        and not file.name.endswith(_DESCRIPTION_FILES)
        and file.size <= _MAX_SIDE_FILE
    }
    by_shard: dict[str, list[File]] = {}
    for name, file in candidates.items():
        stem = name.partition(".")[0]
        owner = by_stem.get(stem) or by_stem.get(stem.rpartition("_")[0], shards[0].file.name)
        by_shard.setdefault(owner, []).append(file)
    return by_shard


def describe_renames(
    input_roles: Mapping[str, str], layout: Mapping[str, str], stored_names: Mapping[str, str]
) -> Iterator[str]:
    """Yield a line for the input's names that the output has changed, and one for those it lacks.

    Args:
        input_roles: The role of each column or member of the input, or "".
        layout: The role of each feature of the output, or "".
        stored_names: The column or member that holds each of those, where the container has any.
    """
    new_roles = {
        key: Role.parse(role or _USUAL_KEYS.get(key, ""))
        for key, role in layout.items()
        if key not in input_roles
    }
    renamed, left_out = [], []
    if layout:
        for name, role in input_roles.items():
            keys = [name] if name in layout else _renamed_keys(name, Role.parse(role), new_roles)
            new = posixpath.commonprefix([stored_names.get(key, key) for key in keys]).rstrip("/")
            if not keys:
                left_out.append(name)
            elif new != name:
                renamed.append(f"{name} to {new}")
    if renamed:
        yield f"renamed: {', '.join(renamed)}"
    if left_out:
        yield f"left out: {', '.join(left_out)}"


def _renamed_keys(name: str, role: Role, new_roles: Mapping[str, Role]) -> list[str]:
    """Return the new keys with the role that an input's feature had, or else with its last word."""
    if role.name not in ("", roles.KEPT, roles.OBJECT_COLUMN) and (
        keys := [
            key
            for key, new in new_roles.items()
            if new.name in (role.name, f"{role.name}s") and not new.of
        ]
    ):
        return keys
    last = name.rpartition("/")[2]
    return [key for key in new_roles if key.rpartition("/")[2] in (last, f"{last}_original")][:1]
