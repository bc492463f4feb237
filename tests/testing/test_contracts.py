"""The built-in plugins pass `tfrecipes.testing`, and plugins with the usual mistakes do not."""

import multiprocessing
import random
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import tfrecipes
from tfrecipes import Drop, Image, Listing, Sample
from tfrecipes.builtin.codecs import Pil
from tfrecipes.builtin.readers.image_folder import ImageFolder
from tfrecipes.config.registry import entries
from tfrecipes.testing import (
    check_codec,
    check_executor,
    check_reader,
    check_schema,
    check_transform,
)

CHECKS = {
    "reader": check_reader,
    "codec": check_codec,
    "transform": check_transform,
    "schema": check_schema,
    "executor": check_executor,
}
NEEDED = {("schema", "custom"): {"images": ("picture",)}}
BUILT_IN = [
    (kind, name)
    for kind in CHECKS
    for name, entry in entries(kind).items()
    if entry.package.name == "tfrecipes" and name != "pattern"  # which has no demo set
]


@pytest.mark.parametrize(("kind", "name"), BUILT_IN)
def test_built_in_keeps_its_contract(kind, name):
    CHECKS[kind](entries(kind)[name].value(**NEEDED.get((kind, name), {})))


@pytest.mark.parametrize(
    ("kind", "name", "settings"),
    [
        ("transform", "resize", {"size": 200, "mode": "pad", "fill": 255, "mask_fill": 255}),
        ("transform", "resize", {"size": 128, "mode": "crop", "filter": "lanczos"}),
        ("transform", "resize", {"size": (90, 400), "filter": "nearest"}),
        ("transform", "center_crop", {"fraction": 0.4}),
        ("transform", "color", {"mode": "grey"}),
        ("transform", "filter", {"min_size": 100}),
        ("reader", "tfrecord", {"demo": "raw_records"}),
        ("reader", "coco", {"masks": True}),
        ("schema", "imagenet", {"label_offset": 1}),
    ],
)
def test_built_in_keeps_its_contract_with_other_settings(kind, name, settings):
    CHECKS[kind](entries(kind)[name].value(**settings))


class DecodesBgr(Pil):
    def decode(self, data, header, reduce):
        return super().decode(data, header, reduce)[..., ::-1]


class EncodesBgr(Pil):
    def encode(self, pixels, encoding):
        return super().encode(pixels[..., ::-1], encoding)


class AppliesExif(Pil):
    def decode(self, data, header, reduce):
        return np.rot90(super().decode(data, header, reduce), -(header.orientation == 6))


class CropsToReduce(Pil):
    def decode(self, data, header, reduce):
        pixels = super().decode(data, header, 1)
        return pixels[: header.height // reduce, : header.width // reduce]


class IgnoresChroma(Pil):
    def encode(self, pixels, encoding):
        return super().encode(pixels, encoding._replace(chroma="420"))


@pytest.mark.parametrize(
    ("codec", "message"),
    [
        (DecodesBgr, "decoding a pure red jpeg swapped red and blue"),
        (EncodesBgr, "encoding a pure red jpeg swapped red and blue"),
        (AppliesExif, "EXIF orientation must be ignored"),
        (CropsToReduce, "reduce=2 is off"),
        (IgnoresChroma, "ignores chroma=444"),
    ],
)
def test_wrong_codec_fails(codec, message):
    with pytest.raises(AssertionError, match=message):
        check_codec(codec())


@dataclass
class Does:
    change: object

    def __call__(self, sample, rng):
        return self.change(sample, rng)


def drop(sample, rng):
    raise Drop("always")


def relabel_in_place(sample, rng):
    sample.label = 0
    return sample


@pytest.mark.parametrize(
    "change",
    [
        lambda s, rng: s.turn(int(rng.integers(1, 9))),
        lambda s, rng: s.crop(*rng.integers(0, 100, 2), (120, 150)),
        lambda s, rng: s.with_pixels(255 - s.image.pixels()),
    ],
    ids=["random turn", "random crop", "invert"],
)
def test_sound_transform_passes(change):
    check_transform(Does(change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s, rng: s.with_pixels(s.image.pixels()[:, ::-1]), "boxes did not follow"),
        (lambda s, rng: s.with_pixels(np.roll(s.image.pixels(), 8, 1)), "boxes did not follow"),
        (lambda s, rng: s.turn(2).replace(masks=s.masks), "masks did not follow"),
        (lambda s, rng: s.turn(4).replace(points=s.points), "points did not follow"),
        (lambda s, rng: s.turn(random.randint(1, 8)), "take all randomness from rng"),
        (lambda s, rng: Sample(s.image), "lost boxes"),
        (lambda s, rng: s.with_pixels(s.image.pixels()[..., [2, 1, 0]]), r"shape \(240, 320, 1\)"),
        (lambda s, rng: None, "returned NoneType"),
        (lambda s, rng: [s, None], "returned NoneType"),
        (lambda s, rng: [], "nothing .* was left to check"),
        (lambda s, rng: [s, s.turn(2)], "gave several samples one name"),
        (lambda s, rng: [s, s.turn(2).replace(name="b", masks=s.masks)], "masks did not follow"),
        (relabel_in_place, "changed its argument"),
        (drop, "nothing .* was left to check"),
        (threading.Lock(), "cannot be pickled"),
    ],
)
def test_wrong_transform_fails(change, message):
    with pytest.raises(AssertionError, match=message):
        check_transform(Does(change))


