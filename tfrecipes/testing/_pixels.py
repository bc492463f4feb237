"""Checks for the plugins that work on pixels: codecs, against Pillow, and metrics."""

import contextlib
import io
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import PIL.Image
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from tfrecipes.base.errors import DataError, Error, describe
from tfrecipes.contracts.conversion import Codec, CodecMembers, Metric, MetricMembers, as_score
from tfrecipes.imaging.formats import (
    JPEG_OPTIONS,
    LOSSY,
    Encoding,
    Pixels,
    canonical_format,
    format_of,
)
from tfrecipes.imaging.probe import probe
from tfrecipes.testing._common import check_and_copy, patch_sample, pillow_encode, require

_ORIENTATION_TAG = 274
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_LOSSY_ERROR = 6  # mean, in levels; swapped channels or a turn cost many times more


def check_codec(codec: Codec) -> None:
    """Check a codec's pixels, settings and handling of damage, in each format that it lists.

    It compares red, grey, RGBA, one-pixel and non-square images with Pillow's, and tries EXIF
    orientation, `reduce`, `quality`, `chroma` and `png_level`. Raises `AssertionError` at the first
    broken promise.
    """
    copy = check_and_copy(codec, "codec")
    for kind in (*codec.decodes, *codec.encodes):
        require(
            kind == canonical_format(kind),
            f"the format {kind!r} is spelled {canonical_format(kind)!r}",
        )
    added = CodecMembers.of(codec).signatures  # Pillow cannot make test files in these
    decodes = [kind for kind in codec.decodes if kind not in added]
    for kind in decodes:
        _check_decoding(copy, kind)
    if "jpeg" in codec.decodes:
        _check_reduce(copy)
    for kind in (kind for kind in codec.encodes if kind not in added):
        _check_encoding(codec, copy, kind)
        _check_settings(copy, kind)
        for source in decodes:
            _check_transcoding(copy, source, kind)
    require(not added or hasattr(codec, "read_header"), "a codec with signatures needs read_header")


def _gradient(height: int, width: int) -> Pixels:
    """Return a smooth test image that differs in each channel and direction."""
    rows, columns = np.mgrid[0:height, 0:width]
    channels = 40 + 200 * columns / width, 20 + 120 * rows / height, np.full(rows.shape, 30)
    return np.stack(channels, axis=2).astype(np.uint8)


def _test_images(kind: str) -> Iterator[tuple[str, Pixels]]:
    """Yield the kinds of image that a format can store, each with a name for messages."""
    gradient = _gradient(45, 70)
    yield "pure red", np.full((16, 16, 3), (255, 0, 0), np.uint8)
    yield "non-square", gradient
    yield "1×1", np.array([[[200, 100, 50]]], np.uint8)
    if kind not in ("webp", "gif"):  # neither has a grey mode
        yield "grey", gradient[..., :1].copy()
    if kind in ("png", "webp", "avif", "tiff"):
        yield "RGBA", np.dstack([gradient, np.full((45, 70), 128, np.uint8)])


def _pillow_decode(data: bytes, channels: int) -> Pixels:
    return np.atleast_3d(np.asarray(PIL.Image.open(io.BytesIO(data)).convert(_MODES[channels])))


def _require_close(actual: Pixels, expected: Pixels, kind: str, what: str) -> None:
    """Require equal pixels or, for a lossy format, nearly equal ones."""
    require(
        isinstance(actual, np.ndarray) and actual.dtype == np.uint8,
        f"{what} must give an array of uint8",
    )
    require(actual.shape == expected.shape, f"{what} gave {actual.shape}, not {expected.shape}")
    allowed = _LOSSY_ERROR if kind in LOSSY else 0
    error = np.abs(actual.astype(int) - expected).mean()
    if error > allowed and actual.shape[2] >= 3:
        swapped = np.abs(actual[..., 2::-1].astype(int) - expected[..., :3]).mean() <= allowed
        require(not swapped, f"{what} swapped red and blue: pixels are in RGB order")
    require(error <= allowed, f"{what} is off by {error:.2f} levels on average")


