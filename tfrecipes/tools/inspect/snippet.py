"""`tf.data` code that parses a dataset. `inspect` prints it, and `Dataset.to_tf` runs it."""

from collections.abc import Sequence

from tfrecipes.builtin.schemas.payloads import PLANES
from tfrecipes.builtin.schemas.slots import Slot
from tfrecipes.imaging.formats import TENSORFLOW_FORMATS
from tfrecipes.model import keys as names
from tfrecipes.model.features import STEPS_SUFFIX
from tfrecipes.model.profile import Column, Profile

_DTYPES = {"bytes": "tf.string", "int64": "tf.int64", "float": "tf.float32"}
# decode_image converts the channels of JPEG and PNG alone.
_ANY_FORMAT = """\
def decode(data, channels, dtype=tf.uint8):
    image = tf.io.decode_image(data, dtype=dtype, expand_animations=False)
    colours = tf.where(tf.shape(image)[2] >= 3, [0, 1, 2], [0, 0, 0])
    rgb = tf.gather(image, colours, axis=2)
    if channels == 4:
        opaque = tf.fill(tf.shape(rgb[..., :1]), tf.constant(dtype.max, dtype))
        alpha = tf.cond(tf.shape(image)[2] % 2 == 0, lambda: image[..., -1:], lambda: opaque)
        rgb = tf.concat([rgb, alpha], 2)
    return tf.ensure_shape(rgb[..., :channels], [None, None, channels])

"""


def decoding_lines(profile: Profile) -> list[str]:
    """What decodes each encoded image of a parsed `example`."""
    return [
        f"image{number + 1 if number else ''} = {_decoding(f'example[{key!r}]', column)}"
        for number, (key, column) in enumerate(_decodable(profile).items())
        if "raw" not in column.formats and column.most == 1
    ]


def parsing_code(
    profile: Profile,
    records: int,
    slots: Sequence[Slot],
    label: str | None,
    sequences: dict[str, str],
    *,
    any_format: bool = False,
) -> str:
    """Defines `parse(record)`. `sequences` has the kind of each feature list."""
    images = _decodable(profile)
    by_key = {slot.key: slot for slot in slots if slot.key in images}
    mixed = any_format or any(_needs_helper(column) for column in images.values())
    lines = ["FEATURES = {"]
    for key, column in profile.items():
        if len(column.kinds) == 1 and column.kinds[0] in _DTYPES:
            lines.append(f"    {key!r}: {_spec(key, column, records, bool(sequences))},")
    lines += ["}"]
    if sequences:
        lines += ["SEQUENCES = {"]
        for key, kind in sequences.items():
            lines.append(
                f"    {key.removesuffix(STEPS_SUFFIX)!r}: tf.io.RaggedFeature({_DTYPES[kind]}),"
            )
        lines += ["}"]
    lines += ["", *(_ANY_FORMAT.splitlines() if mixed and images else []), "def parse(record):"]
    if sequences:
        lines.append(
            "    example, steps = tf.io.parse_single_sequence_example(record, FEATURES, SEQUENCES)"
        )
        lines.append("    example.update(steps)")
    else:
        lines.append("    example = tf.io.parse_single_example(record, FEATURES)")
    for number, (key, slot) in enumerate(by_key.items()):
        column = images[key]
        scalar = _is_scalar(key, column, records)
        if key in sequences or not (scalar or slot.packings[0].kind in ("floats", "ints")):
            lines.append(f"    # {key!r} holds any number of images; decode each as you need it")
            continue
        target = "image" if number == 0 and "image" not in profile else key
        lines.append(f"    data = example.pop({key!r})")
        lines += [f"    {line}" for line in _image_lines(slot, column, mixed)]
        lines.append(f"    example[{target!r}] = image")
    if label and "label" not in profile:
        lines.append(f"    example['label'] = example[{label!r}]")
    return "\n".join([*lines, "    return example"])


