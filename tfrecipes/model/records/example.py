"""A `Record`, and its wire format: TensorFlow's Example and SequenceExample messages."""

import threading
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tfrecipes.base.errors import DataError, NotAnExampleError
from tfrecipes.base.text import to_bytes, to_text
from tfrecipes.model.records.features import (
    STEPS_SUFFIX,
    Bytes,
    Feature,
    Features,
    Floats,
    Ints,
    Steps,
    as_feature,
)


def message_class(messages: dict[str, dict[str, str]], root: str, one_of: str = "") -> Any:
    """Build a protobuf class from a short description, so that no generated code can go stale.

    Args:
        messages: The type of each field of each message. Fields are numbered from 1, and `*` marks
            a repeated type.
        root: The message whose class is returned.
        one_of: A message that holds only one of its fields, in a group called `kind`.
    """
    fields = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{root}.proto", syntax="proto3")
    for name, members in messages.items():
        message = file.message_type.add(name=name)
        if name == one_of:
            message.oneof_decl.add(name="kind")
        for number, (member, spec) in enumerate(members.items(), 1):
            field, kind = message.field.add(name=member, number=number), spec.lstrip("*")
            field.label = fields.LABEL_REPEATED if spec[0] == "*" else fields.LABEL_OPTIONAL
            if kind in messages:
                field.type, field.type_name = fields.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(fields, f"TYPE_{kind.upper()}")
            if name == one_of:
                field.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()  # private, or the names would clash with TensorFlow's
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(root))


# TensorFlow's messages as they are on the wire.
# Maps are spelled as lists of entries, so that the order of the keys is ours to fix.
_MESSAGES = {
    "BytesList": {"value": "*bytes"},
    "FloatList": {"value": "*float"},
    "Int64List": {"value": "*int64"},
    "Feature": {"bytes_list": "BytesList", "float_list": "FloatList", "int64_list": "Int64List"},
    "Entry": {"key": "bytes", "value": "Feature"},
    "Features": {"entries": "*Entry"},
    "FeatureList": {"steps": "*Feature"},
    "ListEntry": {"key": "bytes", "value": "FeatureList"},
    "FeatureLists": {"entries": "*ListEntry"},
    "Record": {"context": "Features", "lists": "FeatureLists"},
}
_FIELD_BY_KIND: dict[type, str] = {Bytes: "bytes_list", Floats: "float_list", Ints: "int64_list"}
_KIND_BY_FIELD: dict[str | None, Any] = {name: kind for kind, name in _FIELD_BY_KIND.items()}
_MAX_KNOWN_KEYS = 4096
_TEMPLATE_BYTES = 2**10  # about what an empty template takes
_MAX_TEMPLATE_BYTES = 2**20
_Record = message_class(_MESSAGES, "Record", one_of="Feature")
# For each key on the wire: its text, the kind that it last had, and what gets values of that kind.
_known_keys: dict[bytes, tuple[str, Any, Callable[[Any], Any]]] = {}


def parse(payload: bytes) -> Features:
    """Return the features of a serialised message, or raise `NotAnExampleError`."""
    try:
        record = _Record.FromString(payload)
    except DecodeError:
        record = None
    if record is None or len(UnknownFieldSet(record)):
        raise NotAnExampleError(
            "not a tf.train.Example message", "+recipe=reshard works on records of any kind"
        )
    features: Features = {}
    for entry in record.context.entries[:]:
        # A key nearly always keeps its kind, and a feature has no values of any kind but its own.
        if (wire_key := entry.key) in _known_keys:
            key, kind, values_of = _known_keys[wire_key]
            if values := values_of(entry)[:]:
                features[key] = kind(values)
                continue
        features[key := to_text(wire_key)] = feature = _read_feature(entry.value)
        if feature:
            _remember_key(wire_key, key, type(feature))
    for entry in record.lists.entries:
        features[to_text(entry.key) + STEPS_SUFFIX] = Steps(map(_read_feature, entry.value.steps))
    return features


def _read_feature(message: Any) -> Feature:
    kind = message.WhichOneof("kind")
    return _KIND_BY_FIELD[kind](getattr(message, kind).value[:]) if kind else None