def _check_decoding(codec: Codec, kind: str) -> None:
    for name, pixels in _test_images(kind):
        data = (
            pillow_encode(pixels, kind, quality=95)
            if kind in LOSSY
            else pillow_encode(pixels, kind)
        )
        header = probe(data)
        if not header.quirk:  # such an image never reaches a codec
            actual = codec.decode(data, header, 1)
            _require_close(
                actual, _pillow_decode(data, header.channels), kind, f"decoding a {name} {kind}"
            )
    if kind in ("jpeg", "png", "webp", "avif"):
        exif = PIL.Image.Exif()
        exif[_ORIENTATION_TAG] = 6
        data = pillow_encode(_gradient(45, 70), kind, exif=exif)
        what = f"decoding a {kind} whose EXIF orientation must be ignored"
        _require_close(codec.decode(data, probe(data), 1), _pillow_decode(data, 3), kind, what)
    _check_damage(codec, kind)


def _check_damage(codec: Codec, kind: str) -> None:
    data = pillow_encode(_gradient(45, 70), kind)
    header = probe(data)
    try:
        codec.decode(data[:20], header, 1)
    except DataError:
        return
    except Exception as error:
        message = f"a damaged {kind} must raise DataError, not {describe(error)}"
        raise AssertionError(message) from error
    raise AssertionError(f"a damaged {kind} must raise DataError, but it was decoded")


def _check_reduce(codec: Codec) -> None:
    height, width = 203, 301  # no factor divides them
    data = pillow_encode(_gradient(height, width), "jpeg", quality=95)
    for reduce in (2, 4, 8):
        actual = codec.decode(data, probe(data), reduce)
        rows, columns = actual.shape[:2]
        reduced = abs(rows - height / reduce) < 1 and abs(columns - width / reduce) < 1
        require(
            reduced or (rows, columns) == (height, width),
            f"reduce={reduce} must divide both sides or neither, "
            f"but {height}×{width} became {rows}×{columns}",
        )
        _require_close(actual, _gradient(rows, columns), "jpeg", f"decoding with reduce={reduce}")


def _check_encoding(codec: Codec, copy: Codec, kind: str) -> None:
    for name, pixels in _test_images(kind):
        what = f"encoding a {name} {kind}"
        pixels.flags.writeable = False  # as those of Pillow are
        data = codec.encode(pixels, Encoding(kind))
        require(isinstance(data, bytes) and format_of(data) == kind, f"{what} gave no {kind}")
        require(data == copy.encode(pixels, Encoding(kind)), f"{what} twice gave different bytes")
        channels = probe(data).channels
        if kind != "avif":  # its readers differ on whether grey has one channel or three
            require(channels == pixels.shape[2], f"{what} stored {channels} channels")
        _require_close(_pillow_decode(data, pixels.shape[2]), pixels, kind, what)


def _check_transcoding(codec: Codec, source: str, kind: str) -> None:
    if (transcode := CodecMembers.of(codec).transcode) is None:
        return
    data = pillow_encode(_gradient(45, 70), source)
    header, whole = probe(data), (0, 0, 45, 70)
    for size, box in (((21, 33), whole), ((91, 141), whole), ((15, 25), (12, 19.5, 42, 69.5))):
        actual = transcode(data, header, size, "bicubic", Encoding(kind), box)
        if actual is not None:
            what = f"transcoding the box {box} of a {source} to a {kind} of {size}"
            require(
                isinstance(actual, bytes) and format_of(actual) == kind, f"{what} gave no {kind}"
            )
            top, left, bottom, right = box
            ideal = PIL.Image.fromarray(_pillow_decode(data, 3)).resize(
                size[::-1], box=(left, top, right, bottom)
            )
            _require_close(_pillow_decode(actual, 3), np.asarray(ideal), "jpeg", what)
    with contextlib.suppress(DataError):
        actual = transcode(data[:-40], header, (21, 33), "bicubic", Encoding(kind), whole)
        require(actual is None, f"transcode must decline a {source} that is cut short")


def _check_settings(codec: Codec, kind: str) -> None:
    noise = np.random.default_rng(0).integers(0, 8, (64, 96, 3), np.uint8)
    pixels = _gradient(64, 96) + noise

    def size(encoding: Encoding) -> int:
        return len(codec.encode(pixels, encoding))

    if kind in LOSSY:
        require(size(Encoding(kind, 20)) < size(Encoding(kind, 95)), f"{kind} ignores quality")
    if kind == "png":
        smaller = size(Encoding(kind, png_level=9)) < size(Encoding(kind, png_level=0))
        require(smaller, "png ignores png_level")
    if kind == "jpeg":
        for chroma, sampling in {"444": 0, "420": 2}.items():
            image = PIL.Image.open(io.BytesIO(codec.encode(pixels, Encoding(kind, chroma=chroma))))
            require(get_sampling(image) == sampling, f"jpeg ignores chroma={chroma}")
        _check_jpeg_options(codec, pixels)


