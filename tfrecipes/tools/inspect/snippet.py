"""A `Parsing` as `tf.data` code, for users to paste into projects of their own."""

from tfrecipes.loading.parsing import (
    ENCODED_STARTS,
    FeatureSpec,
    ImageSpec,
    Parsing,
    Stored,
    channels_of,
    is_decodable,
)
from tfrecipes.model.records.profile import Profile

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
    images = {key: column for key, column in profile.items() if is_decodable(column)}
    return [
        f"image{number + 1 if number else ''} = "
        + _decoding(f"example[{key!r}]", channels_of(column), column.dtypes == ["uint16"])
        for number, (key, column) in enumerate(images.items())
        if "raw" not in column.formats and column.most == 1
    ]


def parsing_code(parsing: Parsing) -> str:
    """Defines `parse(record)`."""
    lines = _specs("FEATURES", parsing.features)
    lines += _specs("SEQUENCES", parsing.sequences) if parsing.sequences else []
    needs_helper = any(image.needs_conversion for image in parsing.images)
    lines += ["", *(_ANY_FORMAT.splitlines() if needs_helper else []), "def parse(record):"]
    if parsing.sequences:
        body = [
            "example, steps = tf.io.parse_single_sequence_example(record, FEATURES, SEQUENCES)",
            "example.update(steps)",
        ]
    else:
        body = ["example = tf.io.parse_single_example(record, FEATURES)"]
    for image in parsing.images:
        if image.is_many:
            body.append(f"# {image.key!r} holds any number of images; decode each as you need it")
        else:
            body.append(f"data = example.pop({image.key!r})")
            body += [*_image_lines(image), f"example[{image.target!r}] = image"]
    if parsing.label:
        body.append(f"example['label'] = example[{parsing.label!r}]")
    return "\n".join([*lines, *(f"    {line}" for line in (*body, "return example"))])


def _specs(name: str, specs: dict[str, FeatureSpec]) -> list[str]:
    forms = {
        "scalar": "tf.io.FixedLenFeature([], tf.{})",
        "list": "tf.io.FixedLenSequenceFeature([], tf.{}, allow_missing=True)",
        "ragged": "tf.io.RaggedFeature(tf.{})",
    }
    rows = (f"    {key!r}: {forms[spec.form].format(spec.dtype)}," for key, spec in specs.items())
    return [f"{name} = {{", *rows, "}"]


def _decoding(data: str, channels: int, is_deep: bool, helper: bool = False) -> str:
    deep = ", dtype=tf.uint16" if is_deep else ""
    if helper:
        return f"decode({data}, {channels}{deep})"
    return f"tf.io.decode_image({data}, channels={channels}{deep}, expand_animations=False)"


def _image_lines(image: ImageSpec) -> list[str]:
    packing, dtype, lines = image.packing, f"tf.{image.dtype}", []
    decoding = _decoding("data", image.channels, image.dtype == "uint16", image.needs_conversion)
    if packing.base64 == b"+/":
        lines.append("data = tf.strings.regex_replace(data, '[+]', '-')")
        lines.append("data = tf.strings.regex_replace(data, '/', '_')")
    if packing.base64:
        lines.append("data = tf.io.decode_base64(data)")
    if not image.is_raw:
        return [*lines, f"image = {decoding}"]
    if packing.kind == "float PNG":
        return ["image = tf.bitcast(tf.io.decode_png(data, channels=4), tf.float32)[..., None]"]
    if packing.kind == "zlib":
        lines.append("data = tf.io.decode_compressed(data, 'ZLIB')")
    shape = _shape(image, image.channels)
    if packing.kind == "tensor":
        lines.append(f"image = tf.io.parse_tensor(data, {dtype})" + "[..., None]" * packing.is_2d)
    elif packing.kind in ("floats", "ints"):
        lines.append(f"image = tf.reshape(tf.cast(data, {dtype}), {shape})")
    elif not image.is_encoded:
        lines.append(f"image = tf.reshape(tf.io.decode_raw(data, {dtype}), {shape})")
    else:  # some records hold raw pixels, and others encoded images
        lines += [
            "head = tf.strings.substr(data, 0, 3)",
            f"encoded = tf.reduce_any(head == {ENCODED_STARTS!r})",
            "image = tf.cond(",
            "    encoded,",
            f"    lambda: {decoding},",
            f"    lambda: tf.reshape(tf.io.decode_raw(data, {dtype}), {_shape(image, -1)}),",
            ")",
            f"shape = tf.concat([tf.shape(image)[:2], [{image.channels}]], 0)",
            "image = tf.broadcast_to(image, shape)",
        ]
    return [*lines, "image = tf.transpose(image, [1, 2, 0])"] if packing.channels_first else lines


def _shape(image: ImageSpec, channels: int) -> str:
    def number(side: Stored | int) -> str:
        if isinstance(side, int):
            return str(side)
        place = "" if side.place is None else f"[{side.place}]"
        return f"tf.cast(example[{side.key!r}]{place}, tf.int32)"

    sides = list(map(number, image.sides))
    sides.insert(0 if image.packing.channels_first else 2, str(channels))
    return f"[{', '.join(sides)}]"
