"""Pairing images with class masks, and reading the masks' values."""

import cProfile
import pstats

import numpy as np
import pytest
from helpers import encode, save
from labelled import CAT_MASK
from PIL import Image
from scanning import images, scan

from tfrecipes import Input
from tfrecipes.builtin.readers.common import mask_pairing
from tfrecipes.builtin.readers.masks import Segmentation

GREEN = (10, 200, 90)
TOWN = "gtFine/train/town/t_0_gtFine"


def mask(path, value=1):
    pixels = np.multiply.outer(CAT_MASK, np.array(value, np.uint8))
    save(f"in/{path}", encode(pixels, "PNG"))


def values(scanned):
    """The value that each image's mask has inside the cat; outside, it must be 0."""
    pixels = {sample.name: sample.masks["mask"].pixels()[..., 0] for sample in scanned.samples}
    assert all(np.array_equal(p, CAT_MASK * p.max()) for p in pixels.values())
    return {name: int(p.max()) for name, p in pixels.items()}


@pytest.mark.parametrize(
    "image, masks, settings",
    [
        ("train/a.jpg", ["train/a_mask.png"], {}),
        ("train/a.jpg", ["train/a-truth.png"], {"ending": "-truth"}),
        ("train/a.png", ["trainannot/a.png", "valannot/a.png"], {}),
        ("train/a.png", ["train_labels/a_L.png"], {}),
        ("CamVid/train/a.png", ["CamVid/trainannot/a.png", "other/trainannot/a.png"], {}),
        ("leftImg8bit/train/town/t_0_leftImg8bit.png", [f"{TOWN}_labelTrainIds.png"], {}),
        (
            "leftImg8bit/train/town/t_0_leftImg8bit.png",
            [f"{TOWN}_{kind}.png" for kind in ("labelIds", "labelTrainIds", "color")],
            {},
        ),
        (
            "leftImg8bit/train/town/t_0_leftImg8bit.png",
            [f"{TOWN}_{kind}.png" for kind in ("labelTrainIds", "labelIds")],
            {"ending": "_gtFine_labelTrainIds"},
        ),
    ],
)
def test_an_image_gets_its_own_mask(image, masks, settings):
    images(image)
    for value, path in enumerate(masks, 1):
        mask(path, value)
    scanned = scan(reader=Segmentation if settings else None, **settings)
    assert list(values(scanned).values()) == [1] and not scanned.errors


@pytest.mark.parametrize(
    "own, its_mask, other",
    [
        ("images/a.jpg", "masks/a.png", "images/a_l.jpg"),
        ("images/a_l.jpg", "masks/a_l.png", "images/a.jpg"),
        ("north/images/a.jpg", "north/masks/a.png", "south/images/a.jpg"),
    ],
)
def test_a_mask_is_not_given_to_a_similar_image(own, its_mask, other):
    images(f"{own} {other}"), mask(its_mask)
    scanned = scan()
    assert len(scanned.samples) == 1 and scanned.errors == [f"in/{other}: {other}: it has no mask"]


def test_listed_ids_keep_their_folders():
    images("JPEGImages/north/1.jpg JPEGImages/south/1.jpg")
    mask("SegmentationClass/north/1.png", 1), mask("SegmentationClass/south/1.png", 2)
    save("in/ImageSets/Segmentation/train.txt", "north/1\nsouth/1")
    assert values(scan()) == {"JPEGImages/north/1": 1, "JPEGImages/south/1": 2}


@pytest.mark.parametrize(
    "name, text",
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\nsky:0,0,0::\ncat:10,200,90::\n"),
        ("label_colors.txt", "0 0 0\tsky\n10 200 90\t\tcat\n"),
        ("class_dict.csv", "name,r,g,b\nsky, 0, 0, 0\ncat, 10, 200, 90\n"),
    ],
)
def test_colours_become_the_classes_of_a_label_map(name, text):
    images("images/a.jpg images/b.jpg images/c.jpg images/d.jpg"), save(f"in/{name}", text)
    mask("masks/a.png", GREEN), mask("masks/b.png", 1), mask("masks/d.png", (9, 9, 200))
    indexed = Image.fromarray(1 - CAT_MASK)
    indexed.putpalette([*GREEN, 0, 0, 0])
    save("in/masks/c.png", encode(indexed, "PNG"))
    scanned = scan()
    assert (values(scanned), scanned.labels) == (dict.fromkeys("abc", 1), {0: "sky", 1: "cat"})
    assert "no class has its colour 9,9,200" in scanned.errors[0]


def test_roboflows_table_names_the_values():
    images("train/a.jpg"), mask("train/a_mask.png")
    save("in/train/_classes.csv", "Pixel Value, Class\n0, background\n1, cat\n")
    assert scan().labels == {0: "background", 1: "cat"}


def test_a_bare_list_of_names_is_not_guessed_at():
    images("images/a.jpg"), mask("masks/a.png"), save("in/labels.txt", "__ignore__\nsky\ncat")
    assert scan().labels == {}


@pytest.mark.parametrize("white", [255, (255, 255, 255)])
def test_black_and_white_is_warned_of_until_it_is_declared(white):
    images("images/a.jpg"), mask("masks/a.png", white)
    scanned = scan()
    assert values(scanned) == {"a": 255} and "reader.binary=true" in scanned.notes
    assert values(scan(binary=True)) == {"a": 1}
    save("in/labelmap.txt", "background:0,0,0::\ncat:255,255,255::")
    assert values(scan()) == {"a": 1}


@pytest.mark.parametrize(("width", "is_soft"), [(1, True), (8, False)])
def test_soft_edges_are_told_from_a_class_and_warned_of_with_and_without_binary(width, is_soft):
    pixels = np.zeros_like(CAT_MASK, np.uint8)
    pixels[:, 10:20], pixels[:, 20 : 20 + width] = 255, 40
    images("images/a.jpg"), save("in/masks/a.png", encode(pixels, "PNG"))
    plain, binary = scan(), scan(binary=True)
    assert "reader.binary=true" not in plain.notes
    assert ("would store any grey as 1" in plain.notes) == is_soft
    assert ("its objects grew" in binary.notes) == is_soft
    assert np.array_equal(binary.samples[0].masks["mask"].pixels()[..., 0], pixels > 0)


def test_each_folder_is_classified_once(monkeypatch):
    classified, classify = [], mask_pairing.classify_folder
    monkeypatch.setattr(
        mask_pairing, "classify_folder", lambda name: classified.append(name) or classify(name)
    )
    folders = [f"{root}/{kind}" for root in ("north", "south") for kind in ("images", "masks")]
    for folder in folders:
        images(f"{folder}/a.png {folder}/b.png")
    assert scan().reader == "segmentation"
    assert sorted(classified) == folders


@pytest.mark.parametrize(
    "pair",
    [
        "images/{n}.jpg masks/{n}.png",
        "images/{n}/a.jpg masks/{n}/a.png",
        "{n}/images/a.jpg {n}/masks/a.png",
        "a{n}/images/a.jpg b{n}/masks/a.png",
    ],
)
def test_listing_makes_calls_in_proportion_to_the_input(pair):
    def calls(size):
        for n in range(size):
            images(pair.format(n=n), f"in{size}")
        source = Input(f"in{size}")
        with cProfile.Profile() as profile:
            assert Segmentation.detect(source)
            assert len(Segmentation().scan(source).items) == size
        return pstats.Stats(profile).total_calls

    assert calls(200) <= 10 * calls(20)
