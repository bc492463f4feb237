import gzip

import numpy as np
import pytest
from helpers import SHARED, encode, exif, needs_shared, opened, picture
from PIL import Image as Pillow
from PIL import ImageDraw, ImageEnhance

from tfrecipes import Image, Sample
from tfrecipes.imaging import similarity
from tfrecipes.imaging.similarity import SIGNATURE
from tfrecipes.model.images.duplicates import is_blank, perceptual_hash

COPIES = [
    lambda image: encode(image, quality=50),
    lambda image: encode(image.resize((image.width // 2, image.height // 2))),
    lambda image: encode(image, "PNG", compress_level=0),
    lambda image: encode(ImageEnhance.Brightness(image).enhance(1.1)),
]


def as_image(given):
    return Image.from_bytes(given) if isinstance(given, bytes) else Image.from_array(given)


def signatures(images):
    samples = (i if isinstance(i, Sample) else Sample(as_image(i)) for i in images)
    return np.frombuffer(b"".join(map(perceptual_hash, samples)), SIGNATURE)


def kept(images, splits=None):
    return similarity.find_kept_copies(
        signatures(images), splits or ["train"] * len(images)
    ).tolist()


def check_planted_copies(originals):
    copies = [copy(opened(data).convert("RGB")) for copy in COPIES for data in originals]
    assert kept(originals + copies) == list(range(len(originals))) * 5


def test_planted_copies_join_their_original_and_no_other():
    check_planted_copies([encode(picture(96, 128, seed)) for seed in range(30)])


@needs_shared
def test_so_do_copies_of_real_photos():
    check_planted_copies([p.read_bytes() for p in sorted((SHARED / "photos").iterdir())[::8]])


@needs_shared
def test_handwritten_digits_are_all_different():
    data = gzip.decompress((SHARED / "mnist/mnist/t10k-images-idx3-ubyte.gz").read_bytes())
    assert kept(np.frombuffer(data[16:], np.uint8).reshape(-1, 28, 28)) == list(range(10_000))


def product(colour, spot=False):
    image = Pillow.new("RGB", (256, 256), "white")
    ImageDraw.Draw(image).ellipse((50, 50, 200, 200), colour)
    if spot:
        ImageDraw.Draw(image).rectangle((110, 110, 130, 130), "white")
    return encode(image)


def test_another_colour_or_one_detail_makes_another_image():
    red, green = (200, 40, 40), (20, 132, 40)  # equally light
    assert kept([product(red), product(green), product(red, spot=True)]) == [0, 1, 2]


def test_a_copy_that_was_stored_upright_matches_the_turned_original():
    pixels = picture()
    turned = Sample(as_image(encode(np.rot90(pixels), exif=exif(6))).upright())
    assert kept([encode(pixels), turned]) == [0, 0]


def test_images_without_detail_match_only_by_their_bytes():
    grey, lighter = (encode(np.full((40, 40), level, np.uint8)) for level in (100, 104))
    assert kept([grey, lighter, grey]) == [0, 1, 0]


def test_pairs_that_share_one_image_are_not_copies():
    def pair(seed):
        return Sample(as_image(picture()), others={"right": Sample(as_image(picture(seed=seed)))})

    assert kept([pair(1), pair(2), pair(1)]) == [0, 1, 0]


def test_the_copy_to_keep_is_for_evaluation_then_the_largest_then_the_first():
    large = opened(encode(picture(96, 128)))
    images = [encode(large.resize((64, 48))), encode(large), encode(large, "PNG")]
    assert kept(images) == [1, 1, 1]
    assert kept(images, ["validation", "train", "train"]) == [0, 0, 0]
    assert kept(images, ["validation", "train", "test"]) == [2, 2, 2]


def fade(steps):
    one, other = picture(128, 128, 1), picture(128, 128, 2)
    return [(one * (1 - t) + other * t).astype(np.uint8) for t in np.linspace(0, 1, steps)]


def test_small_steps_do_not_join_different_images():
    frames = fade(120)
    found = kept(frames)
    assert 5 < len(set(found)) < 60
    assert all(kept([frames[k], frames[p]]) == [0, 0] for p, k in enumerate(found))
    left = [frames[p] for p in sorted(set(found))]
    assert kept(left) == list(range(len(left)))


def test_no_leak_hides_in_a_chain():
    frames, splits = fade(120), ["test"] * 60 + ["train"] * 60
    for cut in range(50, 60):  # the last test frame is at every distance from its group's first
        found = kept(frames[cut:], splits[cut:])
        assert splits[cut + found[60 - cut]] == "test"


@pytest.mark.parametrize("crowd", ["different", "near one", "blank"])
def test_matching_looks_at_a_fixed_number_of_pairs_for_each_image(crowd, monkeypatch):
    rng, count, looked = np.random.default_rng(0), 6000, []
    made = np.zeros(count, SIGNATURE)
    made["digest"] = np.frombuffer(rng.bytes(16 * count), "V16")
    made["size"], made["detailed"] = 200, crowd != "blank"
    cells = rng.integers(30, 220, (count // 2 if crowd == "different" else 1, 256))
    made["grey"] = np.resize(cells, (count, 256)) + rng.integers(-2, 3, (count, 256))
    counting = similarity._count_bits
    monkeypatch.setattr(similarity, "_count_bits", lambda x: looked.append(len(x)) or counting(x))
    found = similarity.find_kept_copies(made, ["train"] * count)
    assert len(set(found)) == {"different": count // 2, "near one": 1, "blank": count}[crowd]
    assert sum(looked) < 70 * count


def test_blank_means_one_colour_or_wholly_transparent():
    speck = np.full((600, 600), 255, np.uint8)
    speck[300, 300] = 0
    hidden = np.dstack([picture(), np.zeros((48, 64), np.uint8)])
    white_logo = np.dstack([np.full((48, 64, 3), 255, np.uint8), picture(channels=1)])
    red = np.full((30, 30, 3), (200, 0, 0), np.uint8)
    blank = [encode(red), encode(hidden, "PNG"), np.zeros((9, 9), np.float32)]
    others = [speck, encode(white_logo, "PNG"), picture() / np.float32(255)]
    assert [is_blank(as_image(i)) for i in blank + others] == [True] * 3 + [False] * 3