def _remember_key(wire_key: bytes, key: str, kind: type) -> None:
    if len(_known_keys) < _MAX_KNOWN_KEYS:  # every record may have keys of its own
        _known_keys[wire_key] = key, kind, attrgetter(f"value.{_FIELD_BY_KIND[kind]}.value")


class _Template:
    """A message with the keys and kinds of some records, which takes each one's values in turn.

    Building the nested messages costs several times as much as filling them.
    """

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self._message = message = _Record()
        message.context.SetInParent()
        self._values: dict[str, Any] = {}  # the repeated field that holds each feature
        self._steps: dict[str, Any] = {}  # the same for feature lists
        for key in sorted(features):
            feature = features[key]
            if type(feature) is Steps:
                entry = message.lists.entries.add(key=to_bytes(key.removesuffix(STEPS_SUFFIX)))
                entry.value.SetInParent()
                self._steps[key] = entry.value.steps
                continue
            values = _set_kind(message.context.entries.add(key=to_bytes(key)).value, feature)
            if values is not None:
                self._values[key] = values

    def fill(self, features: Mapping[str, Any]) -> bytes:
        """Return the serialised message with these values in it."""
        try:
            for key, values in self._values.items():
                values[:] = features[key]
            for key, steps in self._steps.items():
                del steps[:]
                for step in map(as_feature, features[key]):
                    if (values := _set_kind(steps.add(), step)) is not None:
                        values.extend(step)
        except (TypeError, ValueError) as error:
            raise DataError(f"feature {key} cannot be stored: {error}") from error
        return self._message.SerializeToString()  # type: ignore[no-any-return]


def _set_kind(message: Any, feature: Feature) -> Any:
    """Give a message a feature's kind, and return the field for its values, or None if unset."""
    if feature is None:
        message.SetInParent()
        return None
    of_kind = getattr(message, _FIELD_BY_KIND[type(feature)])
    of_kind.SetInParent()
    return of_kind.value


class _Templates(threading.local):
    """This thread's templates, by keys and kinds, and the bytes that have passed through them."""

    def __init__(self) -> None:
        self.by_layout: dict[tuple[object, ...], _Template] = {}
        self.size = 0


_templates = _Templates()


def serialize(features: Mapping[str, Feature]) -> bytes:
    """Serialise features, or raise `DataError`. Keys are sorted, so equal ones give equal bytes."""
    cache, layout = _templates, (*features, *map(type, features.values()))
    # Taken out while in use, so that one which fails is dropped with the values that it holds.
    template = cache.by_layout.pop(layout, None)
    if template is None:
        try:
            template = _Template(features)
        except UnicodeEncodeError as error:
            raise DataError(f"feature {error.object!a} cannot be stored: {error}") from error
        cache.size += _TEMPLATE_BYTES
    payload = template.fill(features)
    cache.by_layout[layout] = template
    cache.size += len(payload)
    if cache.size > _MAX_TEMPLATE_BYTES:  # protobuf frees no value until its message is gone
        cache.by_layout, cache.size = {}, 0
    return payload


class Record:
    """One sample's stored data, available both as features and as a serialised Example.

    Each form is made from the other when it is first needed. So a record that nothing changes
    keeps its bytes, even if they are no Example at all.

    Args:
        payload: The serialised message.
        features: `Bytes`, `Ints` or `Floats`, by key.
        layout: The role of each feature, where the schema has given one.
        source: What a container read it from, if `pack` needs that. A converted record keeps it.

    Raises:
        TypeError: There is neither a payload nor features.
    """

    __slots__ = ("_features", "_payload", "layout", "source")

    def __init__(
        self,
        payload: bytes | None = None,
        features: Features | None = None,
        layout: Mapping[str, str] | None = None,
        source: bytes = b"",
    ) -> None:
        if payload is None and features is None:
            raise TypeError("a Record needs a payload or features")
        self._payload, self._features = payload, features
        self.layout, self.source = layout or {}, source

    @property
    def features(self) -> Features:
        """The features by key. Raises `DataError` if the payload is no Example."""
        if self._features is None:
            self._features = parse(self.payload)
        return self._features

    @property
    def payload(self) -> bytes:
        """The serialised Example. Raises `DataError` if a feature cannot be stored."""
        if self._payload is None:
            self._payload = serialize(self.features)
        return self._payload
