"""Says why a record has no image to read."""

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.base.text import some, to_text
from tfrecipes.builtin.schemas.deciding.payloads import SMALLEST_UNNAMED, TEXT
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.settings import SchemaSettings
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.records import keys as names
from tfrecipes.model.records.features import Feature, Features, byte_values
from tfrecipes.storage import paths

_RESHARD = "+recipe=reshard works on records of any kind"


def is_promised(key: str, settings: SchemaSettings) -> bool:
    """A record is damaged if such a feature holds anything but an image."""
    return key in settings.images or names.promises_image(key)


def check(features: Features, layout: Layout, settings: SchemaSettings) -> None:
    """Raises unless the layout has an image, and every one that was promised."""
    for key in settings.images:
        if key not in features:
            raise DataError(
                f"no feature {key}; the record has {some(sorted(features), 12)}",
                "schema=auto finds images under any key, and output_schema= converts",
            )
        if not any(features[key] or ()) and not any(own.key == key for own in layout.images):
            raise DataError(f"{key}: it is empty, so there are no pixels")
    for key, doubt in layout.doubts.items():
        if is_promised(key, settings):
            raise DataError(f"{key}: {doubt.message}", doubt.hint)
    if not layout.images:
        raise _why(features, layout.doubts)


def _why(features: Features, doubts: dict[str, NoImageError]) -> NoImageError:
    for key, feature in sorted(features.items()):
        values = byte_values(feature)
        if values and not any(values) and names.suggests_pixels(key):
            return NoImageError(f"no pixels: {key} is empty", _RESHARD)
    for key, doubt in doubts.items():
        if not _is_path(features[key]):
            return type(doubt)(f"{key}: {doubt.message}", doubt.hint)
    for key, feature in sorted(features.items()):
        values = byte_values(feature)
        if values and len(values[0]) >= SMALLEST_UNNAMED and not TEXT.fullmatch(values[0]):
            hint = f"if it holds raw pixels, give schema.images=[{key}] schema.shape=[h,w,c]"
            return NoImageError(f"no image: {key} is in no image format, and has no size", hint)
    for key, feature in sorted(features.items()):
        if _is_path(feature):
            hint = "convert the images themselves: tfrecipes input=FOLDER output=OUT"
            return NoImageError(f"no pixels: {key} holds only the path of an image file", hint)
    return NoImageError(f"no image among the features {some(sorted(features))}", _RESHARD)


def _is_path(feature: Feature) -> bool:
    values = byte_values(feature)
    return bool(values) and len(values[0]) < 4096 and paths.suffix(to_text(values[0])) in SUFFIXES
