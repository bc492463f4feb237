"""Computes identities that survive moving a sample's file, and matches two sets of samples."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import compress
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from tfrecipes.base.hashing import digest_bytes, stable_hash, stable_hashes
from tfrecipes.base.text import to_text
from tfrecipes.engine.hashing import ContentHasher
from tfrecipes.model.images.digests import image_digest, source_bytes
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import as_column
from tfrecipes.model.records import keys
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Bytes, Features, Steps, byte_values
from tfrecipes.model.sample import Sample, label_list

Old = TypeVar("Old")
New = TypeVar("New")


class SampleIdentity(NamedTuple):
    """The name, digests and group that identify a sample across runs.

    `image` and `content` are digests. Release 0.2.0 stored integer checksums in their place, which
    may collide: those can suggest which sample this is, but never prove that it is unchanged.
    """

    name: str | None = None
    image: str | int | None = None  # of the main image, as it was read
    content: str | int | None = None  # of all that was read: images, classes and annotations
    group: str | None = None


class _SampleHasher(ContentHasher):
    """A `ContentHasher` that also serialises images, and the type of each feature list."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Image):
            return tuple, ((image_digest(value), _image_metadata(value)),)
        if isinstance(value, list):
            return tuple, ((type(value).__name__, *value),)
        return super().reducer_override(value)


def digest_value(value: object) -> str:
    """Return the digest of any value that a sample may hold."""
    return digest_bytes(_SampleHasher().serialize(value))


def identify_sample(sample: Sample, class_names: Mapping[int, str]) -> SampleIdentity:
    """Return the identity of a sample that a reader made from files."""
    image = image_digest(sample.image)
    fields = {**vars(sample), "image": (image, _image_metadata(sample.image)), "label": None}
    if label_list(sample) is not None:  # as with `label`, the numbers are hashed with their names
        fields["features"] = {**sample.features, sample.label_keys[0]: None}
    if sample.objects is not None:  # renumbering changes the type of these two columns
        columns = sample.objects.columns
        texts = as_column("text", columns.get("text"))
        columns = {**columns, "label": None, "text": texts}
        fields["objects"] = {**vars(sample.objects), "columns": columns}
    try:
        content = digest_value((fields, _possible_classes(sample, class_names)))
    except Exception:  # a plugin may leave anything in a sample; it is then never reused
        content = None
    return SampleIdentity(sample.name, image, content)


def identify_record(
    record: Record,
    features: Features,
    sample: Sample | None,
    class_names: Mapping[int, str],
    *,
    renumbered: bool,
) -> SampleIdentity:
    """Return the identity of a record of the input.

    `sample` is what the schema read from it, or None if the job copies it unread. `renumbered` says
    that the job may have changed the sample's class numbers, also in features that list labels.
    """
    content = digest_bytes(record.payload + record.source)
    if sample is None:
        name, image = _guess_name_and_image(features)
        return SampleIdentity(name, digest_bytes(image), content)
    changed = renumbered and [kv for kv in sample.features.items() if kv[1] != features.get(kv[0])]
    content = digest_bytes(
        ascii((content, _possible_classes(sample, class_names), changed or [])).encode()
    )
    return SampleIdentity(sample.name, image_digest(sample.image), content)


def legacy_identity(
    sample: Sample | None, record: Record | None, features: Features, class_names: Mapping[int, str]
) -> SampleIdentity:
    """Return the identity that release 0.2.0 would have stored, to match rows of its ledgers."""
    if sample is None:
        assert record is not None
        name, data = _guess_name_and_image(features)
        return SampleIdentity(name, _checksum(data), _checksum(record.payload))
    image = _checksum(source_bytes(sample.image))
    pairs = _possible_classes(sample, class_names)
    classes = (
        pairs if has_class_mask(sample) else [n if name is None else name for n, name in pairs]
    )
    if record is not None:
        content = _checksum(record.payload) ^ (stable_hash(*classes) if class_names else 0)
        return SampleIdentity(sample.name, image, content)
    objects: Any = sample.objects
    if objects is not None:
        objects = {**vars(objects), "columns": {**objects.columns, "label": None}}
    main = sample.name, sample.text, image, sample.image.steps
    rest = sample.features, objects, sample.masks, sample.points, sample.more_objects, sample.others
    (content,) = stable_hashes([_LegacyHasher().serialize((main, rest, classes))])
    return SampleIdentity(sample.name, image, content)


