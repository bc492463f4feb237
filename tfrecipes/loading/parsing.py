"""How TensorFlow is to parse a dataset, as data. `to_tf` follows it, and `inspect` prints it."""

from typing import Literal, NamedTuple

from tfrecipes.builtin.schemas.pixels import PLANAR_SHAPE, Packing
from tfrecipes.imaging.formats import TENSORFLOW_FORMATS
from tfrecipes.loading.stats import DatasetStats, SeenImage
from tfrecipes.model.records.features import STEPS_SUFFIX
from tfrecipes.model.records.keys import is_per_object
from tfrecipes.model.records.profile import Column

_DTYPES = {"bytes": "string", "int64": "int64", "float": "float32"}
ENCODED_STARTS = [b"\xff\xd8\xff", b"\x89PN", b"GIF", b"RIF"]


class FeatureSpec(NamedTuple):
    dtype: str
    form: Literal["scalar", "list", "ragged"]


class Stored(NamedTuple):
    """A number that each record states: a feature, or one place in it."""

    key: str
    place: int | None = None


class ImageSpec(NamedTuple):
    key: str
    target: str  # its key in the parsed example
    is_mask: bool
    is_many: bool  # then it is left as it is stored
    packing: Packing
    is_raw: bool
    is_encoded: bool  # both, where the records differ
    sides: tuple[Stored | int, ...]  # height and width, of raw pixels
    channels: int
    dtype: str
    needs_conversion: bool  # of channels, which TensorFlow does only for JPEG and PNG
    is_stacked: bool = False  # one array, whose channels are masks


class Parsing(NamedTuple):
    features: dict[str, FeatureSpec]
    sequences: dict[str, FeatureSpec]  # the feature lists of a SequenceExample
    images: list[ImageSpec]
    label: str | None  # the key to copy to `label`


def plan_parsing(stats: DatasetStats, channels: int | None = None) -> Parsing:
    """`channels` is what the main image is converted to."""
    features = {}
    for key, column in stats.profile.items():
        if len(column.kinds) == 1 and column.kinds[0] in _DTYPES:
            dtype = _DTYPES[column.kinds[0]]
            # A sample in which every image has one box says nothing of the rest.
            if column.fixed_length(stats.examples) == 1 and not is_per_object(key):
                features[key] = FeatureSpec(dtype, "scalar")
            else:
                features[key] = FeatureSpec(dtype, "ragged" if stats.sequences else "list")
    sequences = {
        key.removesuffix(STEPS_SUFFIX): FeatureSpec(_DTYPES[kind], "ragged")
        for key, kind in stats.sequences.items()
    }
    images: list[ImageSpec] = []
    for key, seen in stats.fields.items():
        if is_decodable(column := stats.profile[key]):
            target = key if images or "image" in stats.profile else "image"
            own = None if images else channels
            images.append(_image(seen, column, target, features.get(key), own))
    label = None if "label" in stats.profile else stats.label_key
    return Parsing(features, sequences, images, label)


def is_decodable(column: Column) -> bool:
    return bool(column.formats) and {*TENSORFLOW_FORMATS, "raw"}.issuperset(column.formats)


def channels_of(column: Column) -> int:
    return 3 if len(column.channels) > 1 or column.channels == [2] else column.channels[0]


def _image(
    seen: SeenImage, column: Column, target: str, spec: FeatureSpec | None, channels: int | None
) -> ImageSpec:
    field, packing = seen.field, seen.packing
    is_one = spec is not None and (spec.form == "scalar" or packing.kind in ("floats", "ints"))
    only_raw = column.formats == ["raw"]
    return ImageSpec(
        field.key,
        target,
        field.is_mask,
        field.spec.stacked or not is_one,
        packing,
        "raw" in column.formats,
        not only_raw,
        _sides(seen),
        column.shape[2] if only_raw else channels or channels_of(column),
        column.dtypes[0] if "raw" in column.formats or len(column.dtypes) == 1 else "uint8",
        len(column.channels) > 1 and not {"jpeg", "png", "raw"}.issuperset(column.formats),
        field.spec.stacked,
    )


def _sides(seen: SeenImage) -> tuple[Stored | int, ...]:
    keys, shape = seen.field.size_keys, seen.field.spec.shape
    if shape:
        return shape[:2]
    if "height" in keys and "width" in keys:
        return Stored(keys["height"]), Stored(keys["width"])
    if "shape" in keys:
        return Stored(keys["shape"], 0), Stored(keys["shape"], 1)
    if PLANAR_SHAPE in keys:
        return Stored(keys[PLANAR_SHAPE], 1), Stored(keys[PLANAR_SHAPE], 2)
    return seen.image.size
