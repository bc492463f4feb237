"""Everything that decides what a run does."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import metadata
from typing import Any, Generic, Self, TypeVar, cast

from tfrecipes.base.package import __version__
from tfrecipes.base.text import redact
from tfrecipes.contracts.conversion import (
    Codec,
    CodecMembers,
    Executor,
    ExecutorMembers,
    Metric,
    MetricMembers,
    Reader,
    ReaderMembers,
    Schema,
    SchemaMembers,
    Transform,
    TransformMembers,
)
from tfrecipes.contracts.file_formats import Container, ContainerMembers
from tfrecipes.contracts.members import Members
from tfrecipes.engine.fingerprint import affecting_bytes, fingerprint
from tfrecipes.engine.settings import PLACEMENT, Settings
from tfrecipes.model.images.encoder import image_libraries

T = TypeVar("T", covariant=True)
M = TypeVar("M", bound=Members, covariant=True)
BUILT_IN, FROM_PYTHON = "tfrecipes", "python"  # in place of a package's name


@dataclass(frozen=True)
class Plugin(Generic[T, M]):
    """A plugin with its settings filled in."""

    kind: str
    name: str
    package: str
    version: str  # of its package or, for a plugin from a script, a hash of its code
    instance: T
    optional: M
    revision: str = ""  # the version that last changed its package's bytes, if that declares one

    def holding(self, instance: object) -> Self:
        """The same plugin, once it has adapted itself to an input."""
        return replace(self, instance=cast(T, instance), optional=self.optional.of(instance))

    @property
    def is_built_in(self) -> bool:
        return self.package == BUILT_IN

    def __str__(self) -> str:
        return f"{self.kind} {self.name} ({self.package})"


AnyPlugin = Plugin[object, Members]


@dataclass(frozen=True)
class Classes:
    """How a job renumbers classes, beyond what its transforms do."""

    names: Mapping[int, str] = field(default_factory=dict)  # as the transforms first see them
    # Before the transforms, so that several inputs agree: by the start of their items' keys.
    joined: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    # After them, so that the numbers of a previous output hold.
    kept: Mapping[int, int] = field(default_factory=dict)

    def joined_for(self, key: str) -> Mapping[int, int]:
        while key and key not in self.joined:
            key = key.rpartition("/")[0]
        return self.joined.get(key, {})


@dataclass(frozen=True)
class Job:
    recipe: str | None
    config: Mapping[str, Any]  # the resolved settings as plain data, with no credentials
    # Those that are not at their defaults, credentials and all. A new setting thus changes nothing.
    chosen: Mapping[str, Any] = field(repr=False)
    settings: Settings
    reader: Plugin[Reader, ReaderMembers]
    transforms: tuple[Plugin[Transform, TransformMembers], ...]
    codec: Plugin[Codec, CodecMembers]
    schema: Plugin[Schema, SchemaMembers]
    output_schema: Plugin[Schema, SchemaMembers] | None
    container: Plugin[Container, ContainerMembers]
    previous_container: Plugin[Container, ContainerMembers]
    metric: Plugin[Metric, MetricMembers]
    executor: Plugin[Executor, ExecutorMembers]
    # The rest is known once the job is running.
    scratch: str | None = None  # the folder for temporary files
    classes: Classes = field(default_factory=Classes)
    fitted: tuple[str, ...] = ()  # a hash of each transform that has adapted itself to the classes
    layout: str = ""  # and one of the schema, once it has seen an input of records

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
        tuning = s.min_score is not None or s.jpeg_optimize or s.jpeg_tables != "standard"
        renumbering = self.label_offset or self.classes.joined or self.classes.kept
        return bool(self.transforms or self.output_schema or encoding or tuning or renumbering)

    def with_settings(self, **changes: Any) -> "Job":
        shown = {k: redact(v) if isinstance(v, str) else v for k, v in changes.items()}
        chosen = {k: v for k, v in {**self.chosen, **changes}.items() if v is not None}
        settings = replace(self.settings, **changes)
        return replace(self, settings=settings, config={**self.config, **shown}, chosen=chosen)

    def plugins(self) -> Iterator[AnyPlugin]:
        """Those that have a say in the bytes."""
        yield from (self.reader, *self.transforms, self.codec, self.schema, self.writing_schema)
        yield self.container

    @cached_property
    def versions(self) -> dict[str, str]:
        versions = {BUILT_IN: __version__}
        libraries = ["protobuf", *image_libraries()]
        for plugin in self.plugins():
            python = plugin.package == FROM_PYTHON
            versions[f"{plugin.kind} {plugin.name}" if python else plugin.package] = plugin.version
            libraries += plugin.optional.libraries
        for library in libraries:
            if found := next(iter(metadata.distributions(name=library)), None):
                versions[library] = found.version
        return versions

    @cached_property
    def revisions(self) -> dict[str, str]:
        """Return `versions`, with each package's declared revision in place of its version."""
        return self.versions | {p.package: p.revision for p in self.plugins() if p.revision}

    @cached_property
    def fingerprint(self) -> str:
        """Of all that decides the bytes of the shards, apart from the input."""
        versions = {name: version for name, version in self.revisions.items() if name != BUILT_IN}
        return fingerprint(affecting_bytes(self.settings, self.chosen), self.fitted, versions)

    @cached_property
    def record_fingerprint(self) -> str:
        """Of what decides each record, wherever it is put. Other libraries give as good a one."""
        chosen = affecting_bytes(self.settings, self.chosen)
        chosen = {key: value for key, value in chosen.items() if key not in PLACEMENT}
        plugins = [
            p.revision or p.version
            for p in self.plugins()
            if not p.is_built_in and p.kind != "container"
        ]
        return fingerprint(chosen, self.fitted, self.layout, plugins)

    @cached_property
    def pickled(self) -> bytes:
        """By value where need be, so that a plugin defined in a notebook reaches the workers."""
        import cloudpickle

        return bytes(cloudpickle.dumps(replace(self)))
