"""codec=turbo, judged by Pillow and against codec=opencv."""

import io
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import tfrecipes
from tfrecipes import Encoding, OpenCV
from tfrecipes.testing import check_codec

PHOTOS = Path(__file__).parents[4] / "shared" / "data" / "photos"
TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
LAYOUTS = ["444", "420", "422", "440", "411"]


def jpeg(pixels, layout="444", quality=98, *options):
    sampling = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{layout}")
    options = (
        cv2.IMWRITE_JPEG_QUALITY,
        quality,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        sampling,
        *options,
    )
    return cv2.imencode(".jpg", np.atleast_3d(pixels)[..., ::-1], options)[1].tobytes()


def opened(data):
    return Image.open(io.BytesIO(data))


def scene(height, width, seed=0):
    spots = np.random.default_rng(seed).integers(40, 216, (5, 5, 3), np.uint8)
    return np.asarray(Image.fromarray(spots).resize((width, height)))


def psnr(one, other):
    return 10 * np.log10(255**2 / np.mean((np.asarray(one, float) - np.asarray(other)) ** 2))


def transcoded(codec, data, size, box=None, filter="bicubic", **encoding):
    header = tfrecipes.Image.from_bytes(data).header
    box = box or (0, 0, header.height, header.width)
    return codec.transcode(data, header, size, filter, Encoding("jpeg", **encoding), box)


def test_it_keeps_the_contract(turbo):
    check_codec(turbo.Turbo())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("chroma", ["420", "444"])
def test_neither_colour_nor_position_shifts(turbo, layout, chroma):
    """On ramps in Y, Cb and Cr, a shift of position shows as a bias in that plane."""
    for old, new, box in [
        ((75, 101), (37, 51), None),
        ((64, 96), (33, 47), None),
        ((31, 45), (93, 135), None),
        ((403, 517), (41, 53), None),  # a reduced decode
        ((603, 717), (33, 35), None),
        ((75, 101), (35, 35), (3, 20.4, 72, 89.4)),
    ]:
        for axis in (0, 1):
            ramp = (np.indices(old)[axis] + 0.5) / old[axis] - 0.5
            planes = np.dstack([128 + 70 * ramp, 128 - 100 * ramp, 128 + 100 * ramp])
            source = Image.frombytes("YCbCr", old[::-1], planes.round().astype(np.uint8).tobytes())
            data = jpeg(np.asarray(source.convert("RGB")), layout, 100)
            top, left, bottom, right = box or (0, 0, *old)
            ideal = opened(data).resize(new[::-1], box=(left, top, right, bottom))
            result = opened(transcoded(turbo.Turbo(), data, new, box, quality=100, chroma=chroma))
            error = (np.asarray(result, float) - np.asarray(ideal)) @ TO_YCBCR.T
            # Rounding explains half a level. Half a pixel of the shrunk images is about 1.5.
            assert np.abs(error[4:-4, 4:-4].mean(axis=(0, 1))).max() < 0.5, (old, new, axis)
            assert psnr(result, ideal) > 38, (old, new, axis)


@pytest.mark.parametrize("filter", ["bicubic", "lanczos", "bilinear", "box"])
def test_flat_colour_survives_any_size(turbo, filter):
    for layout in LAYOUTS:
        for old, new in [
            ((1, 1), (1, 1)),
            ((1, 1), (17, 9)),
            ((9, 17), (1, 1)),
            ((1, 900), (3, 5)),
        ]:
            data = jpeg(np.full((*old, 3), (255, 0, 0), np.uint8), layout)
            result = np.asarray(opened(transcoded(turbo.Turbo(), data, new, filter=filter)), int)
            assert result.shape == (*new, 3) and np.abs(result - (255, 0, 0)).max() <= 2


def test_grey_and_progressive_are_served(turbo):
    for pixels in (scene(75, 101), scene(75, 101)[..., 0]):
        data = jpeg(pixels, "420", 98, cv2.IMWRITE_JPEG_PROGRESSIVE, 1)
        result = opened(transcoded(turbo.Turbo(), data, (51, 67)))
        assert psnr(result, opened(data).resize((67, 51))) > 38