class _LegacyHasher(ContentHasher):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Image):
            return tuple, ((_checksum(source_bytes(value)), value.steps),)
        if isinstance(value, Sample):  # with the attributes that it had then
            return tuple, (tuple(vars(value).values())[:12],)
        return super().reducer_override(value)


def _checksum(data: bytes) -> int:
    return int(len(data) << 32 | crc32c(data))


def has_class_mask(sample: Sample) -> bool:
    """Return whether the sample's classes are the pixel values of a mask. This decides digests."""
    if not sample.masks or sample.objects is not None:
        return False
    return sample.label is None and label_list(sample) is None


def _possible_classes(sample: Sample, names: Mapping[int, str]) -> list[tuple[int, str | None]]:
    """Return the number and name of each of the sample's labels, or of all classes for a mask.

    This decides released digests, so it reads the column itself, and not through `classes_of`.
    """
    if has_class_mask(sample):
        return sorted(names.items())
    labels = list(label_list(sample) or ()) if sample.label is None else [int(sample.label)]
    if sample.objects is not None:
        labels += as_column("label", sample.objects.columns.get("label")) or ()
    return list(zip(labels, map(names.get, labels), strict=True))


def _guess_name_and_image(features: Features) -> tuple[str | None, bytes]:
    """Return the file name of a record that no schema has read, and its longest byte string."""
    names: list[bytes] = []
    for key in keys.keys_for_role(tuple(features), "filename"):
        names += byte_values(features[key])
    values = [b""]
    for feature in features.values():
        if type(feature) is Bytes:
            values += feature
        elif type(feature) is Steps:
            values += byte_values(feature)
    return to_text(names[0]) if names else None, max(values, key=len)


def _image_metadata(image: Image) -> tuple[Any, ...]:
    header = tuple(image.header)
    return header, image.size, image.channels, image.is_mask, image.steps, image.to_srgb


class Matcher(Generic[Old, New]):
    """Pairs old samples with new ones, one to one, by a different key in each round.

    `old` and `new` hold the samples that have no partner yet.
    """

    def __init__(self, old: Sequence[Old], new: Sequence[New]) -> None:
        self.old, self.new = list(old), list(new)

    def pair_by(
        self, old_key: Callable[[Old], Hashable], new_key: Callable[[New], Hashable]
    ) -> list[tuple[Old, New]]:
        """Pair the unmatched samples whose keys are equal and not None, and return the pairs.

        Of several samples with one key, the first is paired with the first, and so on.
        """
        if not self.old or not self.new:
            return []
        # Sorted hashes take a tenth of the memory that a dict of the keys would.
        old_hashes, old_order = _sorted_hashes(self.old, old_key)
        new_hashes, new_order = _sorted_hashes(self.new, new_key)
        occurrence = np.arange(len(new_hashes)) - new_hashes.searchsorted(new_hashes)
        positions = old_hashes.searchsorted(new_hashes) + occurrence
        has_partner = positions < old_hashes.searchsorted(new_hashes, "right")
        candidates = zip(
            new_order[has_partner].tolist(), old_order[positions[has_partner]].tolist(), strict=True
        )
        pairs, old_left, new_left = [], [True] * len(self.old), [True] * len(self.new)
        for new, old in sorted(candidates):
            key = new_key(self.new[new])
            if key is not None and key == old_key(self.old[old]):
                pairs.append((self.old[old], self.new[new]))
                old_left[old] = new_left[new] = False
        self.old, self.new = list(compress(self.old, old_left)), list(compress(self.new, new_left))
        return pairs


def _sorted_hashes(
    samples: Sequence[Any], key: Callable[[Any], Hashable]
) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    """Return the hashes of the samples' keys in order, and the index of the sample for each."""
    hashes = np.fromiter(map(hash, map(key, samples)), np.int64, len(samples))
    order = hashes.argsort(kind="stable")
    return hashes[order], order
