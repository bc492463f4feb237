"""Everything that decides what a run does."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import metadata
from typing import Any, Generic, Self, TypeVar, cast

from tfrecipes.base.text import redact
from tfrecipes.base.version import __version__
from tfrecipes.contracts.codec import Codec, CodecMembers
from tfrecipes.contracts.container import Container, ContainerMembers
from tfrecipes.contracts.executor import Executor, ExecutorMembers
from tfrecipes.contracts.members import Members
from tfrecipes.contracts.metric import Metric, MetricMembers
from tfrecipes.contracts.reader import Reader, ReaderMembers
from tfrecipes.contracts.schema import Schema, SchemaMembers
from tfrecipes.contracts.transform import Transform, TransformMembers
from tfrecipes.engine.settings import NO_EFFECT_ON_BYTES, Settings
from tfrecipes.model.encoder import image_libraries, unused_settings

T = TypeVar("T", covariant=True)
M = TypeVar("M", bound=Members, covariant=True)


@dataclass(frozen=True)
class Plugin(Generic[T, M]):
    """A plugin with its settings filled in."""

    kind: str
    name: str
    package: str
    version: str
    instance: T
    optional: M

    def holding(self, instance: object) -> Self:
        """The same plugin, once it has adapted itself to an input."""
        optional = self.optional.of(instance)
        return replace(self, instance=cast(T, instance), optional=optional)

    def __str__(self) -> str:
        return f"{self.kind} {self.name} ({self.package})"


AnyPlugin = Plugin[object, Members]


@dataclass(frozen=True)
class Job:
    recipe: str | None
    config: Mapping[str, Any]  # the resolved settings as plain data, with no credentials
    settings: Settings
    reader: Plugin[Reader, ReaderMembers]
    transforms: tuple[Plugin[Transform, TransformMembers], ...]
    codec: Plugin[Codec, CodecMembers]
    schema: Plugin[Schema, SchemaMembers]
    output_schema: Plugin[Schema, SchemaMembers] | None
    container: Plugin[Container, ContainerMembers]
    metric: Plugin[Metric, MetricMembers]
    executor: Plugin[Executor, ExecutorMembers]
    scratch: str | None = None  # the folder for temporary files, once the job is running

    @property
    def writing_schema(self) -> Plugin[Schema, SchemaMembers]:
        return self.output_schema or self.schema

    @property
    def label_offset(self) -> int:
        return self.writing_schema.optional.label_offset

    @property
    def changes_images(self) -> bool:
        """Whether the settings ask for anything that a record without an image cannot give."""
        s = self.settings
        encoding = s.format != "keep" or s.quality or s.png_level is not None or s.budget
        encoding = (
            encoding or s.min_score is not None or s.jpeg_optimize or s.jpeg_tables != "standard"
        )
        return bool(self.transforms or self.output_schema or encoding or self.label_offset)

    def with_settings(self, **changes: Any) -> "Job":
        settings = replace(self.settings, **changes)
        shown = {k: redact(v) if isinstance(v, str) else v for k, v in changes.items()}
        return replace(self, settings=settings, config={**self.config, **shown})

    @cached_property
    def versions(self) -> dict[str, str]:
        versions = {"tfrecipes": __version__}
        libraries = ["protobuf", *image_libraries()]
        for plugin in self._plugins():
            python = plugin.package == "python"
            versions[f"{plugin.kind} {plugin.name}" if python else plugin.package] = plugin.version
            libraries += plugin.optional.libraries
        for library in libraries:
            if found := next(iter(metadata.distributions(name=library)), None):
                versions[library] = found.version
        return versions

    def _plugins(self) -> Iterator[AnyPlugin]:
        yield from (self.reader, *self.transforms, self.codec, self.schema, self.writing_schema)
        yield self.container

    @cached_property
    def recipe_for_bytes(self) -> dict[str, Any]:
        """The settings that have a say in the bytes of the shards."""
        unused = [*NO_EFFECT_ON_BYTES, *unused_settings(self.settings.format)]
        return {key: value for key, value in self.config.items() if key not in unused}

    @cached_property
    def fingerprint(self) -> str:
        text = json.dumps([self.recipe_for_bytes, self.versions], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    @cached_property
    def pickled(self) -> bytes:
        """By value where need be, so that a plugin defined in a notebook reaches the workers."""
        import cloudpickle

        return bytes(cloudpickle.dumps(replace(self)))


def stable_hash(*parts: object) -> int:
    """64 bits that depend on the parts alone, in any process and on any machine."""
    text = "\0".join(map(str, parts)).encode("utf-8", "surrogateescape")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