def test_tables_and_optimising_are_obeyed(turbo):
    data, tables = jpeg(scene(75, 101)), (list(range(1, 65)), list(range(2, 130, 2)))
    plain, fitted = (
        transcoded(turbo.Turbo(), data, (40, 50), jpeg_tables=tables, jpeg_optimize=optimize)
        for optimize in (False, True)
    )
    assert tuple(opened(fitted).quantization.values()) == tables
    assert len(fitted) < len(plain) and np.array_equal(opened(fitted), opened(plain))


def test_it_declines_what_it_cannot_do_right(turbo):
    stream = io.BytesIO()
    Image.fromarray(scene(40, 60)).save(stream, "JPEG", keep_rgb=True)
    assert transcoded(turbo.Turbo(), stream.getvalue(), (20, 30)) is None
    assert transcoded(turbo.Turbo(), jpeg(scene(40, 60)), (20, 30), filter="nearest") is None


def test_a_job_rejects_and_keeps_what_opencv_does(turbo, tmp_path):
    intact = jpeg(np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8))
    scan = intact.index(b"\xff\xda")
    files = {
        "intact": jpeg(scene(64, 96)),
        "grey": jpeg(scene(64, 96)[..., 0]),
        "stray": intact[:scan] + b"\0\0" + intact[scan:],
        "trailing": intact + b"more",
        "cut": intact[:5000],
        "patched": intact[:5000] + b"\xff\xd9",
        "hollow": intact[:3000] + intact[9000:],
    }
    (tmp_path / "in").mkdir()
    for name, data in files.items():
        (tmp_path / "in" / f"{name}.jpg").write_bytes(data)
    images = {}
    for codec in ("turbo", "opencv"):
        output = tmp_path / codec
        settings = {"transforms": ["resize"], "resize": {"size": 40, "mode": "crop"}, "workers": 1}
        tfrecipes.run(
            input=tmp_path / "in", output=output, codec=codec, on_error="skip", **settings
        )
        rejects = [json.loads(line) for line in (output / "rejects.jsonl").read_text().splitlines()]
        assert len(rejects) == 3 and all("damaged JPEG" in str(reject) for reject in rejects)
        images[codec] = [example["image"] for example in tfrecipes.Dataset(output)]
    pairs = list(zip(images["turbo"], images["opencv"], strict=True))
    assert len(pairs) == 4 and all(psnr(*pair) > 28 for pair in pairs if not np.array_equal(*pair))
    assert not all(np.array_equal(*pair) for pair in pairs), "the kernel was never used"


@pytest.mark.skipif(not PHOTOS.is_dir(), reason="the shared data is absent")
def test_real_photos_come_out_as_good_and_as_small_as_with_opencv(turbo):
    scores, sizes = [], []
    for path in sorted(PHOTOS.iterdir())[::5]:
        data, source = path.read_bytes(), Image.open(path)
        size = tuple(round(side * 256 / min(source.size)) for side in source.size)
        results = [transcoded(c(), data, size[::-1], quality=90) for c in (turbo.Turbo, OpenCV)]
        if all(results):
            scores.append([psnr(opened(result), source.resize(size)) for result in results])
            sizes.append([len(result) for result in results])
    (ours, theirs), (our_size, their_size) = np.mean(scores, axis=0), np.mean(sizes, axis=0)
    assert len(scores) > 30 and ours > theirs - 0.4 and our_size == pytest.approx(their_size, 0.02)


def test_a_streams_random_crops_are_decoded_alone_and_have_the_same_pixels(
    turbo, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    noise = np.random.default_rng(0).integers(0, 256, (12, 70, 90, 3), np.uint8)
    rows = ({"image": jpeg(x[..., 0] if n % 2 else x, "420")} for n, x in enumerate(noise))
    tfrecipes.write(rows, "out")
    options = {"batch_size": 12, "size": 32, "crop": "random", "flip": True}
    (usual,) = tfrecipes.Dataset("out", channels=3, codec="opencv").stream(**options)
    monkeypatch.setattr("simplejpeg.decode_jpeg", None)  # so no image is decoded whole
    monkeypatch.setattr(OpenCV, "decode", None)
    (cropped,) = tfrecipes.Dataset("out", channels=3).stream(**options)
    assert np.array_equal(cropped["image"], usual["image"])
