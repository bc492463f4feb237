import io
import json
import tomllib
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from packaging.requirements import Requirement
from tfrecipes_vips import Vips

import tfrecipes
from tfrecipes import DataError, Encoding, Image
from tfrecipes.testing import check_codec

NOISE = np.random.default_rng(0).integers(0, 256, (400, 640, 3), np.uint8)


def saved(image, kind):
    stream = io.BytesIO()
    image.save(stream, kind)
    return stream.getvalue()


def decode(data, reduce=1):
    return Vips().decode(data, Image.from_bytes(data).header, reduce)


def test_binaries_that_cannot_limit_their_threads_are_not_installed():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    versions = {r.name: r.specifier for r in map(Requirement, project["dependencies"])}
    assert list(versions["pyvips-binary"].filter(["8.16.0", "8.18.4", "8.18.5"])) == ["8.18.5"]


def test_keeps_the_codec_contract():
    check_codec(Vips())


@pytest.mark.parametrize(("reduce", "shape"), [(2, (200, 320, 3)), (8, (50, 80, 3))])
def test_jpeg_shrinks_as_it_loads(reduce, shape):
    assert decode(saved(PIL.Image.fromarray(NOISE), "jpeg"), reduce).shape == shape


@pytest.mark.parametrize("mode", ["1", "L", "LA", "RGBA"])
def test_png_has_the_values_that_pillow_gives(mode):
    image = PIL.Image.fromarray(NOISE).convert(mode)
    expected = np.atleast_3d(image.convert("L") if mode == "1" else image)
    assert np.array_equal(decode(saved(image, "png")), expected)


@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_half_an_image_is_an_error(kind):
    data = saved(PIL.Image.fromarray(NOISE), kind)
    with pytest.raises(DataError, match="libvips cannot decode it"):
        Vips().decode(data[: len(data) // 2], Image.from_bytes(data).header, 1)


def test_full_chroma_keeps_more_of_an_avif():
    pixels = NOISE[:64, :64]

    def error(chroma):
        data = Vips().encode(pixels, Encoding("avif", 90, chroma))
        return np.abs(np.asarray(PIL.Image.open(io.BytesIO(data)), int) - pixels).mean()

    assert error("444") < error("420") / 2


def test_no_metadata_is_added():
    assert b"Exif" not in Vips().encode(NOISE, Encoding("jpeg"))[:200]


def test_recipe_agrees_with_pillow_and_records_the_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = {}
    for codec in ("pil", "vips"):
        result = tfrecipes.run("imagenet_resize", codec=codec, resize={"size": 48}, workers=2)
        images[codec] = [record["image"] for record in tfrecipes.Dataset(result.output)]
    assert len(images["vips"]) == result.records > 0
    for ours, theirs in zip(images["vips"], images["pil"], strict=True):
        assert np.abs(ours.astype(int) - theirs).mean() < 3
    manifest = json.loads(Path(result.output, "manifest.json").read_text())
    assert "pyvips" in manifest["versions"]
