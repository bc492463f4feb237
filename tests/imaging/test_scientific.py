"""TIFFs of any bands and type, HEIC, and sound files that cannot be read."""

import io
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from helpers import decode, encode, picture, psnr
from PIL import PngImagePlugin
from PIL.Image import fromarray
from storing import stored

from tfrecipes import DataError, Image
from tfrecipes.builtin.transforms.pixels import Color, Resize
from tfrecipes.model.images.encoder import stored_mask


def bands(count, dtype="uint16"):
    values = np.dstack([picture(seed=seed) for seed in range(5)])[..., :count]
    return values if dtype == "uint8" else (values.astype(int) * 50 - 100).astype(dtype)


def tiff(pixels, planar=False, **options):
    stream = io.BytesIO()
    options.setdefault("photometric", "minisblack")
    if pixels.shape[2] == 1:
        tifffile.imwrite(stream, pixels[..., 0], **options)
    elif planar:
        tifffile.imwrite(stream, np.moveaxis(pixels, 2, 0), planarconfig="separate", **options)
    else:
        tifffile.imwrite(stream, pixels, planarconfig="contig", **options)
    return stream.getvalue()


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "int32", "float32", "f8"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"planar": True},
        {"byteorder": ">", "bigtiff": True},
        {"tile": (16, 32), "compression": 8},
    ],
    ids=["plain", "planar", "big", "tiled"],
)
def test_raw_keeps_every_value_of_every_band(dtype, options):
    for count, photometric in [*((n, "minisblack") for n in (1, 2, 3, 4, 13)), (3, "rgb")]:
        pixels = bands(count, dtype)
        image, _ = stored(tiff(pixels, photometric=photometric, **options), format="raw")
        assert image.source.dtype == dtype and np.array_equal(image.source, pixels)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("format", ["keep", "jpeg"])
def test_an_unnamed_fourth_band_is_left_out_with_a_warning_and_never_blended(dtype, format):
    pixels = bands(4, "uint8").astype(dtype) * (257 if dtype == "uint16" else 1)
    image, notes = stored(tiff(pixels, photometric="rgb", extrasamples=[0]), format=format)
    assert psnr(decode(image.data), bands(3, "uint8")) > 32
    assert "were left out" in notes and "transparency" not in notes


def test_a_fourth_band_is_alpha_when_the_file_says_so():
    pixels = bands(4, "uint8")
    image, notes = stored(tiff(pixels, photometric="rgb", extrasamples=[2]))
    assert np.array_equal(decode(image.data), pixels) and "left out" not in notes


def test_a_fourth_band_does_not_weight_the_others_in_a_resize():
    pixels = bands(4, "uint8").copy()
    pixels[..., 3] = 0
    data = tiff(pixels, photometric="rgb", extrasamples=[0])
    image, _ = stored(data, Resize(24), format="raw")
    assert psnr(image.source[..., :3], fromarray(pixels[..., :3]).resize((32, 24))) > 45
    assert stored(data, Color("rgba"))[0].pixels()[..., 3].min() == 255


def test_values_with_no_image_in_them_are_refused_with_a_hint_that_works():
    with pytest.raises(DataError, match=r"(?s)6 plain bands.*format=raw"):
        stored(tiff(bands(6)))
    floats = tiff(np.array([[[0], [0.4], [np.nan], [2]]], np.float32))
    with pytest.raises(DataError, match=r"(?s)float32 values.*value_range"):
        stored(floats)
    image, notes = stored(floats, value_range=(0, 2))
    assert decode(image.data).ravel().tolist() == [0, 51, 0, 255] and "not numbers" in notes


@pytest.mark.parametrize("count", [1, 4, 6])
def test_a_tiff_inside_a_record_stays_one_with_its_bands_and_type(count):
    pixels = bands(count, "float32")
    image, _ = stored(tiff(pixels), Resize(factor=0.5, filter="nearest"), from_files=False)
    assert np.array_equal(
        np.atleast_3d(tifffile.imread(io.BytesIO(image.data))), pixels[1::2, 1::2]
    )
    assert image.header.extra_bands == count - 1


def test_floats_whose_zero_is_white_keep_their_values():
    pixels = bands(1, "float32")
    image, _ = stored(tiff(pixels, photometric="miniswhite"), format="raw")
    assert np.array_equal(image.source, pixels)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint16", {"compression": "lzw"}),
        ("uint16", {"compression": "zstd"}),
        ("float32", {"compression": "zlib", "predictor": "floatingpoint"}),
    ],
)
def test_a_compression_that_needs_imagecodecs_is_read_with_it_and_names_it_without(dtype, options):
    data = tiff(bands(6, dtype), **options)
    assert np.array_equal(stored(data, format="raw")[0].source, bands(6, dtype))
    code = "import sys; sys.modules['imagecodecs'] = None; import tfrecipes; "
    code += "tfrecipes.Image.from_bytes(sys.stdin.buffer.read()).pixels()"
    done = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True)
    assert done.stderr.splitlines()[-1].endswith(b" imagecodecs")


def test_bands_are_turned_upright():
    data = tiff(bands(5), extratags=[(274, "H", 1, 6)])
    assert np.array_equal(stored(data, format="raw")[0].source, np.rot90(bands(5), -1))


def test_a_mask_of_wide_integers_becomes_a_png_of_the_same_numbers():
    def mask(*values):
        image = Image.from_bytes(tiff(np.array([values], np.int32)[..., None]), mask=True)
        return stored_mask(image, "keep", from_files=True, new_keys=True, check=True)

    assert decode(mask(0, 7, 255).data).ravel().tolist() == [0, 7, 255]
    with pytest.raises(DataError, match="PNG cannot hold"):
        mask(0, -1)


@pytest.mark.parametrize("orientation", [1, 6])
def test_heic_becomes_an_upright_jpeg(orientation):
    import pillow_heif
    from helpers import exif

    stream, pixels = io.BytesIO(), picture(96, 128)
    tags = exif(orientation).tobytes()
    pillow_heif.from_pillow(fromarray(pixels)).save(stream, quality=95, exif=tags)
    image, _ = stored(stream.getvalue())
    assert image.format == "jpeg"
    assert psnr(decode(image.data), np.rot90(pixels, -(orientation == 6))) > 32
    with pytest.raises(DataError, match="format=jpeg"):
        stored(stream.getvalue(), Resize(20), from_files=False)


def test_heic_without_its_library_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(DataError, match=r"pip install .*pillow-heif"):
        stored(b"\0\0\0\x18ftypheic" + bytes(40))


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (bytes(128) + b"DICM" + bytes(20), "DICOM"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL"),
        (b"\xff\x0a\xfa\x7f", "JPEG XL"),
        (b"v/1\x01\x02\0\0\0", "OpenEXR"),
        (b'<?xml version="1.0"?>\n<svg>', "SVG"),
        (
            tiff(bands(3, "uint8"), photometric="rgb", extratags=[(50706, "B", 4, b"\1\4\0\0")]),
            "raw",
        ),
        (tiff(np.ones((4, 4, 1), np.complex64)), "complex64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_valid_file_that_cannot_be_read_is_called_what_it_is(data, name):
    with pytest.raises(DataError, match=f"{name}.*cannot read"):
        stored(data)


def test_megabytes_of_text_are_no_damage():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "x" * 1_200_000, zip=True)
    image = fromarray(picture()).convert("P")
    found, _ = stored(encode(image, "PNG", pnginfo=text), png_level=6)
    assert np.array_equal(decode(found.data), image.convert("RGB"))
