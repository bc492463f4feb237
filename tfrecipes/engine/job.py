"""A job: the settings and plugins that decide what a run does, and their fingerprints."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Literal, Self, TypeVar, cast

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
from tfrecipes.engine.hashing import fingerprint
from tfrecipes.engine.settings import PLACEMENT_SETTINGS, Settings
from tfrecipes.model.images.encoder import image_libraries
from tfrecipes.model.reading import ListingSummary

T = TypeVar("T", covariant=True)
M = TypeVar("M", bound=Members, covariant=True)
BUILT_IN, FROM_PYTHON = "tfrecipes", "python"  # in place of a package's name
_RENAMING_TRANSFORMS = ("relabel", "tile")  # of the built-in ones, for classes or samples


@dataclass(frozen=True)
class Plugin(Generic[T, M]):
    """A plugin with its settings filled in, and its optional members looked up."""

    kind: str
    name: str
    package: str
    version: str  # of its package or, for a plugin from a script, a hash of its code
    instance: T
    optional: M
    revision: str = ""  # the version that last changed its package's bytes, if that declares one

    def with_instance(self, instance: object) -> Self:
        """Return the same plugin with an instance that has been fitted to an input."""
        return replace(self, instance=cast(T, instance), optional=self.optional.of(instance))

    @property
    def is_built_in(self) -> bool:
        return self.package == BUILT_IN

    def __str__(self) -> str:
        return f"{self.kind} {self.name} ({self.package})"


AnyPlugin = Plugin[object, Members]


@dataclass(frozen=True)
class ClassNumbering:
    """A job's class names at each step, and the `{old: new}` renumberings between the steps."""

    # Makes several inputs agree. There is one for each input, by the prefix of its items' keys.
    joined: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    input: Mapping[int, str] = field(default_factory=dict)
    # Gives classes the numbers that they had in a previous output.
    pinned: Mapping[int, int] = field(default_factory=dict)
    names: Mapping[int, str] = field(default_factory=dict)  # as the first transform sees them
    # After the transforms, undoes any shift that a new class has caused in their numbering.
    restored: Mapping[int, int] = field(default_factory=dict)
    output: Mapping[int, str] = field(default_factory=dict)  # with the schema's label offset

    def joined_for(self, key: str) -> Mapping[int, int]:
        """Return the renumbering of the input that holds the item with this key."""
        while key and key not in self.joined:
            key = key.rpartition("/")[0]
        return self.joined.get(key, {})


