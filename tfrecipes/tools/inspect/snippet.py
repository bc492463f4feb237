"""Writes the code that reads a dataset, for users to paste into their own projects."""

import os

from tfrecipes.base.text import redact
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.loading.parsing import (
    ENCODED_STARTS,
    FeatureRef,
    FeatureSpec,
    ImageSpec,
    ParsePlan,
    channels_of,
    is_decodable,
    plan_parsing,
    tf_compression,
)
from tfrecipes.loading.stats import DatasetStats
from tfrecipes.model.records.profile import Profile
from tfrecipes.storage.store import store_for
from tfrecipes.stored.dataset import StoredDataset

_LISTED_FILES = 4  # more shards than this are found with a glob

# decode_image converts the channels of JPEG and PNG alone. Images of mixed channels are never made
# grey, so this needs none of the luma of `tf_ops.with_channels`.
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


def dataset_code(dataset: StoredDataset) -> str:
    """Return code that opens the dataset with `tfrecipes.Dataset`."""
    given = [redact(path) for path in dataset.source.given]
    path = given[0] if len(given) == 1 else given
    return f"import tfrecipes\n\ndataset = tfrecipes.Dataset({path!r})\nexample = dataset[0]\n"


def tf_data_code(dataset: StoredDataset, stats: DatasetStats, compressions: set[str]) -> str:
    """Return code that reads and parses TFRecords with TensorFlow alone."""
    files = [redact(shard.file.path) for shard in dataset.files]
    lines = ["import tensorflow as tf", ""]
    if stats.profile:
        lines += [_parse_function(plan_parsing(stats)), ""]
    if len(compressions) == 1:
        compression = tf_compression(min(compressions))
        option = f", compression_type={compression!r}" if compression else ""
        lines.append(f"files = {_glob_expression(dataset.files) or repr(files)}")
        lines.append(f"dataset = tf.data.TFRecordDataset(files{option})")
    else:
        by_path = dataset.compressions(dataset.files)
        types = [tf_compression(by_path.get(shard.file.path, "none")) for shard in dataset.files]
        lines.append(f"files = tf.data.Dataset.from_tensor_slices(({files!r}, {types!r}))")
        lines.append("dataset = files.flat_map(tf.data.TFRecordDataset)")
    if stats.profile:
        lines.append("dataset = dataset.map(parse, num_parallel_calls=tf.data.AUTOTUNE)")
    return "\n".join(lines) + "\n"


def _glob_expression(shards: list[ShardFile]) -> str | None:
    """Return code with one glob for each split, if those match the shards and nothing else."""
    if len(shards) <= _LISTED_FILES or any(set("*?[]\\") & set(s.file.path) for s in shards):
        return None
    patterns, matched = [], set()
    for split in dict.fromkeys(shard.split for shard in shards):
        paths = [shard.file.path for shard in shards if shard.split == split]
        prefix = os.path.commonprefix(paths).rstrip("0123456789")  # noqa: RUF071 (by letters)
        reversed_rests = [path.removeprefix(prefix)[::-1] for path in paths]
        suffix = os.path.commonprefix(reversed_rests)[::-1]  # noqa: RUF071
        patterns.append(paths[0] if len(paths) == 1 else f"{prefix}*{suffix}")
        matched.update(store_for(prefix).glob(patterns[-1]))
    if matched != {shard.file.path for shard in shards}:
        return None
    return f"sorted(tf.io.gfile.glob({list(map(redact, patterns))!r}))"


def decoding_lines(profile: Profile) -> list[str]:
    """Return a line that decodes each encoded image of a parsed `example`."""
    images = {key: column for key, column in profile.items() if is_decodable(column)}
    return [
        f"image{number + 1 if number else ''} = "
        + _decode_call(f"example[{key!r}]", channels_of(column), column.dtypes == ["uint16"])
        for number, (key, column) in enumerate(images.items())
        if "raw" not in column.formats and column.most == 1
    ]


