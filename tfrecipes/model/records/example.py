"""Example and SequenceExample messages, to and from a dict of features."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tfrecipes.base.errors import DataError, NoImageError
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
from tfrecipes.model.records.messages import message_class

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
_KINDS: dict[str | None, Any] = {"bytes_list": Bytes, "float_list": Floats, "int64_list": Ints}
_FIELDS = {kind: name for name, kind in _KINDS.items() if name}
_Record = message_class(_MESSAGES, "Record", one_of="Feature")
_key = lru_cache(4096)(to_text)  # every record has much the same keys, and their hashes are kept


def parse(payload: bytes) -> Features:
    try:
        record = _Record.FromString(payload)
    except DecodeError:
        record = None
    if record is None or len(UnknownFieldSet(record)):
        raise NoImageError(
            "not a tf.train.Example message", "+recipe=reshard works on records of any kind"
        )
    features = {_key(entry.key): _read(entry.value) for entry in record.context.entries}
    for entry in record.lists.entries:
        features[to_text(entry.key) + STEPS_SUFFIX] = Steps(map(_read, entry.value.steps))
    return features


def _read(message: Any) -> Feature:
    kind = message.WhichOneof("kind")
    return _KINDS[kind](getattr(message, kind).value[:]) if kind else None


def serialize(features: Mapping[str, Feature]) -> bytes:
    """Keys are sorted, so equal features give equal bytes."""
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
                    _write(entry.value.steps.add(), as_feature(step))
            else:
                _write(add(key=to_bytes(key)).value, feature)
        except (TypeError, ValueError) as error:
            raise DataError(f"feature {key} cannot be stored: {error}") from error
    return record.SerializeToString()  # type: ignore[no-any-return]


def _write(message: Any, feature: Feature) -> None:
    if feature:
        getattr(message, _FIELDS[type(feature)]).value.extend(feature)
    elif feature is None:
        message.SetInParent()
    else:
        getattr(message, _FIELDS[type(feature)]).SetInParent()
