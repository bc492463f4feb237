"""Plans how TensorFlow parses a dataset. `to_tf` runs the plan, and `inspect` prints it as code."""

from typing import Literal, NamedTuple

from tfrecipes.builtin.schemas.pixels import SHAPE_AXES, Packing
from tfrecipes.imaging.formats import TENSORFLOW_FORMATS
from tfrecipes.loading.stats import DatasetStats, FieldExample
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import STEPS_SUFFIX
from tfrecipes.model.records.keys import is_per_object
from tfrecipes.model.records.profile import Column

_DTYPES = {"bytes": "string", "int64": "int64", "float": "float32"}
ENCODED_STARTS = [b"\xff\xd8\xff", b"\x89PN", b"GIF", b"RIF"]


class FeatureSpec(NamedTuple):
    """The dtype and shape (scalar, list or ragged) with which TensorFlow parses a feature."""

    dtype: str
    shape_kind: Literal["scalar", "list", "ragged"]


class FeatureRef(NamedTuple):
    """A reference to the feature, or list element, that stores an image's height or width."""

    key: str
    index_in_list: int | None = None


class ImageSpec(NamedTuple):
    """The packing, shape and dtype with which TensorFlow decodes one image feature."""

    key: str
    target: str  # its key in the parsed example
    is_mask: bool
    is_many: bool  # a record may hold any number of them
    packing: Packing
    is_raw: bool
    is_encoded: bool  # both, where the records differ
    sides: tuple[FeatureRef | int, ...]  # height and width, of raw pixels
    channels: int
    dtype: str
    needs_conversion: bool  # of channels, which TensorFlow does only for JPEG and PNG
    is_stacked: bool = False  # one array, whose channels are masks


class ParsePlan(NamedTuple):
    """The feature specs, image specs and label key with which TensorFlow parses a record."""

    features: dict[str, FeatureSpec]
    sequences: dict[str, FeatureSpec]  # the feature lists of a SequenceExample
    images: list[ImageSpec]
    label: str | None  # the key to copy to `label`


def plan_parsing(stats: DatasetStats, channels: int | None = None) -> ParsePlan:
    """Return a parse plan that fits the sampled records. `channels` converts the main image."""
    features = {}
    for key, column in stats.profile.items():
        if len(column.kinds) == 1 and column.kinds[0] in _DTYPES:
            dtype = _DTYPES[column.kinds[0]]
            # A sample in which every image has one box says nothing of the rest.
            is_list = is_per_object(key) or stats.roles.get(key) in (roles.LABELS, roles.TEXTS)
            if column.fixed_length(stats.examples) == 1 and not is_list:
                features[key] = FeatureSpec(dtype, "scalar")
            else:
                features[key] = FeatureSpec(dtype, "ragged" if stats.sequences else "list")
    sequences = {
        key.removesuffix(STEPS_SUFFIX): FeatureSpec(_DTYPES[kind], "ragged")
        for key, kind in stats.sequences.items()
    }
    images: list[ImageSpec] = []
    for key, example in stats.fields.items():
        if is_decodable(column := stats.profile[key]) and not needs_python(key, stats):
            target = key if images or "image" in stats.profile else "image"
            wanted = None if images else channels
            images.append(_image_spec(example, column, target, features.get(key), wanted))
    label = None if "label" in stats.profile else stats.label_key
    return ParsePlan(features, sequences, images, label)


def tf_compression(compression: str) -> str:
    """Return a compression's name as `tf.data.TFRecordDataset` spells it."""
    return "" if compression == "none" else compression.upper()


def is_decodable(column: Column) -> bool:
    """Return whether a feature holds images, all in formats that TensorFlow can decode."""
    return bool(column.formats) and {*TENSORFLOW_FORMATS, "raw"}.issuperset(column.formats)


def needs_python(key: str, stats: DatasetStats) -> bool:
    """Return whether the generated TensorFlow code cannot unpack an image, or its stated size."""
    field, image, packing = stats.fields[key]
    sizes = (stats.profile[name] for name in field.size_keys.values() if name in stats.profile)
    needs_size = image.format == "raw" and packing.kind != "tensor" and not field.spec.shape
    return packing.needs_python or (needs_size and any("bytes" in size.kinds for size in sizes))


def channels_of(column: Column) -> int:
    """Return the number of channels that all of a feature's images are decoded to."""
    return 3 if len(column.channels) > 1 or column.channels == [2] else column.channels[0]


def _image_spec(
    example: FieldExample,
    column: Column,
    target: str,
    spec: FeatureSpec | None,
    channels: int | None,
) -> ImageSpec:
    field, packing = example.field, example.packing
    is_one = spec is not None and (
        spec.shape_kind == "scalar" or packing.kind in ("floats", "ints")
    )
    only_raw = column.formats == ["raw"]
    has_raw, has_one_dtype = "raw" in column.formats, len(column.dtypes) == 1
    self_converting = {"jpeg", "png", "raw"}.issuperset(column.formats)
    return ImageSpec(
        key=field.key,
        target=target,
        is_mask=field.is_mask,
        is_many=field.spec.stacked or not is_one,
        packing=packing,
        is_raw=has_raw,
        is_encoded=not only_raw,
        sides=_raw_sides(example),
        channels=column.shape[2] if only_raw else channels or channels_of(column),
        dtype=column.dtypes[0] if has_raw or has_one_dtype else "uint8",
        needs_conversion=len(column.channels) > 1 and not self_converting,
        is_stacked=field.spec.stacked,
    )


def _raw_sides(example: FieldExample) -> tuple[FeatureRef | int, ...]:
    """Return the height and width of raw pixels, as numbers or as references to features."""
    keys, shape = example.field.size_keys, example.field.spec.shape
    if shape:
        return shape[:2]
    if "height" in keys and "width" in keys:
        return FeatureRef(keys["height"]), FeatureRef(keys["width"])
    for role, axes in SHAPE_AXES.items():
        if role in keys:
            return tuple(FeatureRef(keys[role], axes.index(side)) for side in ("height", "width"))
    return example.image.size
