"""The scripts that tfrecipes replaces, as a competent user would write them: one process a core.

python -m benchmarks.scripts NAME INPUT OUTPUT shrink|enlarge
"""

import io
import os
import struct
import sys
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path
from typing import Any

Recode = Callable[[bytes, bool], tuple[bytes, int, int]]


def target(height: int, width: int, enlarge: bool) -> tuple[int, int]:
    scale = 3 if enlarge else 256 / min(height, width)
    return int(height * scale + 0.5), int(width * scale + 0.5)


def with_opencv(data: bytes, enlarge: bool, resize: bool = True) -> tuple[bytes, int, int]:
    import cv2
    import numpy as np

    cv2.setNumThreads(1)
    image: Any = cv2.imdecode(
        np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION
    )
    height, width = target(image.shape[0], image.shape[1], enlarge)
    if resize:
        method = cv2.INTER_LINEAR if height > len(image) else cv2.INTER_AREA
        image = cv2.resize(image, (width, height), interpolation=method)
    else:
        image = image[:height, :width]
    full_chroma = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    options = [cv2.IMWRITE_JPEG_QUALITY, *([100, *full_chroma] if enlarge else [90])]
    return cv2.imencode(".jpg", image, options)[1].tobytes(), height, width


def floor(data: bytes, enlarge: bool) -> tuple[bytes, int, int]:
    """Decodes, and encodes as many pixels as the job would, with no resize between."""
    return with_opencv(data, enlarge, resize=False)


def with_pillow(data: bytes, enlarge: bool) -> tuple[bytes, int, int]:
    from PIL import Image

    image = Image.open(io.BytesIO(data)).convert("RGB")
    height, width = target(image.height, image.width, enlarge)
    method = Image.Resampling.BILINEAR if enlarge else Image.Resampling.BICUBIC
    stream = io.BytesIO()
    quality, chroma = (100, "4:4:4") if enlarge else (90, "4:2:0")
    image.resize((width, height), method).save(stream, "JPEG", quality=quality, subsampling=chroma)
    return stream.getvalue(), height, width


def rewrite(recode: Recode, source: Path, output: Path, enlarge: bool) -> None:
    """With the light `tfrecord` package, so that these scripts never wait for TensorFlow."""
    from tfrecord import example_pb2, reader, writer

    checksum = writer.TFRecordWriter.masked_crc
    with open(output / source.name, "wb") as file:
        for record in reader.tfrecord_iterator(str(source)):
            example = example_pb2.Example.FromString(bytes(record))
            payload = updated(example, *recode(encoded_in(example), enlarge))
            length = struct.pack("<Q", len(payload))
            file.write(length + checksum(length) + payload + checksum(payload))


def encoded_in(example: Any) -> Any:
    return example.features.feature["image/encoded"].bytes_list.value[0]


def updated(example: Any, data: bytes, height: int, width: int) -> Any:
    features = example.features.feature
    features["image/encoded"].bytes_list.value[0] = data
    features["image/height"].int64_list.value[0] = height
    features["image/width"].int64_list.value[0] = width
    return example.SerializeToString()


def tensorflow_recode(data: Any, enlarge: bool, antialias: bool) -> tuple[Any, Any]:
    """Most scripts leave `antialias` off, which is faster, and worse when shrinking."""
    import tensorflow as tf

    image = tf.io.decode_jpeg(data, channels=3)
    sides = tf.cast(tf.shape(image)[:2], tf.float32)
    size = tf.cast(sides * (3.0 if enlarge else 256 / tf.reduce_min(sides)) + 0.5, tf.int32)
    image = tf.image.resize(image, size, "bilinear", antialias=antialias)
    pixels = tf.saturate_cast(tf.round(image), tf.uint8)
    return tf.io.encode_jpeg(
        pixels, quality=100 if enlarge else 90, chroma_downsampling=not enlarge
    ), size


def tensorflow_script(sources: list[Path], output: Path, enlarge: bool, antialias: bool) -> None:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    signature = [tf.TensorSpec([], tf.string)]
    recode = tf.function(
        lambda data: tensorflow_recode(data, enlarge, antialias), signature, autograph=False
    )
    for source in sources:
        with tf.io.TFRecordWriter(str(output / source.name)) as writer:
            for record in tf.data.TFRecordDataset(str(source)).as_numpy_iterator():
                example = tf.train.Example.FromString(record)
                data, size = recode(encoded_in(example))
                writer.write(updated(example, data.numpy(), *size.numpy()))


def tf_data_pipeline(sources: list[Path], output: Path, enlarge: bool) -> None:
    import tensorflow as tf

    def recode(record: Any) -> Any:
        spec = {"image/encoded": tf.io.FixedLenFeature([], tf.string)}
        return record, *tensorflow_recode(
            tf.io.parse_single_example(record, spec)["image/encoded"], enlarge, antialias=False
        )

    for source in sources:
        records = tf.data.TFRecordDataset(str(source)).map(recode, tf.data.AUTOTUNE).prefetch(16)
        with tf.io.TFRecordWriter(str(output / source.name)) as writer:
            for record, data, size in records.as_numpy_iterator():
                writer.write(updated(tf.train.Example.FromString(record), data, *size))


def mnist_loop(source: Path, output: Path) -> None:
    import tensorflow as tf

    images, labels = (path.read_bytes() for path in sorted(source.iterdir()))
    with tf.io.TFRecordWriter(str(output / "train")) as writer:
        for number, label in enumerate(labels[8:]):
            raw = images[16 + 784 * number : 16 + 784 * (number + 1)]
            features = {
                "pixels": tf.train.Feature(int64_list=tf.train.Int64List(value=[784])),
                "label": tf.train.Feature(int64_list=tf.train.Int64List(value=[label])),
                "image_raw": tf.train.Feature(bytes_list=tf.train.BytesList(value=[raw])),
            }
            writer.write(
                tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()
            )


def main(name: str, source: Path, output: Path, enlarge: bool) -> None:
    output.mkdir()
    sources, cores = sorted(source.glob("train-*")), len(os.sched_getaffinity(0))
    if name == "mnist":
        mnist_loop(source, output)
    elif name == "tf.data":
        tf_data_pipeline(sources, output, enlarge)
    else:
        with get_context("fork").Pool(cores) as pool:
            if name.startswith("tensorflow"):
                options = output, enlarge, name == "tensorflow-antialias"
                shares = [(sources[n::cores], *options) for n in range(cores)]
                pool.starmap(tensorflow_script, shares)
            else:
                recode = {"opencv": with_opencv, "pillow": with_pillow, "floor": floor}[name]
                pool.starmap(rewrite, [(recode, path, output, enlarge) for path in sources], 1)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4] == "enlarge")