def test_transforms_that_return_lists_pass():
    check_transform(Does(lambda s, rng: [s, s.turn(2).replace(name=f"mirrored {s.name}")]))
    check_transform(entries("transform")["tile"].value(size=100, overlap=20, keep_empty=0.5))


def test_a_class_in_place_of_an_instance_is_refused():
    with pytest.raises(AssertionError, match="must be an instance of a dataclass"):
        check_codec(Pil)


@dataclass
class Plain:
    def read(self, features):
        image, label = features.pop("image")[0], features.pop("label")[0]
        return Sample(Image.from_bytes(image), label=label, features=features)

    def write(self, sample):
        return {**sample.features, "image": sample.image.data, "label": sample.label}


class DropsOnRead(Plain):
    def read(self, features):
        return super().read(features).replace(features={})


class DropsOnWrite(Plain):
    def write(self, sample):
        return super().write(sample.replace(features={}))


class KeepsOldHeight(Plain):
    def write(self, sample):
        return {"height": sample.image.size[0], **super().write(sample)}


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (DropsOnRead, "reading and writing a record lost .*unknown/ints"),
        (DropsOnWrite, "write lost .*unknown/ints"),
        (KeepsOldHeight, "still describe the old image: height"),
    ],
)
def test_wrong_schema_fails(schema, message):
    check_schema(Plain())
    with pytest.raises(AssertionError, match=message):
        check_schema(schema())


@dataclass(frozen=True)
class Relists(ImageFolder):
    change: object = None

    def scan(self, source):
        return Listing(self.change(list(super().scan(source).items)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda items: [], "no items"),
        (lambda items: items + items[:1], "keys must be unique"),
        (lambda items: random.sample(items, len(items)), "two scans gave different"),
        (lambda items: [i._replace(key=i.file.path) for i in items], "make their keys relative"),
        (lambda items: [i._replace(data=lambda: 0) for i in items], "items cannot be pickled"),
    ],
)
def test_wrong_listing_fails(change, message):
    with pytest.raises(AssertionError, match=message):
        check_reader(Relists(change=change))


@dataclass(frozen=True)
class CountsReads(ImageFolder):
    seen: list = field(default_factory=list)

    def read(self, item):
        self.seen.append(item)
        return replace(super().read(item), features={"number": len(self.seen)})


def test_reader_that_depends_on_the_order_of_reads_fails():
    with pytest.raises(AssertionError, match="two reads gave different samples"):
        check_reader(CountsReads())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda image: Sample(b"jpeg"), "Image.from_bytes"),
        (lambda image: Sample(image, label="cat"), "a label is a whole number"),
        (lambda image: Listing([], {"cat": 0}), "numbers to names"),
        (lambda image: Listing([], ["cat"]), "numbers to names"),
        (lambda image: Sample(image).with_pixels(image.pixels() * 0.9), r"astype\('uint8'\)"),
        (lambda image: Sample(image).with_pixels(image.pixels().astype("u2")), "got uint16"),
    ],
)
def test_a_wrong_type_is_refused_where_it_is_given(mistake, message):
    with pytest.raises(TypeError, match=message):
        mistake(Image.from_array(np.ones((2, 2), np.uint8)))


@dataclass(frozen=True)
class ReadsBareImages(ImageFolder):
    def read(self, item):
        return item.read()


@dataclass(frozen=True)
class AlwaysPng(Pil):
    def encode(self, pixels, encoding):
        return super().encode(pixels, encoding._replace(format="png"))


def test_a_run_stops_at_plugins_that_would_write_unusable_records(monkeypatch):
    with pytest.raises(AssertionError, match="the bytes of an image"):
        check_reader(ReadsBareImages())
    entries("reader")
    monkeypatch.setattr(
        tfrecipes.registry, "_registrations", dict(tfrecipes.registry._registrations)
    )
    tfrecipes.registry.add_reader("bare", ReadsBareImages)
    tfrecipes.registry.add_codec("always_png", AlwaysPng)
    with pytest.raises(tfrecipes.Error, match=r"reader bare .* returned the bytes of an image"):
        tfrecipes.run(reader="bare", on_error="skip", workers=1)
    with pytest.raises(tfrecipes.Error, match="did not return the bytes of a JPEG"):
        tfrecipes.run("imagenet_resize", codec="always_png", on_error="skip", workers=1)


@dataclass
class Opens:
    open: object


class Swallows(ThreadPoolExecutor):
    def submit(self, function, *arguments):
        def quietly():
            try:
                return function(*arguments)
            except Exception:
                return None

        return super().submit(quietly)


def test_executor_that_swallows_exceptions_fails():
    check_executor(Opens(ThreadPoolExecutor))
    with pytest.raises(AssertionError, match="must come back as it was raised"):
        check_executor(Opens(Swallows))


def test_executor_that_stays_broken_after_a_crash_fails():
    def pool(workers):
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    with pytest.raises(AssertionError, match="new tasks after a worker dies"):
        check_executor(Opens(pool))