@dataclass(frozen=True)
class Job:
    """The resolved settings and plugins of one run."""

    recipe: str | None
    config: Mapping[str, Any]  # the resolved settings as plain data, with no credentials
    # The non-default settings, with credentials. So adding a setting changes no fingerprint.
    chosen: Mapping[str, Any] = field(repr=False)
    settings: Settings
    reader: Plugin[Reader, ReaderMembers]
    transforms: tuple[Plugin[Transform, TransformMembers], ...]
    codec: Plugin[Codec, CodecMembers]
    schema: Plugin[Schema, SchemaMembers]
    output_schema: Plugin[Schema, SchemaMembers] | None
    container: Plugin[Container, ContainerMembers]
    previous_container: Plugin[Container, ContainerMembers]  # of the output that it builds on
    metric: Plugin[Metric, MetricMembers]
    executor: Plugin[Executor, ExecutorMembers]
    # For a detected reader: makes the listing with the given function, and stops if it is suspect.
    review: Callable[[Callable[[], ListingSummary]], ListingSummary] | None = None
    scratch: str | None = None  # the folder for temporary files, once the job is running
    # If the reader downloads: read previews, keep downloads for a later pass, or use them once.
    download_mode: Literal["preview", "keep", "once"] = "keep"
    # `fit_job` fills in the rest.
    classes: ClassNumbering = field(default_factory=ClassNumbering)
    sidecars: Mapping[str, str] = field(default_factory=dict)  # the input's, unless now outdated
    transform_hashes: tuple[str, ...] = ()  # of the transforms that were fitted to the classes
    aligned: frozenset[str] = frozenset()  # the further images of files that follow the main one
    # The input's roles that no record shows by itself, for records that are copied unread.
    label_roles: Mapping[str, str] = field(default_factory=dict)
    schema_hash: str = ""  # of what the schema concluded from an input of records

    @cached_property
    def writing_schema(self) -> Plugin[Schema, SchemaMembers]:
        """The schema that makes the output's records."""
        return self.output_schema or self.schema

    @property
    def label_offset(self) -> int:
        """The number that the writing schema adds to each label."""
        return self.writing_schema.optional.label_offset

    @property
    def downloads(self) -> bool:
        """Whether reading a sample takes a request, which is slow and may fail for a while."""
        reader = self.reader.optional
        return bool(reader.url and reader.preview and reader.read_batch)

    @property
    def finds_duplicates(self) -> bool:
        """Whether a transform drops samples that repeat others."""
        return any(transform.optional.identity for transform in self.transforms)

    @property
    def cuts_images(self) -> bool:
        """Whether a transform is known to cut each image into many samples."""
        return any(transform.optional.cuts_images for transform in self.transforms)

    @property
    def changes_images(self) -> bool:
        """Whether the job transforms, re-encodes or relabels, so each record needs an image."""
        s, classes = self.settings, self.classes
        encodes = s.format != "keep" or s.quality or s.png_level is not None or s.budget
        tunes = s.min_score is not None or s.jpeg_optimize or s.jpeg_tables != "standard"
        renumbers = self.label_offset or classes.joined or classes.pinned or classes.restored
        return bool(self.transforms or self.output_schema or encodes or tunes or renumbers)

    @property
    def keeps_features(self) -> bool:
        """Whether each record is sure to keep its keys, and each class its number and name."""
        is_edited = any(
            not t.is_built_in or t.name in _RENAMING_TRANSFORMS for t in self.transforms
        )
        is_replaced = self.output_schema or self.label_offset or not self.schema.is_built_in
        s = self.settings
        return not (is_edited or is_replaced or s.join_classes or s.format == "raw")

    def with_settings(self, **changes: Any) -> "Job":
        """Return the job with some root settings changed, as if the user had given them."""
        shown = {k: redact(v) if isinstance(v, str) else v for k, v in changes.items()}
        chosen = {k: v for k, v in {**self.chosen, **changes}.items() if v is not None}
        settings = replace(self.settings, **changes)
        return replace(self, settings=settings, config={**self.config, **shown}, chosen=chosen)

    def plugins(self) -> Iterator[AnyPlugin]:
        """Yield the plugins that affect the output's bytes."""
        yield from (self.reader, *self.transforms, self.codec, self.schema, self.writing_schema)
        yield self.container

    @cached_property
    def versions(self) -> dict[str, str]:
        """The version of each package and library that affects the output's bytes."""
        from importlib import metadata  # slow to import, and most workers never get here

        versions = {BUILT_IN: __version__}
        libraries = ["protobuf", *image_libraries()]
        for plugin in self.plugins():
            is_script = plugin.package == FROM_PYTHON
            name = f"{plugin.kind} {plugin.name}" if is_script else plugin.package
            versions[name] = plugin.version
            libraries += plugin.optional.libraries
        for library in libraries:
            if distribution := next(iter(metadata.distributions(name=library)), None):
                versions[library] = distribution.version
        return versions

    @cached_property
    def revisions(self) -> dict[str, str]:
        """`versions`, with each package's declared revision in place of its version."""
        return self.versions | {p.package: p.revision for p in self.plugins() if p.revision}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the settings and versions that decide the shards' bytes, without the input."""
        versions = {name: version for name, version in self.revisions.items() if name != BUILT_IN}
        settings = self.settings.affecting_bytes(self.chosen)
        return fingerprint(settings, self.transform_hashes, versions)

    @cached_property
    def record_fingerprint(self) -> str:
        """A hash of the settings and plugins that decide how a sample becomes a record.

        Libraries are left out, since another version of one gives an equally good record.
        """
        settings = self.settings.affecting_bytes(self.chosen)
        settings = {key: value for key, value in settings.items() if key not in PLACEMENT_SETTINGS}
        plugins = [
            plugin.revision or plugin.version
            for plugin in self.plugins()
            if not plugin.is_built_in and plugin.kind != "container"
        ]
        restored = sorted(self.classes.restored.items())
        return fingerprint(settings, self.transform_hashes, self.schema_hash, plugins, *restored)

    @cached_property
    def pickled(self) -> bytes:
        """The job for the workers. Plugins from a notebook or script are pickled by value."""
        import cloudpickle

        executor = self.executor.with_instance(None)  # it may hold a pool, and no worker needs it
        return bytes(cloudpickle.dumps(replace(self, sidecars={}, review=None, executor=executor)))
