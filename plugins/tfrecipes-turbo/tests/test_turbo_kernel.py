"""The C resampler, against Pillow's and under the sanitizers."""

import io
import os
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

HERE = Path(__file__).parent
FILTERS = ["bicubic", "lanczos", "bilinear", "box"]


def by_pillow(plane, size, filter):
    """One axis at a time, in the kernel's order, since values are clipped in between."""
    image, kind = Image.fromarray(plane), Image.Resampling[filter.upper()]
    if size[0] <= plane.shape[0]:
        image = image.resize((plane.shape[1], size[0]), kind)
    return np.asarray(image.resize(size[::-1], kind))


def sizes(rng):
    yield from [((1, 1), (1, 1)), ((1, 1), (40, 33)), ((40, 33), (1, 1)), ((1, 5000), (3, 2))]
    for _ in range(250):
        yield [tuple(int(n) for n in np.exp(rng.uniform(0, 5.7, 2))) for _ in range(2)]


@pytest.mark.parametrize("filter", FILTERS)
def test_both_paths_give_the_same_bytes_and_agree_with_pillow(turbo, filter):
    rng, number = np.random.default_rng(0), turbo.FILTERS.index(filter)
    for old, new in sizes(rng):
        plane = rng.integers(0, 256, old, np.uint8)
        fast, portable = (
            turbo._kernel.resize(plane.tobytes(), old, new, number, p) for p in (False, True)
        )
        assert fast == portable, (old, new)
        error = np.frombuffer(fast, np.uint8).reshape(new) - by_pillow(plane, new, filter).astype(
            int
        )
        assert np.abs(error).max() <= 2, (old, new)
        assert error.size < 500 or abs(error.mean()) < 0.2, (old, new)


def test_flat_stays_flat_however_far_it_shrinks(turbo):
    for filter in range(4):
        assert turbo._kernel.resize(b"\xc9" * 65_500, (65_500, 1), (1, 1), filter, False) == b"\xc9"


@pytest.mark.parametrize("layout", ["444", "420", "422", "440", "411", "grey"])
def test_a_crop_has_the_pixels_of_a_whole_decode(turbo, layout):
    rng, channels = np.random.default_rng(0), 1 if layout == "grey" else 3
    sampling = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{layout}", 0x111111)
    for number in range(200):
        sides = rng.integers(1, 90, 2)
        options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
        options += [
            cv2.IMWRITE_JPEG_PROGRESSIVE,
            number % 2,
            cv2.IMWRITE_JPEG_RST_INTERVAL,
            number % 3,
        ]
        noise = rng.integers(0, 256, (*sides, channels), np.uint8)
        data = cv2.imencode(".jpg", noise, options)[1].tobytes()
        top, left = corner = rng.integers(0, sides).tolist()
        height, width = size = rng.integers(1, sides - corner + 1).tolist()
        whole = np.asarray(Image.open(io.BytesIO(data)))
        crop = turbo._kernel.decode_crop(data, corner, size, channels)
        assert crop == whole[top : top + height, left : left + width].tobytes(), (
            sides,
            corner,
            size,
        )
        assert turbo._kernel.decode_crop(data, (1, 0), sides.tolist(), channels) is None
        assert turbo._kernel.decode_crop(data[:-9], (0, 0), sides.tolist(), channels) is None


def test_arguments_out_of_range_are_refused(turbo):
    with pytest.raises(ValueError, match="out of range"):
        turbo._kernel.resize(b"abc", (2, 2), (1, 1), 0, False)
    with pytest.raises(ValueError, match="out of range"):
        turbo._kernel.transcode(b"", 1, (0, 0, float("nan"), 1), (1, 1), 0, 90, True, False, b"")


def test_it_is_clean_under_the_sanitizers(turbo, tmp_path):
    rng, files = np.random.default_rng(0), []
    for number, layout in enumerate(["444", "420", "422", "440", "411", "444"] * 5):
        size = (1, 1) if number < 6 else rng.integers(1, 130, 2)
        pixels = rng.integers(0, 256, (*size, 1 if number % 6 == 5 else 3), np.uint8)
        sampling = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{layout}")
        options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
        files.append(tmp_path / f"{number}.jpg")
        cv2.imwrite(files[-1], pixels, [*options, cv2.IMWRITE_JPEG_PROGRESSIVE, number // 18])
    kernel, program = HERE.parent / "kernel", tmp_path / "exercise"
    sources = HERE / "exercise.c", kernel / "crop.c", kernel / "resize.c", kernel / "transcode.c"
    flags = "-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{kernel}"
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run([*compiler, *flags, *sources, "-ljpeg", "-lm", "-o", program], check=True)
    run = subprocess.run([program, *files], capture_output=True, text=True)
    assert run.returncode == 0 and not run.stderr, run.stderr
    done, declined = map(int, run.stdout.split())
    assert done >= 20 * len(files) and declined > len(files)