def _decodable(profile: Profile) -> dict[str, Column]:
    known = {*TENSORFLOW_FORMATS, "raw"}
    return {key: c for key, c in profile.items() if c.formats and known.issuperset(c.formats)}


def _is_scalar(key: str, column: Column, records: int) -> bool:
    """A sample in which every image has one box says nothing of the rest."""
    return column.fixed_length(records) == 1 and not names.is_per_object(key)


def _spec(key: str, column: Column, records: int, in_context: bool) -> str:
    dtype = _DTYPES[column.kinds[0]]
    if _is_scalar(key, column, records):
        return f"tf.io.FixedLenFeature([], {dtype})"
    if in_context:
        return f"tf.io.RaggedFeature({dtype})"
    return f"tf.io.FixedLenSequenceFeature([], {dtype}, allow_missing=True)"


def _channels(column: Column) -> int:
    return 3 if len(column.channels) > 1 or column.channels == [2] else column.channels[0]


def _needs_helper(column: Column) -> bool:
    return len(column.channels) > 1 and not {"jpeg", "png", "raw"}.issuperset(column.formats)


def _decoding(data: str, column: Column, helper: bool = False) -> str:
    deep = ", dtype=tf.uint16" if column.dtypes == ["uint16"] else ""
    if helper:
        return f"decode({data}, {_channels(column)}{deep})"
    return (
        f"tf.io.decode_image({data}, channels={_channels(column)}{deep}, expand_animations=False)"
    )


def _image_lines(slot: Slot, column: Column, helper: bool) -> list[str]:
    packing, lines = slot.packings[0], []
    if packing.base64:
        if packing.base64 == b"+/":
            lines.append("data = tf.strings.regex_replace(data, '[+]', '-')")
            lines.append("data = tf.strings.regex_replace(data, '/', '_')")
        lines.append("data = tf.io.decode_base64(data)")
    if "raw" not in column.formats:
        return [*lines, f"image = {_decoding('data', column, helper)}"]
    dtype, shape = f"tf.{column.dtypes[0]}", _shape(slot, column)
    if packing.kind == "tensor":
        lines.append(f"image = tf.io.parse_tensor(data, {dtype})" + "[..., None]" * packing.flat)
    elif packing.kind in ("floats", "ints"):
        lines.append(f"image = tf.reshape(tf.cast(data, {dtype}), {shape})")
    elif column.formats == ["raw"]:
        lines.append(f"image = tf.reshape(tf.io.decode_raw(data, {dtype}), {shape})")
    else:  # some records hold raw pixels, and others encoded images
        raw_shape = _shape(slot, column, channels="-1")
        lines += [
            "head = tf.strings.substr(data, 0, 3)",
            "encoded = tf.reduce_any(head == [b'\\xff\\xd8\\xff', b'\\x89PN', b'GIF', b'RIF'])",
            "image = tf.cond(",
            "    encoded,",
            f"    lambda: {_decoding('data', column, helper)},",
            f"    lambda: tf.reshape(tf.io.decode_raw(data, {dtype}), {raw_shape}),",
            ")",
            f"shape = tf.concat([tf.shape(image)[:2], [{_channels(column)}]], 0)",
            "image = tf.broadcast_to(image, shape)",
        ]
    return [*lines, "image = tf.transpose(image, [1, 2, 0])"] if packing.channels_first else lines


def _shape(slot: Slot, column: Column, channels: str | None = None) -> str:
    facts = slot.facts
    if "shape" in facts and "height" not in facts:
        sides = [f"example[{facts['shape']!r}][{axis}]" for axis in (0, 1)]
    elif PLANES in facts and "height" not in facts:
        sides = [f"example[{facts[PLANES]!r}][{axis}]" for axis in (1, 2)]
    else:
        stated = zip(("height", "width"), slot.images[0].size, strict=True)
        sides = [
            f"example[{facts[role]!r}]" if role in facts else str(side) for role, side in stated
        ]
    sides.insert(0 if slot.packings[0].channels_first else 2, channels or str(column.shape[2]))
    return f"[{', '.join(sides)}]"
