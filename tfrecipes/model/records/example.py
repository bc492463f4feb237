"""A `Record`, and its wire format: TensorFlow's Example and SequenceExample messages."""

from collections.abc import Mapping
from functools import lru_cache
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
_KIND_BY_FIELD: dict[str | None, Any] = {
    "bytes_list": Bytes,
    "float_list": Floats,
    "int64_list": Ints,
}
_FIELD_BY_KIND = {kind: name for name, kind in _KIND_BY_FIELD.items() if name}
_Record = message_class(_MESSAGES, "Record", one_of="Feature")
_decode_key = lru_cache(4096)(to_text)  # keys repeat, and a cached string keeps its hash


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
    features = {
        _decode_key(entry.key): _read_feature(entry.value) for entry in record.context.entries
    }
    for entry in record.lists.entries:
        features[to_text(entry.key) + STEPS_SUFFIX] = Steps(map(_read_feature, entry.value.steps))
    return features


def _read_feature(message: Any) -> Feature:
    kind = message.WhichOneof("kind")
    return _KIND_BY_FIELD[kind](getattr(message, kind).value[:]) if kind else None


def serialize(features: Mapping[str, Feature]) -> bytes:
    """Serialise features, or raise `DataError`. Keys are sorted, so equal ones give equal bytes."""
    record = _Record()
    record.context.SetInParent()
    add = record.context.entries.add
    for key in sorted(features):
        feature = features[key]
        try:
            if type(feature) is Steps:
                entry = record.lists.entries.add(key=to_bytes(key.removesuffix(STEPS_SUFFIX)))
                entry.value.SetInParent()
                for step in feature:
                    _write_feature(entry.value.steps.add(), as_feature(step))
            else:
                _write_feature(add(key=to_bytes(key)).value, feature)
        except (TypeError, ValueError) as error:
            raise DataError(f"feature {key} cannot be stored: {error}") from error
    return record.SerializeToString()  # type: ignore[no-any-return]


def _write_feature(message: Any, feature: Feature) -> None:
    if feature:
        getattr(message, _FIELD_BY_KIND[type(feature)]).value.extend(feature)
    elif feature is None:
        message.SetInParent()
    else:
        getattr(message, _FIELD_BY_KIND[type(feature)]).SetInParent()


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