def _parse_function(plan: ParsePlan) -> str:
    """Return code that defines `parse(record)`."""
    lines = _feature_lines("FEATURES", plan.features)
    lines += _feature_lines("SEQUENCES", plan.sequences) if plan.sequences else []
    needs_helper = any(image.needs_conversion for image in plan.images)
    lines += ["", *(_ANY_FORMAT.splitlines() if needs_helper else []), "def parse(record):"]
    if plan.sequences:
        body = [
            "example, steps = tf.io.parse_single_sequence_example(record, FEATURES, SEQUENCES)",
            "example.update(steps)",
        ]
    else:
        body = ["example = tf.io.parse_single_example(record, FEATURES)"]
    for image in plan.images:
        if image.is_many:
            body.append(f"# {image.key!r} holds any number of images; decode each as you need it")
        else:
            body.append(f"data = example.pop({image.key!r})")
            body += [*_image_lines(image), f"example[{image.target!r}] = image"]
    if plan.label:
        body.append(f"example['label'] = example[{plan.label!r}]")
    return "\n".join([*lines, *(f"    {line}" for line in (*body, "return example"))])


def _feature_lines(name: str, specs: dict[str, FeatureSpec]) -> list[str]:
    forms = {
        "scalar": "tf.io.FixedLenFeature([], tf.{})",
        "list": "tf.io.FixedLenSequenceFeature([], tf.{}, allow_missing=True)",
        "ragged": "tf.io.RaggedFeature(tf.{})",
    }
    rows = (
        f"    {key!r}: {forms[spec.shape_kind].format(spec.dtype)}," for key, spec in specs.items()
    )
    return [f"{name} = {{", *rows, "}"]


def _decode_call(data: str, channels: int, is_16_bit: bool, helper: bool = False) -> str:
    dtype = ", dtype=tf.uint16" if is_16_bit else ""
    if helper:
        return f"decode({data}, {channels}{dtype})"
    return f"tf.io.decode_image({data}, channels={channels}{dtype}, expand_animations=False)"


def _image_lines(image: ImageSpec) -> list[str]:
    """Return the lines that turn the stored value `data` into the tensor `image`.

    They are the steps of `decode_image` in `loading/tf_ops.py`, so change both.
    """
    packing, dtype, lines = image.packing, f"tf.{image.dtype}", []
    decoding = _decode_call("data", image.channels, image.dtype == "uint16", image.needs_conversion)
    if packing.base64 == b"+/":
        lines.append("data = tf.strings.regex_replace(data, '[+]', '-')")
        lines.append("data = tf.strings.regex_replace(data, '/', '_')")
    if packing.base64:
        lines.append("data = tf.io.decode_base64(data)")
    if not image.is_raw:
        return [*lines, f"image = {decoding}"]
    if packing.kind == "float PNG":
        pixels = "tf.io.decode_png(data, channels=4)"
        return [*lines, f"image = tf.bitcast({pixels}, tf.float32)[..., None]"]
    if packing.kind == "zlib":
        lines.append("data = tf.io.decode_compressed(data, 'ZLIB')")
    shape = _shape_code(image, image.channels)
    if packing.kind == "tensor":
        new_axis = "[..., None]" if packing.is_2d else ""
        lines.append(f"image = tf.io.parse_tensor(data, {dtype}){new_axis}")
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
            f"    lambda: tf.reshape(tf.io.decode_raw(data, {dtype}), {_shape_code(image, -1)}),",
            ")",
            f"shape = tf.concat([tf.shape(image)[:2], [{image.channels}]], 0)",
            "image = tf.broadcast_to(image, shape)",
        ]
    return [*lines, "image = tf.transpose(image, [1, 2, 0])"] if packing.channels_first else lines


def _shape_code(image: ImageSpec, channels: int) -> str:
    def number(side: FeatureRef | int) -> str:
        if isinstance(side, int):
            return str(side)
        index = "" if side.index_in_list is None else f"[{side.index_in_list}]"
        return f"tf.cast(example[{side.key!r}]{index}, tf.int32)"

    sides = list(map(number, image.sides))
    sides.insert(0 if image.packing.channels_first else 2, str(channels))
    return f"[{', '.join(sides)}]"
