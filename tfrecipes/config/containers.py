"""Detects which container an input is in, and opens it. Plugins are loaded only when needed."""

from collections import defaultdict
from collections.abc import Iterator

from tfrecipes.base.sampling import sample_evenly
from tfrecipes.builtin.containers.tfrecord.container import TFRecord
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.contracts.conversion import Schema
from tfrecipes.contracts.file_formats import Container, ContainerMembers
from tfrecipes.model.manifest import TFRECORD, read_manifest
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.stored.dataset import StoredDataset
from tfrecipes.stored.foreign import fitted_to_input
from tfrecipes.stored.mixed import MixedContainer

_PROBED_FILES = 16  # the most files of one group that detection looks at


def open_dataset(
    source: Input, split: str | None = None, schema: Schema | None = None, config: str | None = None
) -> StoredDataset:
    """Detect the input's container, and open the input, or one split of it, as a dataset."""
    container = fitted_to_input(container_of(source), source, config)
    dataset = StoredDataset(container, source, schema or Auto())
    return dataset if split is None else dataset.of_split(split)


def container_of(source: Input) -> Container:
    """Return the input's container, or else TFRecord, whose errors explain a wrong file best."""
    groups = _path_groups(source)
    if len(groups) > 1:
        detected = [
            _detect_container(Input(sample_evenly(group, _PROBED_FILES))) for group in groups
        ]
        known = [container for container in detected if container]
        if len(set(map(type, known))) > 1:
            pairs = zip(groups, detected, strict=True)
            return MixedContainer({path: c or known[0] for group, c in pairs for path in group})
    return _detect_container(source) or TFRecord()


def _path_groups(source: Input) -> list[list[str]]:
    """Return the input's paths in groups: one for each folder, and files by parent folder."""
    folders, files = set(source.folders), defaultdict(list)
    for path in source.paths:
        if path not in folders:
            files[paths.parent(path)].append(path)
    return [*([folder] for folder in source.folders), *files.values()]


def _detect_container(source: Input) -> Container | None:
    """Return the container that the manifest names, or else the first that fits, or None."""
    stated = container_in_manifest(source)
    if stated == TFRECORD or (stated is None and TFRecord().detect(source)):
        return TFRecord()
    from tfrecipes.config.registry import lookup

    if stated is None:
        return next(fitting_containers(source), None)
    container: Container = lookup("container", stated).value()
    return container


def container_name(container: Container) -> str:
    """Return a container's registered name. A mixed container gives several, joined by commas."""
    if type(container) is TFRecord:
        return TFRECORD
    if isinstance(container, MixedContainer):
        return ", ".join(sorted(set(map(container_name, container.by_input.values()))))
    from tfrecipes.config.registry import entries

    return next(name for name, e in entries("container").items() if e.value is type(container))


def container_in_manifest(source: Input) -> str | None:
    """Return the container name in the input's manifest, or None if no manifest covers it."""
    manifest = read_manifest(source.folders[0] if source.folders else paths.parent(source.paths[0]))
    names = {shard.name for shard in manifest.shards} if manifest else set()
    describes_input = source.folders or paths.name(source.paths[0]) in names
    return manifest.container if manifest and describes_input else None


def fitting_containers(source: Input) -> Iterator[Container]:
    """Yield the containers other than TFRecord that find their shards in the input."""
    from tfrecipes.config.registry import entries

    for name, entry in entries("container").items():
        container = entry.value()
        detect = ContainerMembers.of(container).detect or container.find_shards
        if name != TFRECORD and detect(source):
            yield container
