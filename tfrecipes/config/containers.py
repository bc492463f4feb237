"""Tells which container an input is in."""

from collections.abc import Iterator

from tfrecipes.builtin.containers.tfrecord.container import TFRecord
from tfrecipes.contracts.file_formats import Container, ContainerMembers
from tfrecipes.model.manifest import TFRECORD, read_manifest
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input


def container_of(source: Input) -> Container:
    """TFRecord unless the input is in another, since it says best what a wrong file is."""
    stated = stated_container(source)
    if stated == TFRECORD or (stated is None and TFRecord().detect(source)):
        return TFRecord()
    from tfrecipes.config.registry import lookup  # only now, since loading plugins takes a while

    found: Container = lookup("container", stated).value() if stated else TFRecord()
    return found if stated else next(fitting_containers(source), found)


def stated_container(source: Input) -> str | None:
    """The one that a manifest of ours names."""
    manifest = read_manifest(source.folders[0] if source.folders else paths.parent(source.paths[0]))
    names = {shard.name for shard in manifest.shards} if manifest else set()
    is_its_own = source.folders or paths.name(source.paths[0]) in names
    return manifest.container if manifest and is_its_own else None


def fitting_containers(source: Input) -> Iterator[Container]:
    """Those other than TFRecord."""
    from tfrecipes.config.registry import entries

    for name, entry in entries("container").items():
        container = entry.value()
        if name != TFRECORD and (ContainerMembers.of(container).detect or container.find_shards)(
            source
        ):
            yield container