def _check_jpeg_options(codec: Codec, pixels: Pixels) -> None:
    options = CodecMembers.of(codec).jpeg_options
    require({*options} <= {*JPEG_OPTIONS}, f"jpeg_options may hold {' and '.join(JPEG_OPTIONS)}")
    if "jpeg_optimize" in options:
        plain, fitted = (
            codec.encode(pixels, Encoding("jpeg", jpeg_optimize=o)) for o in (False, True)
        )
        require(len(fitted) < len(plain), "jpeg ignores jpeg_optimize")
    if "jpeg_tables" in options:
        tables = list(range(1, 65)), list(range(2, 130, 2))
        data = codec.encode(pixels, Encoding("jpeg", jpeg_tables=tables))
        actual = JpegImageFile(io.BytesIO(data)).quantization
        require(tuple(actual.values()) == tables, "jpeg must hold jpeg_tables, given row by row")


def check_metric(metric: Metric) -> None:
    """Check that a metric is deterministic, takes any image, and scores a damaged one lower.

    Scores must be finite for flat, tiny, grey and RGBA images, the arguments must stay unchanged,
    and the optional members must keep their contracts. Raises `AssertionError` at the first broken
    promise.
    """
    copy, optional = check_and_copy(metric, "metric"), MetricMembers.of(metric)
    image = patch_sample((96, 128)).image.pixels()
    noise = np.random.default_rng(0).integers(0, 128, image.shape, np.uint8)
    damaged = image[::-1, ::-1, ::-1] // 2 + noise
    best, worse = _score(metric, image, image), _score(metric, image, damaged)
    require(best > worse, f"a damaged image scores {worse:g}, a copy {best:g}: higher is better")
    require(_score(copy, image, damaged) == worse, "the same two images gave two scores")
    channel_counts = (3,) if optional.against_original else (1, 3, 4)
    for channels in channel_counts:
        for size in ((1, 1), (3, 200), (40, 30)):
            for level in (0, 99):
                flat = np.full((*size, channels), level, np.uint8)
                _score(copy, flat, flat)
                _score(copy, image if optional.against_original else flat, flat + 9)
    levels = list(optional.levels)
    require(levels == sorted(levels, reverse=True), "levels must run from the highest down")
    require(optional.observe or not optional.figures, "figures needs observe")
    require(optional.observe or not optional.caption, "caption needs observe")
    observations = [_observe(metric, pixels) for pixels in (image, damaged)]
    if optional.caption:
        require(isinstance(optional.caption(observations[0]), str), "caption must return text")
    if optional.figures:
        for labels in ([None, None], [0, 10**6], [0, 0]):
            for name, values in optional.figures(
                [observations[0]] * 2, observations, labels
            ).items():
                is_valid = np.shape(values) == (2,) and np.isfinite(values).all()
                require(is_valid, f"the figure {name} must have a finite value for each image")


def _observe(metric: Metric, pixels: Pixels) -> Any:
    """Return the metric's `observe` result after a pickle round trip, or else the pixels."""
    if not (observe := MetricMembers.of(metric).observe):
        return pixels
    observation = observe(pixels)
    try:
        return pickle.loads(pickle.dumps(observation))
    except Exception as error:
        raise AssertionError(f"what it observes cannot be pickled: {describe(error)}") from error


def _score(metric: Metric, reference: Pixels, result: Pixels) -> float:
    """Return the score of two images, and check that it is finite and leaves them unchanged."""
    given = reference.copy(), result.copy()
    score = metric.score(*(_observe(metric, pixels) for pixels in given))
    unchanged = np.array_equal(given[0], reference) and np.array_equal(given[1], result)
    require(unchanged, "it changed the pixels that it was given: copy them first")
    try:
        return as_score(score, f"for an image of shape {result.shape}, it")
    except Error as error:
        raise AssertionError(error.message) from None
